"""The squares that a piece attacks."""

from collections.abc import Sequence

import numpy as np

from chesseval.board.bits import highest, lowest, signed, without_lowest
from chesseval.board.positions import BISHOP, KNIGHT, QUEEN, ROOK
from chesseval.runtime.jit import Array, i64, inline


def _reach(steps: Sequence[tuple[int, int]], distance: int = 1) -> Array:
    """Return, for each square, the squares up to `distance` (file, rank) steps away on an empty board."""
    table = [0] * 64
    for square in range(64):
        for file_step, rank_step in steps:
            for n in range(1, distance + 1):
                file, rank = square % 8 + n * file_step, square // 8 + n * rank_step
                if 0 <= file < 8 and 0 <= rank < 8:
                    table[square] |= 1 << 8 * rank + file
    return np.array([signed(bits) for bits in table], np.int64)


_UPWARDS = [(1, 0), (0, 1), (1, 1), (-1, 1)]
_DIRECTIONS = _UPWARDS + [(-file, -rank) for file, rank in _UPWARDS]
_RAYS = np.stack([_reach([step], 7) for step in _DIRECTIONS])
_H8 = signed(1 << 63)

KING_ATTACKS = _reach(_DIRECTIONS)
KNIGHT_ATTACKS = _reach([(f, r) for f in (-2, -1, 1, 2) for r in (-2, -1, 1, 2) if abs(f) != abs(r)])
PAWN_ATTACKS = np.stack([_reach([(-1, 1), (1, 1)]), _reach([(-1, -1), (1, -1)])])
_BISHOP_REACH = _reach(_DIRECTIONS[2:4] + _DIRECTIONS[6:], 7)
_ROOK_REACH = _reach(_DIRECTIONS[:2] + _DIRECTIONS[4:6], 7)
BETWEEN = np.bitwise_or.reduce(_RAYS[:, :, None] & np.roll(_RAYS, 4, axis=0)[:, None, :])
_OTHERS = KNIGHT_ATTACKS, _BISHOP_REACH, _ROOK_REACH, _BISHOP_REACH | _ROOK_REACH, KING_ATTACKS
EMPTY_BOARD_ATTACKS = np.stack([PAWN_ATTACKS[0], *_OTHERS, PAWN_ATTACKS[1], *_OTHERS])  # [piece, square]


@inline
def _line(direction: int, square: int, occupied: int) -> int:
    """Return the attacks both ways along a line. Where no piece blocks, a corner stands in: its rays are empty."""
    up, down = _RAYS[direction, square], _RAYS[direction + 4, square]
    up ^= _RAYS[direction, lowest(up & occupied | _H8)] & up
    return up | down ^ _RAYS[direction + 4, highest(down & occupied | 1)] & down


@inline
def rook_attacks(square: int, occupied: int) -> int:
    return _line(i64(0), square, occupied) | _line(i64(1), square, occupied)


@inline
def bishop_attacks(square: int, occupied: int) -> int:
    return _line(i64(2), square, occupied) | _line(i64(3), square, occupied)


@inline
def piece_attacks(kind: int, square: int, occupied: int) -> int:
    """Return the squares that a piece of any kind but the pawn attacks."""
    if kind == KNIGHT:
        return KNIGHT_ATTACKS[square]
    if kind == BISHOP:
        return bishop_attacks(square, occupied)
    if kind == ROOK:
        return rook_attacks(square, occupied)
    if kind == QUEEN:
        return bishop_attacks(square, occupied) | rook_attacks(square, occupied)
    return KING_ATTACKS[square]


@inline
def slider_hits(square: int, diagonal: int, straight: int, occupied: int) -> bool:
    """Return whether one of these sliders attacks the square. They go two at a time, as more seldom line up with it."""
    lined_up = _BISHOP_REACH[square] & diagonal | _ROOK_REACH[square] & straight
    found = False
    while True:
        for _ in range(2):
            found |= (lined_up != 0) & (BETWEEN[square, lowest(lined_up) & 63] & occupied == 0)
            lined_up = without_lowest(lined_up)
        if not lined_up:
            return found
