"""The one matrix product that a dense layer's three passes are made of."""

from collections.abc import Callable
from typing import NamedTuple

from chesseval.backends.cpu.layout import HEAD_LANES
from chesseval.runtime.jit import Array, inline, routine
from chesseval.runtime.simd import REGISTER_FLOATS, element, load, store, zeros

N = HEAD_LANES
WIDE = 4 * N if REGISTER_FLOATS >= 512 else N  # columns in a block: its four rows of sums take half the registers
DEPTH = 256  # terms that are summed in one go, so that their part of `b` stays in the nearest cache


class Matrix(NamedTuple):
    """Entry (i, j) is `array[start + i * stride + j]`."""

    array: Array
    start: int
    stride: int


def _block_of(lanes: int, transposed: bool) -> Callable[..., None]:
    two_sums = lanes < WIDE  # odd and even terms are summed apart, so that a narrow block keeps two multipliers busy

    @inline
    def block(c: Matrix, a: Matrix, b: Matrix, i: int, j: int, inner: int, adds: bool) -> None:
        down, across = (1, a.stride) if transposed else (a.stride, 1)
        at, left, right = c.start + i * c.stride + j, a.start + i * down, b.start + j
        first = second = third = fourth = fifth = sixth = seventh = eighth = zeros(lanes)
        if adds:
            first, second = load(c.array, at, lanes), load(c.array, at + c.stride, lanes)
            third, fourth = load(c.array, at + 2 * c.stride, lanes), load(c.array, at + 3 * c.stride, lanes)
        for _ in range(inner):
            vector = load(b.array, right, lanes)
            first += vector * element(a.array, left)
            second += vector * element(a.array, left + down)
            third += vector * element(a.array, left + 2 * down)
            fourth += vector * element(a.array, left + 3 * down)
            left, right = left + across, right + b.stride
            if two_sums:
                first, fifth = fifth, first
                second, sixth = sixth, second
                third, seventh = seventh, third
                fourth, eighth = eighth, fourth
        if two_sums:
            first, second, third, fourth = first + fifth, second + sixth, third + seventh, fourth + eighth
        store(c.array, at, first)
        store(c.array, at + c.stride, second)
        store(c.array, at + 2 * c.stride, third)
        store(c.array, at + 3 * c.stride, fourth)

    return block


def _product(transposed: bool) -> Callable[..., None]:
    wide, narrow = _block_of(WIDE, transposed), _block_of(N, transposed)

    @routine
    def product(c: Matrix, a: Matrix, b: Matrix, rows: int, inner: int, columns: int, adds: bool) -> None:
        """Set `c` to `a @ b`, or add that if `adds`. Rows round up to fours, and columns to full vectors."""
        edge = (columns + N - 1) // WIDE * WIDE
        for first in range(0, inner, DEPTH):
            left = Matrix(a.array, a.start + first * (a.stride if transposed else 1), a.stride)
            right, depth = Matrix(b.array, b.start + first * b.stride, b.stride), min(DEPTH, inner - first)
            for j in range(0, edge, WIDE):
                for i in range(0, rows, 4):
                    wide(c, left, right, i, j, depth, adds or first > 0)
            for j in range(edge, columns if WIDE > N else 0, N):
                for i in range(0, rows, 4):
                    narrow(c, left, right, i, j, depth, adds or first > 0)

    return product


multiply = _product(transposed=False)
multiply_transposed = _product(transposed=True)  # multiplies by the transpose of `a`
