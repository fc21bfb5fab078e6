"""Arrays for vector code."""

import weakref
from collections import defaultdict

import numpy as np

from chesseval.runtime.jit import Array

# NumPy asks Linux for huge pages for arrays of 4 MiB. Random reads of a table then seldom miss the cache of addresses.
HUGE_PAGE, HUGE_FROM = 1 << 21, 1 << 18


def aligned(shape: int | tuple[int, ...], dtype: type) -> Array:
    """Return an array of zeros that starts on a cache line, and if it is large on a huge page."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    boundary = HUGE_PAGE if size >= HUGE_FROM else 64
    raw = np.zeros(round_up(size, boundary) + boundary, np.uint8)
    start = -raw.ctypes.data % boundary
    return raw[start : start + size].view(dtype).reshape(shape)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Recycler:
    """Hands out large buffers, and takes each back once nothing refers to it.

    The system clears fresh memory page by page, which in a virtual machine costs more than filling it with rows.
    """

    def __init__(self, room: int) -> None:
        """Buffers that are not in use are kept up to about `room` bytes."""
        self._room = room
        self._free: defaultdict[int, list[Array]] = defaultdict(list)  # by size

    def _give_back(self, memory: Array) -> None:
        if sum(size * len(free) for size, free in list(self._free.items())) < self._room:
            self._free[len(memory) - 64].append(memory)

    def take(self, size: int) -> Array:
        """Return so many bytes of any content, which start on a cache line. Any thread may call this."""
        rounded = round_up(size, 1 << max(size.bit_length() - 3, 0))  # so that similar sizes share buffers
        try:
            memory = self._free[rounded].pop()
        except IndexError:
            memory = np.empty(rounded + 64, np.uint8)
        lent = np.frombuffer(memory.data, np.uint8)  # All views of it have this as their base.
        weakref.finalize(lent, self._give_back, memory).atexit = False
        return lent[-lent.ctypes.data % 64 :][:size]
