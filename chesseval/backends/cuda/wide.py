"""The wide part of a head: the first activation and the first dense layer, from int16 sums and back to `Deltas`.

A layer with one output is a kernel each way, and the activations are never stored. A wider one is a float16 matrix
product for all buckets at once, which costs less than sorting by bucket would. Gradients are first divided by a bound
on them, so that float16 holds them whatever the loss.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from chesseval.backends import fusion
from chesseval.backends.cuda.sums import Deltas, Tiling
from chesseval.model.dense import Dense
from chesseval.model.head import Head
from chesseval.model.operations import Rescale

LINEAR, SQUARE, PAIRWISE = map(tl.constexpr, (fusion.LINEAR, fusion.SQUARE, fusion.PAIRWISE))
MAX_FACTOR = 8  # that a product's factors may reach: the bound on its gradient would be too loose beyond
_OUTPUT, _ACTIVATE, _BACKWARD = Tiling(4, 256, 4), Tiling(8, 256, 4), Tiling(32, 128, 4)


class Wide(NamedTuple):
    activation: fusion.Activation
    dense: Dense
    factor: float  # of the rescalings between the two

    @classmethod
    def of(cls, head: Head) -> "Wide | None":
        """None unless the accumulators reach the score through just that."""
        activation = fusion.first_activation(head)
        steps: list[Rescale] = fusion.rescalings(head, activation.result)
        dense, *others = head.users([activation.result, *steps][-1])
        bounded = activation.kind == fusion.LINEAR or activation.top <= MAX_FACTOR * head.accumulators.scale
        if activation.kind == fusion.UNCLIPPED or not bounded or others or not isinstance(dense, Dense):
            return None
        return cls(activation, dense, math.prod(step.factor for step in steps))


@triton.jit
def _factors(sums: tl.tensor, mask: tl.tensor, top: int, OUTPUTS: tl.constexpr, KIND: tl.constexpr) -> tuple:
    """The two clipped numbers whose product is the activation."""
    a = tl.minimum(tl.maximum(tl.load(sums, mask, 0).to(tl.float32), 0.0), top)
    if KIND == PAIRWISE:
        b = tl.minimum(tl.maximum(tl.load(sums + OUTPUTS, mask, 0).to(tl.float32), 0.0), top)
    elif KIND == SQUARE:
        b = a
    else:
        b = tl.full(a.shape, 1.0, tl.float32)
    return a, b


@triton.jit
def _activate(
    sums: tl.tensor, out: tl.tensor, slots: int, top: int, unit_value: float,
    WIDTH: tl.constexpr, OUTPUTS: tl.constexpr, KIND: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    slot = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    unit = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    mask = (slot < slots) & (unit < OUTPUTS)
    a, b = _factors(sums + slot * WIDTH + unit, mask, top, OUTPUTS, KIND)
    tl.store(out + slot * OUTPUTS + unit, a * b * unit_value, mask)


@triton.jit
def _single_output(
    sums: tl.tensor, weight: tl.tensor, buckets: tl.tensor, out: tl.tensor, rows: int, top: int, unit_value: float,
    VIEWS: tl.constexpr, WIDTH: tl.constexpr, OUTPUTS: tl.constexpr, KIND: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row = position[:, None]
    weights = weight + tl.load(buckets + position, position < rows, 0)[:, None] * VIEWS * OUTPUTS
    running = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, OUTPUTS, BLOCK):
        unit = start + tl.arange(0, BLOCK)[None, :]
        mask = (row < rows) & (unit < OUTPUTS)
        for view in tl.static_range(VIEWS):
            a, b = _factors(sums + (row * VIEWS + view) * WIDTH + unit, mask, top, OUTPUTS, KIND)
            running += a * b * tl.load(weights + view * OUTPUTS + unit, mask, 0)
    tl.store(out + position, tl.sum(running, 1) * unit_value, position < rows)


@triton.jit
def _spread(
    slopes: tl.tensor, buckets: tl.tensor, steepest: tl.tensor, out: tl.tensor, size: int,
    OUTPUTS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each position's slopes go to its bucket's columns, and the rest are zero."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row, column = at // COLUMNS, at % COLUMNS
    own = column // OUTPUTS == tl.load(buckets + row, at < size, -1)
    tl.store(out + at, tl.load(slopes + row * OUTPUTS + column % OUTPUTS, own, 0) / tl.load(steepest), at < size)


@triton.jit
def _backward(
    sums: tl.tensor, above: tl.tensor, weight: tl.tensor, buckets: tl.tensor, bound: tl.tensor, deltas: tl.tensor,
    parts: tl.tensor, rows: int, top: int,
    VIEWS: tl.constexpr, WIDTH: tl.constexpr, OUTPUTS: tl.constexpr, KIND: tl.constexpr, LONE_BUCKETS: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`above` is the gradient of the activations, or with `LONE_BUCKETS` that of the lone output.

    `parts` [view][tile of rows] gets the sum of the deltas, and after it the gradient of a lone output's weights.
    """
    position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row, view, lane = position[:, None], tl.program_id(1), tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    unit, slot = lane[None, :], row * VIEWS + view
    mask = (row < rows) & (unit < OUTPUTS)
    part = parts + (view * tl.num_programs(0) + tl.program_id(0)).to(tl.int64) * (WIDTH + LONE_BUCKETS * OUTPUTS) + lane
    a, b = _factors(sums + slot * WIDTH + unit, mask, top, OUTPUTS, KIND)
    if LONE_BUCKETS:
        bucket = tl.load(buckets + position, position < rows, 0).to(tl.int32)[:, None]
        slope = tl.load(above + position, position < rows, 0)[:, None]
        for each in range(LONE_BUCKETS):
            mine = tl.where(bucket == each, slope, 0.0) * (a * b)
            tl.store(part + WIDTH + each * OUTPUTS, tl.sum(mine, 0), lane < OUTPUTS)
        gradient = slope * tl.load(weight + (bucket * VIEWS + view) * OUTPUTS + unit, mask, 0)
    else:
        gradient = tl.load(above + slot * OUTPUTS + unit, mask, 0).to(tl.float32)
    gradient *= 1.0 / (tl.load(bound) * (1 if KIND == LINEAR else top))
    if KIND == PAIRWISE:
        delta = tl.where((b > 0) & (b < top), gradient * a, 0.0)
        tl.store(deltas + slot * WIDTH + OUTPUTS + unit, delta, mask)
        tl.store(part + OUTPUTS, tl.sum(delta, 0), lane < OUTPUTS)
    delta = tl.where((a > 0) & (a < top), gradient * b * (2 if KIND == SQUARE else 1), 0.0)
    tl.store(deltas + slot * WIDTH + unit, delta, mask)
    tl.store(part, tl.sum(delta, 0), lane < OUTPUTS)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """float32, from float16. On a CPU, which runs Triton's interpreter, PyTorch has no such product."""
    return torch.mm(a, b, out_dtype=torch.float32) if a.is_cuda else a.float() @ b.float()


