"""Pawn pairs: two pawns, of any sides and ranks, on one file or on neighbouring ones."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chesseval.board.bits import lowest, shr, signed, without_lowest
from chesseval.features.block import append_bits
from chesseval.runtime.jit import Array, i64, inline

_RANKS_2_TO_7 = 0x00FFFFFFFFFFFF00
_NEIGHBOURS = np.array([signed((7 << file >> 1 & 0xFF) * 0x0101010101010101) for file in range(8)])
_MOST = 5 * 15 + 4 * 36  # 30 pawns that fill five files


@inline
def _row(black: int, square: int, other: int, view: int, flip: int) -> int:
    a = 48 * (shr(black, square) & 1 ^ view) + (square ^ flip) - 8
    b = 48 * (shr(black, other) & 1 ^ view) + (other ^ flip) - 8
    return (max(a, b) * (max(a, b) - 1) >> 1) + min(a, b)


class PawnPairs:
    """A pawn's number is 48 x side + square - 8, and a pair's row is high x (high - 1) / 2 + low."""

    size = 96 * 95 // 2
    most = _MOST
    type, lr, weight_decay = "int8", 0.5, 2.0
    table = np.zeros(1, np.int32)
    distinct = True

    @staticmethod
    def active(pieces: Array, out: Array) -> int:
        pawns = [n for n in range(96) if pieces[n // 48 * 6] >> np.uint64(n % 48 + 8) & np.uint64(1)]
        count = 0
        for high in pawns:
            for low in pawns:
                if low < high and abs(high % 8 - low % 8) <= 1:
                    out[count] = high * (high - 1) // 2 + low
                    count += 1
        return count

    @staticmethod
    def between(pieces: Mapping[int, int]) -> Iterator[tuple[int, int, int]]:
        """Yield each two squares of a view's `pieces` that hold pawns, with the row that they have if near."""
        pawns = sorted((8 * piece + at - 8, at) for at, piece in pieces.items() if piece % 6 == 0 and 8 <= at < 56)
        for (low, first), (high, second) in itertools.combinations(pawns, 2):
            yield first, second, high * (high - 1) // 2 + low

    @staticmethod
    def listed(pieces: Any, _table: Any, out: Any) -> int:
        black = pieces[6] & _RANKS_2_TO_7
        others, end = pieces[0] & _RANKS_2_TO_7 | black, 2 * _MOST
        while others:
            square, others = lowest(others), without_lowest(others)
            end = append_bits(others & _NEIGHBOURS[square & 7], 64 * square, i64(1), out, end)
        flips = pieces[24], pieces[25]
        for i in range(end - 2 * _MOST):
            squares = out[2 * _MOST + i]
            for view in range(2):
                out[2 * i + view] = _row(black, squares >> 6, squares & 63, view, flips[view])
        return end - 2 * _MOST

    @staticmethod
    def changed(pieces: Any, _table: Any, out: Any) -> int:
        moved = (pieces[0] ^ pieces[12] | pieces[6] ^ pieces[18]) & _RANKS_2_TO_7
        count = 0
        for added in range(2):
            black = pieces[12 * added + 6]
            others = (pieces[12 * added] | black) & _RANKS_2_TO_7
            pawns = others & moved
            while pawns:
                square, pawns = lowest(pawns), without_lowest(pawns)
                others ^= 1 << square
                near = others & _NEIGHBOURS[square & 7]
                while near:
                    other, near = lowest(near), without_lowest(near)
                    out[3 * count] = added
                    for view in range(2):
                        out[3 * count + 1 + view] = _row(black, square, other, view, pieces[24 + view])
                    count += 1
        return count
