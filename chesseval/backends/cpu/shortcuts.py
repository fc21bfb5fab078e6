"""The same gradients, in fewer passes, for the two calls that most heads make on all their accumulators.

On a CPU, PyTorch takes four passes for the gradient of `clamp`, one of them with a branch for each number, and three
for that of a square. In a usual head that costs more than all its dense layers.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

LEAST_NUMBERS = 1 << 15

_CLAMPS = {torch.clamp, torch.clip, Tensor.clamp, Tensor.clip}
_SQUARES = {torch.square, Tensor.square}
_POWERS = {torch.pow, Tensor.pow, Tensor.__pow__}


class _Clamp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, low: float, high: float) -> Tensor:
        context.save_for_backward(x)
        # `clamp` has a gradient at its limits, and `hardtanh` only between them.
        context.between = np.nextafter(np.array([low, high], "f4"), np.array([-np.inf, np.inf], "f4")).tolist()
        return x.clamp(low, high)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None, None]:
        return torch.ops.aten.hardtanh_backward(slopes, *context.saved_tensors, *context.between), None, None


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> Tensor:
        return torch.addcmul(slopes.new_zeros(()), slopes, *context.saved_tensors, value=2)


def _limits(min: Any = None, max: Any = None) -> tuple[Any, Any]:
    return -math.inf if min is None else min, math.inf if max is None else max


class Shortcuts(TorchFunctionMode):
    """Within this context, on this thread."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        x, kwargs = args[0] if args else None, kwargs or {}
        known = func in _CLAMPS or func in _SQUARES or func in _POWERS
        if known and type(x) is Tensor and x.requires_grad and x.dtype == torch.float32 and x.numel() >= LEAST_NUMBERS:
            if func in _CLAMPS and kwargs.keys() <= {"min", "max"}:
                low, high = _limits(*args[1:], **kwargs)
                if isinstance(low, int | float) and isinstance(high, int | float) and low < high:
                    return _Clamp.apply(x, low, high)
            elif not kwargs and (func in _SQUARES or (isinstance(args[1], int | float) and args[1] == 2)):
                return _Square.apply(x)
        return func(*args, **kwargs)
