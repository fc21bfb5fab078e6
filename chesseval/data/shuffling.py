"""Seeded permutations."""

import numpy as np

from chesseval.board.bits import mix, shr
from chesseval.runtime.jit import Array, kernel


@kernel
def _fill_permutation(order: Array, seed: int) -> None:
    """Fisher and Yates's shuffle. NumPy's own holds the GIL, which would stall the training threads."""
    for i in range(len(order)):
        j = shr(mix(seed ^ i), 32) * (i + 1) >> 32
        order[i] = order[j]
        order[j] = i


def permutation(rows: int, seed: list[int]) -> Array:
    order = np.zeros(rows, np.int32)
    _fill_permutation(order, int(np.random.default_rng(seed).integers(1 << 63)))
    return order
