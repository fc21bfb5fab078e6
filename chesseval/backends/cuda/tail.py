"""All that follows a head's first dense layer, the loss, and their backward pass, as one kernel written for that head.

In PyTorch these are a hundred small kernels, which take longer than the first layer. The source holds nothing but
numbers and names of our own. Each tile of positions leaves its totals and its tensors' gradients in a row of `parts`.
"""

import hashlib
import linecache
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from chesseval.backends.cuda import operations
from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.model.architecture import Architecture
from chesseval.model.dense import Dense
from chesseval.model.head import Head
from chesseval.model.loss import Totals, win_rate_terms
from chesseval.model.operations import Arrange, Clip, Operation, Product, Psqt, Rescale, Sum
from chesseval.model.tensors import Weights

MAX_WIDTH, MAX_UNITS = 128, 2048  # units in one value, and in all, padding included: they are held in registers
_TILE, _WARPS = 32, 4  # the positions that one program takes, and with how many warps

_KERNEL = """\
def tail(boards, cp, result, buckets, first, stride, psqt, result_weight, rows, d_first, d_psqt, max_norm, parts,
         {tensors}):
    row = tl.program_id(0).to(tl.int64) * {tile} + tl.arange(0, {tile})[:, None]
    valid, part = row < rows, parts + tl.program_id(0).to(tl.int64) * {part_size}
    bucket = tl.load(buckets + row, valid, 0)
    {forward}
    black = (tl.load(boards + 4 * row + 3, valid, 0) >> 7) & {views} - 1
    logit_scale = tl.where(black == 1, -{to_logit!r}, {to_logit!r})
    logit = tl.sum(tl.where(lanes({output}) == 0, {output}, 0.0), 1)[:, None] * logit_scale
    label, outcome = tl.load(cp + row, valid, float("nan")), tl.load(result + row, valid, float("nan"))
    weight = tl.load(result_weight + row, valid, 0.0)
    gradient = loss_gradient(logit, label, outcome, weight, part, {scale!r}, {power!r}, {win_rate}) * logit_scale
    d_{output} += tl.where(lanes({output}) == 0, gradient, 0.0)
    {backward}
"""


class TailGradients(NamedTuple):
    """The `Totals`, and the gradients of the summed loss."""

    totals: Tensor
    first: Tensor  # [position][output] of the first dense layer
    max_norm: Tensor  # the largest L1 norm of a position's row of `first`
    psqt: Tensor  # [position]
    tensors: Weights  # all of the head's but the first layer's weights


def _padded(value: Operation) -> int:
    return max(triton.next_power_of_2(value.width), 16)


def _after(head: Head, first: Dense) -> list[Operation]:
    reached = head.walk({first: None}, lambda *_: None)
    return [operation for operation in head.operations if operation in reached]


def fits(head: Head, first: Dense) -> bool:
    widths = [_padded(operation) for operation in _after(head, first)]
    return max(widths) <= MAX_WIDTH and sum(widths) <= MAX_UNITS


@cache
def _compiled(source: str) -> Any:
    """Compile a kernel from text. Triton reads a function's source from `linecache`, as tracebacks do."""
    name = f"<tail {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    scope = dict(vars(operations))
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["tail"])


