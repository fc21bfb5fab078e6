"""AdamW in one pass over each tensor. See `optim.adamw`."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from chesseval.model.tensors import Layer, Weights
from chesseval.optim.adamw import AdamW

_TILE = 1024  # weights that one program takes, or one row if that is longer


@triton.jit
def _update(
    weight: tl.tensor, grad: tl.tensor, mean: tl.tensor, square: tl.tensor, factors: tl.tensor, divisor: tl.tensor,
    uses: tl.tensor, stride: int, size: int, rest1: float, rest2: float, limit: float,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, LAZY: tl.constexpr,
) -> None:  # fmt: skip
    lane = tl.arange(0, BLOCK)[None, :]
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    at = row[:, None] * WIDTH + lane
    mask = (lane < WIDTH) & (at < size)
    if uses is not None:
        mask &= (tl.load(uses + row * stride, row * WIDTH < size, 0) > 0)[:, None]
    gradient = tl.load(grad + at, mask, 0)
    if LAZY:
        mask &= tl.max((gradient != 0).to(tl.int32), 1)[:, None] > 0
    gradient *= 1.0 / tl.maximum(tl.load(divisor), 1.0)
    first, second = tl.load(mean + at, mask, 0), tl.load(square + at, mask, 0)
    first, second = first + (gradient - first) * rest1, second + (gradient * gradient - second) * rest2
    step = tl.load(factors) * first / (tl.sqrt(second) + tl.load(factors + 1))
    moved = tl.load(weight + at, mask, 0) * tl.load(factors + 2) - step
    tl.store(weight + at, tl.where(moved > limit, limit, tl.where(moved < -limit, -limit, moved)), mask)
    tl.store(mean + at, first, mask)
    tl.store(square + at, second, mask)


class TritonAdamW(AdamW):
    """The factors stay at one place on the device, where a captured step reads them."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._on_device = self.factors.to(next(iter(self.parameters.values())).device, copy=True)
        self.divisor = self._on_device.new_ones(())  # the number of rows if the gradients are sums, or else 1
        self.uses: Weights = {}  # of each row, for the tables whose other rows have no gradient set

    def prepare(self, lr: float) -> None:
        super().prepare(lr)
        self._on_device.copy_(self.factors, non_blocking=True)

    def mean_of(self, grad: Tensor) -> Tensor:
        return grad / self.divisor.clamp(min=1)

    def update(self, number: int, layer: Layer, weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> None:
        if weight.dtype != torch.float32 or not weight.is_contiguous():
            return super().update(number, layer, weight, self.mean_of(grad), mean, square)
        width, size = weight.shape[1] if layer.sparse else _TILE, weight.numel()
        block = triton.next_power_of_2(width)
        rows = max(_TILE // block, 1)
        tensors = weight.detach(), grad.contiguous(), mean, square, self._on_device[number], self.divisor
        uses = self.uses.get(list(self.parameters)[number])
        in_use = uses, 0 if uses is None else uses.stride(0)
        numbers = size, 1.0 - self.config.beta1, 1.0 - self.config.beta2, min(layer.limit, 3e38)
        _update[(triton.cdiv(size, rows * width),)](*tensors, *in_use, *numbers, width, rows, block, layer.sparse)
