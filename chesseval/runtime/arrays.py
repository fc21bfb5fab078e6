"""Arrays for vector code."""

import numpy as np

from chesseval.runtime.jit import Array


def aligned(shape: int | tuple[int, ...], dtype: type) -> Array:
    """Return an array of zeros that starts on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
