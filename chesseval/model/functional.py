"""The two usual activations, for a head of one's own.

On a CPU, PyTorch takes four passes for the gradient of `clamp`, one of them with a branch for each number, and three
for that of a square. In a usual head that costs more than all its dense layers. These give the same in fewer passes.
"""

from typing import Any

import torch
from torch import Tensor


def _where_unclipped(gradient: Tensor, x: Tensor) -> Tensor:
    """`clamp` has a gradient at 0 and at 1, and `hardtanh` only between its limits, so those lie just outside."""
    limits = torch.finfo(x.dtype)
    return torch.ops.aten.hardtanh_backward(gradient, x, -limits.tiny, 1 + limits.eps)


class _ClippedRelu(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x.clamp(0, 1)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _where_unclipped(gradient, *context.saved_tensors)


class _SquaredClippedRelu(_ClippedRelu):
    @staticmethod
    def forward(x: Tensor) -> Tensor:
        clipped = x.clamp(0, 1)
        return clipped.mul_(clipped)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (x,) = context.saved_tensors
        return _where_unclipped(torch.addcmul(gradient.new_zeros(()), gradient, x, value=2), x)


def crelu(x: Tensor) -> Tensor:
    """Return `x.clamp(0, 1)`, with a faster gradient."""
    return _ClippedRelu.apply(x)


def screlu(x: Tensor) -> Tensor:
    """Return `x.clamp(0, 1).square()`, with a faster gradient."""
    return _SquaredClippedRelu.apply(x)
