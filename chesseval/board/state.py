"""A position that moves can be played on: an int64 array with a bitboard for each kind and colour."""

import numpy as np

from chesseval.board.attacks import (
    KING_ATTACKS,
    KNIGHT_ATTACKS,
    PAWN_ATTACKS,
    bishop_attacks,
    rook_attacks,
    slider_hits,
)
from chesseval.board.bits import lowest, shr
from chesseval.board.planes import planes_of, set_planes
from chesseval.board.positions import BISHOP, CASTLING_ROOK, KING, KNIGHT, PAWN, QUEEN, ROOK, details_word, turn_of
from chesseval.runtime.jit import Array, i64, inline

# Slots 0 to 5 are the kinds.
CASTLING = CASTLING_ROOK  # the rooks that may still castle
COLOUR = 7  # White's pieces; Black's follow
TURN, EN_PASSANT, HALFMOVE, FULLMOVE = range(9, 13)
STATE_SIZE = 13


def new_states(count: int) -> Array:
    return np.zeros((count, STATE_SIZE), np.int64)


@inline
def occupancy(state: Array) -> int:
    return state[COLOUR] | state[COLOUR + 1]


@inline
def king_square(state: Array, colour: int) -> int:
    return lowest(state[KING] & state[COLOUR + colour]) & 63


@inline
def kind_at(state: Array, square: int) -> int:
    """Return the kind of the piece on an occupied square."""
    ones = shr(state[KNIGHT] | state[ROOK] | state[KING], square) & 1
    twos = shr(state[BISHOP] | state[ROOK], square) & 1
    fours = shr(state[QUEEN] | state[KING], square) & 1
    return ones | twos << 1 | fours << 2


@inline
def copy_state(source: Array, target: Array) -> None:
    for i in range(STATE_SIZE):
        target[i] = source[i]


@inline
def unpack(board: Array, state: Array) -> None:
    """Set `state` from a packed board that has passed `board_fault`."""
    ones, twos, fours, black = planes_of(board)
    state[PAWN], state[KNIGHT] = board[0] & ~(ones | twos | fours), ones & ~(twos | fours)
    state[BISHOP], state[ROOK] = twos & ~(ones | fours), twos & (ones | fours)
    state[QUEEN], state[KING], state[CASTLING] = fours & ~(ones | twos), fours & ones & ~twos, fours & twos
    state[COLOUR], state[COLOUR + 1] = board[0] ^ black, black
    state[TURN], state[EN_PASSANT] = turn_of(board[3]), board[3] & 127
    state[HALFMOVE], state[FULLMOVE] = board[3] >> 8 & 0xFF, board[3] >> 16 & 0xFFFF


@inline
def pack(state: Array, move: int, board: Array) -> None:
    """Write `state`, and the move played from it, as a packed board."""
    ones = (state[KNIGHT] | state[ROOK] | state[KING]) & ~state[CASTLING]
    twos = state[BISHOP] | state[ROOK]
    fours = state[QUEEN] | state[KING] | state[CASTLING]
    set_planes(board, occupancy(state), (ones, twos, fours, state[COLOUR + 1]))
    board[3] = details_word(state[TURN], state[EN_PASSANT], state[HALFMOVE], state[FULLMOVE]) | move << 32


@inline
def _steppers(state: Array, square: int, colour: int) -> int:
    """Return either side's knights, kings and pawns that would attack a square if they were `colour`'s."""
    pawns = PAWN_ATTACKS[~colour & 1, square] & state[PAWN]
    return pawns | KNIGHT_ATTACKS[square] & state[KNIGHT] | KING_ATTACKS[square] & state[KING]


@inline
def _sliders(state: Array, square: int, occupied: int) -> int:
    diagonal = bishop_attacks(square, occupied) & (state[BISHOP] | state[QUEEN])
    return diagonal | rook_attacks(square, occupied) & (state[ROOK] | state[QUEEN])


@inline
def attackers(state: Array, square: int, occupied: int, colour: int) -> int:
    """Return the pieces of `colour` that attack a square, if `occupied` were the occupied squares."""
    return (_steppers(state, square, colour) | _sliders(state, square, occupied)) & state[COLOUR + colour] & occupied


@inline
def all_attackers(state: Array, square: int, occupied: int) -> int:
    """Return the `attackers` of both colours."""
    white, black = _steppers(state, square, i64(0)) & state[COLOUR], _steppers(state, square, i64(1)) & ~state[COLOUR]
    return (white | black | _sliders(state, square, occupied)) & occupied


@inline
def in_check(state: Array, colour: int) -> bool:
    king, theirs = king_square(state, colour), state[COLOUR + (~colour & 1)]
    diagonal, straight = (state[BISHOP] | state[QUEEN]) & theirs, (state[ROOK] | state[QUEEN]) & theirs
    return (_steppers(state, king, ~colour) & theirs != 0) | slider_hits(king, diagonal, straight, occupancy(state))
