"""Games as a Stockfish binpack, so that `chesseval bench` has one to read. Scores are stored as they are."""

import numpy as np

from chesseval.board.bits import lowest, popcount, shr, without_lowest
from chesseval.board.moves import CASTLES, PROMOTES, targets
from chesseval.board.positions import KING, NO_SQUARE, Positions, move_of
from chesseval.board.state import (
    CASTLING,
    COLOUR,
    EN_PASSANT,
    FULLMOVE,
    HALFMOVE,
    TURN,
    kind_at,
    new_states,
    occupancy,
    unpack,
)
from chesseval.formats.binpack import MAGIC, MOVE_TYPES, STEM_BYTES, choice_bits
from chesseval.runtime.jit import Array, i64, inline, kernel, routine

_STORED_TYPES = np.argsort(MOVE_TYPES)


@routine
def _put(out: Array, at: int, value: int, count: int) -> int:
    for i in range(count):
        out[at + i >> 3] |= (shr(value, count - 1 - i) & 1) << 7 - (at + i & 7)
    return at + count


@inline
def _fold(value: int) -> int:
    return value << 1 ^ value >> 63


@inline
def _below(bits: int, square: int) -> int:
    return popcount(bits & ~(-1 << square))


@inline
def _put_stem(out: Array, at: int, state: Array, move: int, score: int, result: int, further: int) -> int:
    occupied = occupancy(state)
    for i in range(popcount(occupied)):
        square = lowest(occupied)
        colour = shr(state[COLOUR + 1], square) & 1
        code = 13 + colour if shr(state[CASTLING], square) & 1 else 2 * kind_at(state, square) + colour
        if state[EN_PASSANT] != NO_SQUARE and square == state[EN_PASSANT] ^ 8:
            code = 12
        out[(at >> 3) + 8 + (i >> 1)] |= (15 if code == 2 * KING + 1 and state[TURN] else code) << 4 * (i & 1)
        occupied = without_lowest(occupied)
    stored = _STORED_TYPES[move >> 14] << 14 | (move & 63) << 8 | (move >> 6 & 63) << 2 | move >> 12 & 3
    progress = _fold(result) << 14 | 2 * state[FULLMOVE] - 2 + state[TURN]
    at = _put(out, at, occupancy(state), i64(64)) + 128
    at = _put(out, at, stored << 32 | _fold(score) << 16 | progress, i64(48))
    return _put(out, at, state[HALFMOVE] << 16 | further, i64(32))


@inline
def _put_step(out: Array, at: int, state: Array, move: int, change: int) -> int:
    origin, target, ours = move & 63, move >> 6 & 63, state[COLOUR + state[TURN]]
    at = _put(out, at, _below(ours, origin), choice_bits(popcount(ours)))
    kind = kind_at(state, origin)
    reach, rooks = targets(state, kind, origin), state[CASTLING] & ours if kind == KING else 0
    index = popcount(reach) + _below(rooks, target) if move >> 14 == CASTLES else _below(reach, target)
    promotion_bits = 2 if move >> 14 == PROMOTES else 0
    at = _put(
        out,
        at,
        index << promotion_bits | move >> 12 & 3,
        choice_bits(popcount(reach) + popcount(rooks) << promotion_bits),
    )
    folded = _fold(change)
    while folded > 15:
        at = _put(out, at, 16 | folded & 15, i64(5))
        folded >>= 4
    return _put(out, at, folded, i64(5))


@kernel
def _write(boards: Array, scores: Array, results: Array, bounds: Array, state: Array, out: Array) -> int:
    at = 0
    for game in range(len(bounds) - 1):
        first, end = bounds[game], bounds[game + 1]
        for row in range(first, end):
            unpack(boards[row], state)
            if row == first:
                at = _put_stem(out, at, state, move_of(boards[row, 3]), scores[row], results[row], end - first - 1)
            else:
                at = _put_step(out, at, state, move_of(boards[row, 3]), scores[row] + scores[row - 1])
        at = at + 7 & ~7
    return at >> 3


def encode_games(games: Positions) -> bytes:
    """One chunk, from whole games of standard chess with their moves and labels, and scores within +-16000."""
    sign = np.where(games.black_to_move, -1, 1)
    scores, results = ((sign * labels).astype(np.int64) for labels in (games.cp, 2 * games.result - 1))
    bounds = np.flatnonzero(np.concatenate([[True], games.game[1:] != games.game[:-1], [True]]))
    out = np.zeros(len(games) * STEM_BYTES, np.uint8)
    size = _write(games.boards, scores, results, bounds, new_states(1)[0], out)
    return MAGIC + size.to_bytes(4, "little") + out[:size].tobytes()
