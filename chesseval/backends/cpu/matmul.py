"""The one matrix product that a dense layer's three passes are made of."""

from collections.abc import Callable
from typing import NamedTuple

from chesseval.backends.cpu.layout import HEAD_LANES
from chesseval.runtime.jit import Array, i64, inline, routine
from chesseval.runtime.simd import REGISTER_FLOATS, element, load, store, zeros

N = HEAD_LANES
WIDE = 4 * N if REGISTER_FLOATS >= 512 else N  # four rows of so many sums take half the registers


class Matrix(NamedTuple):
    """Entry (i, j) is `array[start + i * down + j * across]`."""

    array: Array
    start: int
    down: int
    across: int


def _block_of(lanes: int, both: bool) -> Callable[..., None]:
    """With `both`, odd and even terms have sums of their own, so that a narrow block keeps two multipliers busy."""

    @inline
    def block(c: Matrix, a: Matrix, b: Matrix, i: int, j: int, inner: int, adds: bool) -> None:
        at, left, right = c.start + i * c.down + j, a.start + i * a.down, b.start + j
        first = second = third = fourth = fifth = sixth = seventh = eighth = zeros(lanes)
        for _ in range(inner >> both):
            vector = load(b.array, right, lanes)
            first += vector * element(a.array, left)
            second += vector * element(a.array, left + a.down)
            third += vector * element(a.array, left + 2 * a.down)
            fourth += vector * element(a.array, left + 3 * a.down)
            left, right = left + a.across, right + b.down
            if both:
                vector = load(b.array, right, lanes)
                fifth += vector * element(a.array, left)
                sixth += vector * element(a.array, left + a.down)
                seventh += vector * element(a.array, left + 2 * a.down)
                eighth += vector * element(a.array, left + 3 * a.down)
                left, right = left + a.across, right + b.down
        if both:
            first, second, third, fourth = first + fifth, second + sixth, third + seventh, fourth + eighth
        if adds:
            first, second = first + load(c.array, at, lanes), second + load(c.array, at + c.down, lanes)
            third += load(c.array, at + 2 * c.down, lanes)
            fourth += load(c.array, at + 3 * c.down, lanes)
        store(c.array, at, first)
        store(c.array, at + c.down, second)
        store(c.array, at + 2 * c.down, third)
        store(c.array, at + 3 * c.down, fourth)

    return block


_wide, _long, _narrow = _block_of(WIDE, both=False), _block_of(N, both=True), _block_of(N, both=False)


@routine
def multiply(c: Matrix, a: Matrix, b: Matrix, rows: int, inner: int, columns: int, adds: bool) -> None:
    """`c += a @ b`, or `=`. Rows round up to fours and columns to whole vectors; `across` must be 1 but in `a`."""
    j = i64(0)
    while j < columns:
        wide = j + WIDE < columns + N
        for i in range(0, rows, 4):
            if wide:
                _wide(c, a, b, i, j, inner, adds)
            elif inner % 2 == 0:
                _long(c, a, b, i, j, inner, adds)
            else:
                _narrow(c, a, b, i, j, inner, adds)
        j += WIDE if wide else N