class WidePass:
    """One batch's way through. `outputs` lacks the bias: [position][1], or [position][bucket x output, padded]."""

    def __init__(self, wide: Wide, sums: Tensor, weight: Tensor, buckets: Tensor) -> None:
        """`weight` is the dense layer's, as the float net uses it."""
        self._wide, self._sums, self._weight, self._buckets = wide, sums, weight.contiguous(), buckets
        (rows, views, width), activation = sums.shape, wide.activation
        self._shape = views, width, activation.outputs, activation.kind
        self._unit_value = wide.factor / float(activation.result.scale)
        if wide.dense.width == 1:
            tile, _, warps = _OUTPUT
            self.outputs, block = weight.new_empty(rows, 1), _OUTPUT.blocks(activation.outputs)[0]
            arrays = sums, self._weight, buckets, self.outputs, rows, activation.top, self._unit_value
            _single_output[(triton.cdiv(rows, tile),)](*arrays, *self._shape, tile, block, num_warps=warps)
            return
        (tile, _, warps), (block, blocks) = _ACTIVATE, _ACTIVATE.blocks(activation.outputs)
        self._activations = sums.new_empty(rows, activation.result.width, dtype=torch.float16)
        inputs = sums, self._activations, rows * views, activation.top, self._unit_value
        _activate[triton.cdiv(rows * views, tile), blocks](*inputs, *self._shape[1:], tile, block, num_warps=warps)
        matrix = weight.flatten(0, 1).half()
        self._matrix = functional.pad(matrix, (0, 0, 0, -len(matrix) % 8)) if len(matrix) % 8 else matrix
        self.outputs = _product(self._activations, self._matrix.T)

    def backward(self, slopes: Tensor, steepest: Tensor) -> tuple[Deltas, Tensor, Tensor]:
        """The deltas, and the gradients of the first layer's bias and of the dense layer's weights.

        `slopes` [position][output] are those of the layer, and `steepest` is the most that a position's add up to.
        """
        activation, dense, factor = self._wide
        (rows, views, width), lone = self._sums.shape, len(self._weight) if dense.width == 1 else 0
        heaviest = torch.linalg.vector_norm(self._weight, math.inf).clamp(min=1e-10)
        bound = steepest * heaviest
        if not lone:
            spread = slopes.new_empty(rows, len(self._matrix), dtype=torch.float16)
            arrays = slopes, self._buckets, steepest, spread, spread.numel()
            _spread[(triton.cdiv(spread.numel(), 1024),)](*arrays, dense.width, spread.shape[1], 1024)
            weight_grad = _product(spread.T, self._activations)[: self._weight.shape[:2].numel()] * steepest
            slopes = spread @ self._matrix

        tile, _, warps = _BACKWARD
        (block, blocks), tiles = _BACKWARD.blocks(activation.outputs), triton.cdiv(rows, tile)
        deltas = torch.empty_like(self._sums, dtype=torch.float16)
        parts = bound.new_empty(views, tiles, width + lone * activation.outputs)
        inputs = self._sums, slopes, self._weight, self._buckets, bound if lone else heaviest
        _backward[tiles, views, blocks](
            *inputs, deltas, parts, rows, activation.top, *self._shape, lone, tile, block, num_warps=warps
        )
        parts = parts.sum(dim=1)
        if lone:
            weight_grad = parts[:, width:].unflatten(1, (lone, -1)).transpose(0, 1) * self._unit_value
        reach = 1 if activation.kind == fusion.LINEAR else activation.top / math.sqrt(activation.result.scale)
        scale = bound * (factor * reach)
        return Deltas(deltas, scale), parts[:, :width].sum(dim=0) * scale, weight_grad.reshape(self._weight.shape)
