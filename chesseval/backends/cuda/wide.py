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
MAX_FACTOR = 8  # the most that a product's factors may reach: beyond it, the bound on the gradient is too loose
_OUTPUT, _ACTIVATE, _BACKWARD = Tiling(4, 256, 4), Tiling(8, 256, 4), Tiling(32, 128, 4)


class Wide(NamedTuple):
    activation: fusion.Activation
    dense: Dense
    factor: float  # of the rescalings between the two

    @classmethod
    def of(cls, head: Head) -> "Wide | None":
        """Return None unless the accumulators reach the score only through one activation and one dense layer."""
        activation = fusion.first_activation(head)
        steps: list[Rescale] = fusion.rescalings(head, activation.result)
        dense, *others = head.users([activation.result, *steps][-1])
        bounded = activation.kind == fusion.LINEAR or activation.top <= MAX_FACTOR * head.accumulators.scale
        if activation.kind == fusion.UNCLIPPED or not bounded or others or not isinstance(dense, Dense):
            return None
        return cls(activation, dense, math.prod(step.factor for step in steps))


@triton.jit
def _factors(sums: tl.tensor, mask: tl.tensor, top: int, OUTPUTS: tl.constexpr, KIND: tl.constexpr) -> tuple:
    """Return the two clipped numbers whose product is the activation."""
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
    d_out: tl.tensor, buckets: tl.tensor, max_norm: tl.tensor, out: tl.tensor, size: int,
    OUTPUTS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each position's gradients go to its bucket's columns, and the rest are zero."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row, column = at // COLUMNS, at % COLUMNS
    own = column // OUTPUTS == tl.load(buckets + row, at < size, -1)
    tl.store(out + at, tl.load(d_out + row * OUTPUTS + column % OUTPUTS, own, 0) / tl.load(max_norm), at < size)


