"""Writing games as a Stockfish binpack."""

import itertools

import numpy as np

from chesseval.board.bits import lowest, popcount, shr, without_lowest
from chesseval.board.moves import CASTLES, PROMOTES, targets
from chesseval.board.positions import KING, MATE_THRESHOLD, NO_SQUARE, Positions, move_of
from chesseval.board.state import (
    CASTLING,
    COLOUR,
    EN_PASSANT,
    FULLMOVE,
    HALFMOVE,
    TURN,
    kind_at,
    king_square,
    new_states,
    occupancy,
    unpack,
)
from chesseval.errors import DataError
from chesseval.formats.binpack import STEM_BYTES, choice_bits
from chesseval.formats.chunks import MAGIC
from chesseval.formats.records import int16_at
from chesseval.formats.stockfish import BINPACK_MOVE_TYPES, NO_SCORE, UNITS_PER_PAWN
from chesseval.runtime.jit import Array, i64, inline, kernel, routine

CHUNK_ROWS = 1 << 16
_STORED_TYPES = np.argsort(BINPACK_MOVE_TYPES)


@routine
def _put(out: Array, at: int, value: int, count: int) -> int:
    for i in range(count):
        out[at + i >> 3] |= (shr(value, count - 1 - i) & 1) << 7 - (at + i & 7)
    return at + count


@inline
def _zigzag(value: int) -> int:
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
    progress = _zigzag(result) << 14 | 2 * min(max(state[FULLMOVE] - 1, 0), 0x1FFF) + state[TURN]
    at = _put(out, at, occupancy(state), i64(64)) + 128
    at = _put(out, at, stored << 32 | _zigzag(score) << 16 | progress, i64(48))
    return _put(out, at, state[HALFMOVE] << 16 | further, i64(32))


@inline
def _put_step(out: Array, at: int, state: Array, move: int, change: int) -> int:
    origin, target = move & 63, move >> 6 & 63
    ours = state[COLOUR + state[TURN]]
    at = _put(out, at, _below(ours, origin), choice_bits(popcount(ours)))
    kind = kind_at(state, origin)
    reach = targets(state, kind, origin)
    rooks = state[CASTLING] & ours if kind == KING else 0
    index = popcount(reach) + _below(rooks, target) if move >> 14 == CASTLES else _below(reach, target)
    promotion_bits = 2 if move >> 14 == PROMOTES else 0
    choice = index << promotion_bits | move >> 12 & 3
    at = _put(out, at, choice, choice_bits(popcount(reach) + popcount(rooks) << promotion_bits))
    zigzag = _zigzag(change)
    while zigzag > 15:
        at = _put(out, at, 16 | zigzag & 15, i64(5))
        zigzag >>= 4
    return _put(out, at, zigzag, i64(5))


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
                at = _put_step(out, at, state, move_of(boards[row, 3]), int16_at(scores[row] + scores[row - 1], 0))
        at = at + 7 & ~7
    return at >> 3


@kernel
def _is_standard(boards: Array, state: Array) -> bool:
    for board in range(len(boards)):
        unpack(boards[board], state)
        for colour in range(2):
            rooks = state[CASTLING] & state[COLOUR + colour]
            if rooks and (rooks & ~(0x81 << 56 * colour) or king_square(state, colour) & 7 != 4):
                return False
    return True


def encode_games(rows: Positions, starts: Array) -> bytes:
    """Encode positions that have moves and results. `starts` is True on the first position of each game."""
    if not _is_standard(rows.boards, new_states(1)[0]):
        raise DataError("binpack cannot hold the castling rights of Chess960; write viriformat")
    sign = np.where(rows.black_to_move, -1, 1)
    units = np.rint(rows.cp * np.float64(UNITS_PER_PAWN) / 100).clip(1 - MATE_THRESHOLD, MATE_THRESHOLD - 1)
    scores = np.nan_to_num(sign * np.where(rows.is_mate, rows.cp, units), nan=NO_SCORE).astype(np.int64)
    results = (sign * (2 * rows.result - 1)).astype(np.int64)
    firsts = np.flatnonzero(starts)
    chunks = []
    cuts = np.unique(firsts // CHUNK_ROWS, return_index=True)[1].tolist()
    bounds = np.append(firsts, len(rows))
    for first, end in itertools.pairwise([*cuts, len(firsts)]):
        out = np.zeros((bounds[end] - bounds[first]) * STEM_BYTES, np.uint8)
        size = _write(rows.boards, scores, results, bounds[first : end + 1], new_states(1)[0], out)
        chunks.append(MAGIC + size.to_bytes(4, "little") + out[:size].tobytes())
    return b"".join(chunks)