class Tail:
    def __init__(self, architecture: Architecture, first: Dense, loss: LossConfig) -> None:
        head = architecture.head
        self._config, self._first = architecture.config, first
        self._names = {operation: f"v{number}" for number, operation in enumerate(_after(head, first))}
        self._layers = {name: layer for name, layer in head.layers.items() if name != first.weight}
        self._sizes = [len(Totals._fields), *(layer.size for layer in self._layers.values())]
        forward = (f"{v} = {self._forward_code(x)}\n    d_{v} = tl.zeros_like({v})" for x, v in self._names.items())
        self.source = _KERNEL.format(
            tensors=", ".join(map(self._tensor, self._layers)),
            tile=_TILE,
            part_size=sum(self._sizes),
            forward="\n    ".join(forward),
            backward="\n    ".join(line for x in reversed(self._names) for line in self._backward_code(x)),
            output=self._names[head.output],
            views=self._config.views,
            to_logit=float(self._config.cp_per_output / loss.scale),
            scale=float(loss.scale),
            power={"cross_entropy": 0, "squared": 2}.get(loss.kind, float(loss.power)),
            win_rate=", ".join(repr(float(number)) for number in win_rate_terms(loss)),
        )

    def _tensor(self, name: str) -> str:
        return f"t{list(self._layers).index(name)}"

    def _grad(self, name: str) -> str:
        return f"part + {sum(self._sizes[: list(self._layers).index(name) + 1])}"

    def _shape(self, dense: Dense) -> str:
        layer = dense.layers[dense.weight]
        return f"{layer.shape[0]}, {dense.width}, {dense.inputs[0].width}, {layer.scale * layer.rounded!r}"

    def _forward_code(self, x: Operation) -> str:
        inputs = [self._names.get(value) for value in x.inputs]
        padded = _padded(x)
        size = f"{x.width}, {padded}"
        match x:
            case Dense():
                bias = f"read({self._tensor(x.bias)}, bucket * {x.width}, valid, {size})"
                if x is self._first:
                    return f"{bias} + read(first, row * stride + bucket * {x.width * (x.width > 1)}, valid, {size})"
                return f"dense({inputs[0]}, {self._tensor(x.weight)}, bucket, {bias}, {self._shape(x)})"
            case Psqt():
                return f"read(psqt, row, valid, {size})"
            case Clip():
                low, high = _limits(x)
                return f"tl.clamp({inputs[0]} + {x.offset!r}, {low!r}, {high!r}, tl.PropagateNan.ALL)"
            case Product() | Sum():
                return f"{inputs[0]} {'*' if isinstance(x, Product) else '+'} {inputs[1]}"
            case Rescale():
                return f"{inputs[0]} * {x.factor!r}"
        assert isinstance(x, Arrange)
        return " + ".join(f"moved({inputs[i]}, {start}, {length}, {to}, {padded})" for i, start, length, to in x.runs)

    def _backward_code(self, x: Operation) -> Iterator[str]:
        value, inputs = self._names[x], [self._names.get(value) for value in x.inputs]
        match x:
            case Dense():
                buckets = self._config.output_buckets
                yield f"bias_backward(d_{value}, bucket, {self._grad(x.bias)}, {buckets}, {x.width})"
                if x is self._first:
                    yield f"write(d_first, row, valid, d_{value}, {x.width})"
                    yield f"tl.atomic_max(max_norm, tl.max(tl.sum(tl.abs(d_{value}), 1)), sem='relaxed')"
                    return
                arrays = f"{inputs[0]}, {self._tensor(x.weight)}, bucket, {self._grad(x.weight)}"
                yield f"d_{inputs[0]} += dense_backward(d_{value}, {arrays}, {self._shape(x)})"
            case Psqt():
                yield f"write(d_psqt, row, valid, d_{value}, 1)"
            case Clip():
                low, high = _limits(x)
                yield f"d_{inputs[0]} += tl.where(({value} > {low!r}) & ({value} < {high!r}), d_{value}, 0.0)"
            case Product():
                yield from (f"d_{a} += d_{value} * {b}" for a, b in (inputs, inputs[::-1]))
            case Sum():
                yield from (f"d_{term} += d_{value}" for term in inputs)
            case Rescale():
                yield f"d_{inputs[0]} += d_{value} * {x.factor!r}"
            case Arrange():
                for i, start, length, to in x.runs:
                    yield f"d_{inputs[i]} += moved(d_{value}, {to}, {length}, {start}, {_padded(x.inputs[i])})"

    def gradients(
        self, tensors: Weights, batch: Batch, buckets: Tensor, first: Tensor, psqt: Tensor | None, weight: Tensor
    ) -> TailGradients:
        """Run the kernel. `first` is `WidePass.outputs`, and `weight` [position] is the result weight."""
        rows, tiles = len(batch), triton.cdiv(len(batch), _TILE)
        d_first, d_psqt = first.new_empty(rows, self._first.width), first.new_empty(rows)
        max_norm, parts = first.new_full((), 1e-20), first.new_empty(tiles, sum(self._sizes))
        labels = batch.x.contiguous(), batch.cp.contiguous(), batch.result.contiguous()
        inputs = *labels, buckets, first, first.stride(0), psqt, weight, rows
        head = (tensors[name].detach().contiguous() for name in self._layers)
        _compiled(self.source)[(tiles,)](
            *inputs, d_first, d_psqt, max_norm, parts, *head, num_warps=_WARPS, num_stages=1,
            enable_fp_fusion=False,
        )  # fmt: skip
        totals, *grads = torch.sum(parts, dim=0).split(self._sizes)
        named = {name: grad.view(layer.shape) for (name, layer), grad in zip(self._layers.items(), grads, strict=True)}
        return TailGradients(totals, d_first, max_norm, d_psqt, named)


def _limits(clip: Clip) -> tuple[float, float]:
    return max(clip.low, -3e38), min(clip.high, 3e38)