@triton.jit
def _backward(
    sums: tl.tensor, d_out: tl.tensor, weight: tl.tensor, buckets: tl.tensor, bound: tl.tensor, deltas: tl.tensor,
    parts: tl.tensor, rows: int, top: int,
    VIEWS: tl.constexpr, WIDTH: tl.constexpr, OUTPUTS: tl.constexpr, KIND: tl.constexpr, SINGLE_BUCKETS: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`d_out` is the gradient of the activations, or with `SINGLE_BUCKETS` that of the single output.

    `parts` [view][tile of rows] gets the sum of the deltas, and after it the gradient of a single output's weights.
    """
    position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row, view, lane = position[:, None], tl.program_id(1), tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    unit, slot = lane[None, :], row * VIEWS + view
    mask = (row < rows) & (unit < OUTPUTS)
    number = (view * tl.num_programs(0) + tl.program_id(0)).to(tl.int64)
    part = parts + number * (WIDTH + SINGLE_BUCKETS * OUTPUTS) + lane
    a, b = _factors(sums + slot * WIDTH + unit, mask, top, OUTPUTS, KIND)
    if SINGLE_BUCKETS:
        bucket = tl.load(buckets + position, position < rows, 0).to(tl.int32)[:, None]
        d_single = tl.load(d_out + position, position < rows, 0)[:, None]
        for each in range(SINGLE_BUCKETS):
            mine = tl.where(bucket == each, d_single, 0.0) * (a * b)
            tl.store(part + WIDTH + each * OUTPUTS, tl.sum(mine, 0), lane < OUTPUTS)
        gradient = d_single * tl.load(weight + (bucket * VIEWS + view) * OUTPUTS + unit, mask, 0)
    else:
        gradient = tl.load(d_out + slot * OUTPUTS + unit, mask, 0).to(tl.float32)
    gradient *= 1.0 / (tl.load(bound) * (1 if KIND == LINEAR else top))
    if KIND == PAIRWISE:
        delta = tl.where((b > 0) & (b < top), gradient * a, 0.0)
        tl.store(deltas + slot * WIDTH + OUTPUTS + unit, delta, mask)
        tl.store(part + OUTPUTS, tl.sum(delta, 0), lane < OUTPUTS)
    delta = tl.where((a > 0) & (a < top), gradient * b * (2 if KIND == SQUARE else 1), 0.0)
    tl.store(deltas + slot * WIDTH + unit, delta, mask)
    tl.store(part, tl.sum(delta, 0), lane < OUTPUTS)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply float16 matrices into float32. On a CPU, which runs Triton's interpreter, PyTorch cannot do that."""
    return torch.mm(a, b, out_dtype=torch.float32) if a.is_cuda else a.float() @ b.float()


class WidePass:
    """One batch's two passes. `outputs` lacks the bias, and is [position][1] or [position][bucket x output, padded]."""

    def __init__(self, wide: Wide, sums: Tensor, weight: Tensor, buckets: Tensor) -> None:
        """Run the forward pass. `weight` is the dense layer's, as the float net uses it."""
        self._wide, self._sums, self._weight, self._buckets = wide, sums, weight.contiguous(), buckets
        rows, views, width = sums.shape
        activation = wide.activation
        self._shape = views, width, activation.outputs, activation.kind
        self._unit_value = wide.factor / float(activation.result.scale)
        if wide.dense.width == 1:
            tile, _, warps = _OUTPUT
            block, _ = _OUTPUT.blocks(activation.outputs)
            self.outputs = weight.new_empty(rows, 1)
            arrays = sums, self._weight, buckets, self.outputs, rows, activation.top, self._unit_value
            _single_output[(triton.cdiv(rows, tile),)](*arrays, *self._shape, tile, block, num_warps=warps)
            return
        tile, _, warps = _ACTIVATE
        block, blocks = _ACTIVATE.blocks(activation.outputs)
        self._activations = sums.new_empty(rows, activation.result.width, dtype=torch.float16)
        inputs = sums, self._activations, rows * views, activation.top, self._unit_value
        _activate[triton.cdiv(rows * views, tile), blocks](*inputs, *self._shape[1:], tile, block, num_warps=warps)
        matrix = weight.flatten(0, 1).half()
        self._matrix = functional.pad(matrix, (0, 0, 0, -len(matrix) % 8)) if len(matrix) % 8 else matrix
        self.outputs = _product(self._activations, self._matrix.T)

    def backward(self, d_out: Tensor, max_norm: Tensor) -> tuple[Deltas, Tensor, Tensor]:
        """Return the deltas, and the gradients of the first layer's bias and of the dense layer's weights.

        `d_out` [position][output] is the gradient of the layer's outputs, and `max_norm` its rows' largest L1 norm.
        """
        activation, dense, factor = self._wide
        rows, views, width = self._sums.shape
        single_buckets = len(self._weight) if dense.width == 1 else 0
        max_weight = torch.linalg.vector_norm(self._weight, math.inf).clamp(min=1e-10)
        bound = max_norm * max_weight
        if not single_buckets:
            spread = d_out.new_empty(rows, len(self._matrix), dtype=torch.float16)
            arrays = d_out, self._buckets, max_norm, spread, spread.numel()
            _spread[(triton.cdiv(spread.numel(), 1024),)](*arrays, dense.width, spread.shape[1], 1024)
            weight_grad = _product(spread.T, self._activations)[: self._weight.shape[:2].numel()] * max_norm
            d_out = spread @ self._matrix

        tile, _, warps = _BACKWARD
        block, blocks = _BACKWARD.blocks(activation.outputs)
        tiles = triton.cdiv(rows, tile)
        deltas = torch.empty_like(self._sums, dtype=torch.float16)
        parts = bound.new_empty(views, tiles, width + single_buckets * activation.outputs)
        inputs = self._sums, d_out, self._weight, self._buckets, bound if single_buckets else max_weight
        numbers = rows, activation.top, *self._shape, single_buckets, tile, block
        _backward[tiles, views, blocks](*inputs, deltas, parts, *numbers, num_warps=warps)
        parts = parts.sum(dim=1)
        if single_buckets:
            weight_grad = parts[:, width:].unflatten(1, (single_buckets, -1)).transpose(0, 1) * self._unit_value
        reach = 1 if activation.kind == fusion.LINEAR else activation.top / math.sqrt(activation.result.scale)
        scale = bound * (factor * reach)
        return Deltas(deltas, scale), parts[:, :width].sum(dim=0) * scale, weight_grad.reshape(self._weight.shape)
