"""The one matrix product that a dense layer's three passes are made of."""

from typing import NamedTuple

from chesseval.backends.cpu.layout import HEAD_LANES
from chesseval.runtime.jit import Array, routine
from chesseval.runtime.simd import element, load, store


class Matrix(NamedTuple):
    """Entry (i, j) is `array[start + i * down + j * across]`."""

    array: Array
    start: int
    down: int
    across: int


@routine
def add_product(c: Matrix, a: Matrix, b: Matrix, rows: int, inner: int, columns: int) -> None:
    """`c += a @ b`. The rows are rounded up to fours and the columns to whole vectors; `across` must be 1 but in `a`.

    A block of 4 by 16 sums stays in registers, which is as many as two multiply-add units need to keep busy.
    """
    for j in range(0, columns, HEAD_LANES):
        for i in range(0, rows, 4):
            at, left, right = c.start + i * c.down + j, a.start + i * a.down, b.start + j
            first, second = load(c.array, at, HEAD_LANES), load(c.array, at + c.down, HEAD_LANES)
            third, fourth = load(c.array, at + 2 * c.down, HEAD_LANES), load(c.array, at + 3 * c.down, HEAD_LANES)
            for _ in range(inner):
                vector = load(b.array, right, HEAD_LANES)
                first += vector * element(a.array, left)
                second += vector * element(a.array, left + a.down)
                third += vector * element(a.array, left + 2 * a.down)
                fourth += vector * element(a.array, left + 3 * a.down)
                left, right = left + a.across, right + b.down
            store(c.array, at, first)
            store(c.array, at + c.down, second)
            store(c.array, at + 2 * c.down, third)
            store(c.array, at + 3 * c.down, fourth)
