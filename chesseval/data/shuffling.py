"""Seeded permutations."""

import numpy as np

from chesseval.board.bits import mix, shr
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import item


@kernel
def _fill_permutation(order: Array, seed: int) -> None:
    """Do a Fisher-Yates shuffle. NumPy's own holds the GIL, which would stall the training threads."""
    for i in range(len(order)):  # a loop of its own, so that the next one's cache misses overlap
        order[i] = shr(mix(seed ^ i), 32) * (i + 1) >> 32
    for i in range(len(order)):
        j = item(order, i)
        order[i] = item(order, j)
        order[np.uint64(j)] = i


def permutation(rows: int, seed: list[int]) -> Array:
    order = np.empty(rows, np.int32)
    _fill_permutation(order, int(np.random.default_rng(seed).integers(1 << 63)))
    return order
