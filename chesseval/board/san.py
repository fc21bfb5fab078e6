"""Moves in algebraic notation, short or long."""

import numpy as np

from chesseval.board.bits import lowest, shr, without_lowest
from chesseval.board.movegen import may_castle
from chesseval.board.moves import CASTLES, PROMOTES, castling_move, encode_move, is_legal, pawn_move
from chesseval.board.positions import KING, KNIGHT, PAWN, QUEEN
from chesseval.board.state import CASTLING, COLOUR, TURN, kind_at, king_square
from chesseval.runtime.jit import Array, inline, routine

_A_FILE = 0x0101010101010101
_KINDS = np.full(256, -1, np.int64)
_KINDS[list(b"PNBRQK")] = range(6)


@inline
def is_square(text: Array, at: int) -> bool:
    return ord("a") <= text[at] <= ord("h") and ord("1") <= text[at + 1] <= ord("8")


@routine
def castle(state: Array, move: int, after: Array) -> int:
    """Return a castling move if it is legal, or 0."""
    return move if move and is_legal(state, move, after) and may_castle(state, move & 63, move >> 6 & 63) else 0


@routine
def read_move(text: Array, at: int, end: int, state: Array, after: Array) -> int:
    """Return the one legal move that a word such as `Nbxd2`, `e8=Q` or `g1-f3` means, or 0. `after` is scratch."""
    while end > at and (text[end - 1] == ord("-") or text[end - 1] == ord("=")):
        end -= 1
    if end - at > 3 and text[end - 1] == ord("p"):  # The word may end in ep or e.p., without a space.
        end -= 1
    if end - at > 2 and text[end - 1] == ord("e"):
        end -= 1
    promotion = _KINDS[text[end - 1] & ~32] if end - at > 2 and text[end - 1] > ord("9") else -1
    if promotion >= 0:
        end -= 1 + (text[end - 2] == ord("="))
    if end - at < 2 or not is_square(text, end - 2):
        return 0
    target = text[end - 2] - ord("a") + 8 * (text[end - 1] - ord("1"))
    end -= 2
    kind = _KINDS[text[at]]
    at += kind >= 0
    origins = state[COLOUR + state[TURN]]
    named = 0  # 1 if the word gives the origin's file, plus 2 if it gives its rank
    if at < end and ord("a") <= text[at] <= ord("h"):
        origins &= _A_FILE << text[at] - ord("a")
        named, at = 1, at + 1
    if at < end and ord("1") <= text[at] <= ord("8"):
        origins &= 0xFF << 8 * (text[at] - ord("1"))
        named, at = named | 2, at + 1
    if at < end and (text[at] == ord("x") or text[at] == ord("-") or text[at] == ord(":")):
        at += 1
    if at != end:
        return 0
    if kind >= 0 or named != 3:
        origins &= state[max(kind, PAWN)]
    if kind <= PAWN and not named & 1:
        origins &= _A_FILE << (target & 7)

    king = king_square(state, state[TURN])
    if shr(origins, king) & 1 and named == 3 and shr(state[CASTLING] & state[COLOUR + state[TURN]], target) & 1:
        return castle(state, encode_move(king, target, CASTLES), after)
    if shr(origins & state[KING], king) & 1 and named == 3 and abs(target - king) == 2:
        return castle(state, castling_move(state, target > king), after)
    found = 0
    while origins:
        origin, origins = lowest(origins), without_lowest(origins)
        move = origin | target << 6
        if kind_at(state, origin) == PAWN:
            move = pawn_move(state, origin, target, promotion - KNIGHT & 3)
        promotes_as_written = KNIGHT <= promotion <= QUEEN if move >> 14 == PROMOTES else promotion < 0
        if promotes_as_written and is_legal(state, move, after):
            if found:
                return 0
            found = move
    return found
