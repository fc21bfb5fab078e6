"""FEN text to packed boards."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chesseval.board.bits import lowest, popcount, without_lowest
from chesseval.board.faults import (
    BAD_CASTLING,
    BAD_CLOCK,
    BAD_EN_PASSANT,
    BAD_FIELDS,
    BAD_PIECE,
    BAD_RANK,
    BAD_RANK_COUNT,
    BAD_TURN,
    CAUSES,
    NO_FEN,
    OK,
    board_fault,
)
from chesseval.board.planes import set_planes
from chesseval.board.positions import CASTLING_ROOK, KING, NO_SQUARE, ROOK, Positions, code_at, details_word
from chesseval.errors import DataError
from chesseval.runtime.jit import Array, i64, inline, kernel
from chesseval.runtime.simd import item, lanes_equal, load

LETTERS = b"PNBRQKR?pnbrqkr?"  # by four-bit code
SPACE, SLASH, DASH, ZERO = b" /-0"


# The placement is first spelt out on a scratch board of 16 bytes a rank, a8 first: 8 squares, then the slash.
# That takes no branch that depends on the position, and leaves the checks to whole words.
_IS_PIECE, _IS_SLASH, _KNOWN = 0x10, 0x20, 0x40
_BYTE_ONES = 0x0101010101010101
_RANKS = 32  # the word at which the ranks are then laid side by side, a1 first
SCRATCH_BYTES = 8 * _RANKS + 64


def _symbol_table() -> Array:
    """Return each byte's code on the scratch board and its step of the cursor. A byte with zeros ends the placement."""
    table = np.zeros((256, 2), np.uint8)
    for code in (*range(6), *range(8, 14)):
        table[LETTERS[code]] = code | _IS_PIECE, 1
    for empty in range(1, 10):
        table[ZERO + empty] = 0, empty
    table[SLASH] = _IS_SLASH, 8
    table[table[:, 1] > 0, 0] |= _KNOWN
    return table.T.copy()


_CODES, _STEPS = _symbol_table()
_SKIPPED_RANKS = np.isin(np.arange(256), list(b"36"))


@inline
def _skip_spaces(text: Array, at: int, end: int) -> int:
    while at < end and item(text, at) <= SPACE:
        at += 1
    return at


@inline
def _plane(squares: Any, bit: int) -> int:
    return lanes_equal(squares & bit, bit)


@inline
def _read_placement(text: Array, at: int, end: int, board: Array, scratch: Array, words: Array) -> tuple[int, int]:
    """Fill words 0 to 2 of `board`, and return the next offset and a fault. `words` is `scratch` seen as int64."""
    for i in range(16):
        words[i] = 0
    cursor, stop = 0, at
    if at + 64 <= len(text):  # This reads most of the placement without a test for each symbol.
        stop = min(at + lowest(lanes_equal(load(text, at, 64), SPACE)), end)
    all_known = _KNOWN
    for ahead in range(at, stop):
        symbol = item(text, ahead)
        scratch[cursor & 255] = code = _CODES[symbol]
        cursor += _STEPS[symbol]
        all_known &= code
    if not all_known:
        for i in range(16):
            words[i] = 0
        cursor, stop = 0, at
    at = stop
    while at < end and _STEPS[item(text, at)]:
        scratch[cursor & 255] = _CODES[item(text, at)]
        cursor += _STEPS[item(text, at)]
        at += 1
    if at < end and item(text, at) > SPACE:
        return at, BAD_PIECE
    misplaced = 0
    for rank in range(8):
        words[_RANKS + 7 - rank] = words[2 * rank]
        misplaced |= words[2 * rank] & _IS_SLASH * _BYTE_ONES
        misplaced |= words[2 * rank + 1] ^ (_IS_SLASH | _KNOWN if 16 * rank + 8 < cursor else 0)
    if misplaced or cursor & 15 != 8:
        return at, BAD_RANK
    if cursor != 120:
        return at, BAD_RANK_COUNT
    squares = load(scratch, 8 * _RANKS, 64)
    planes = _plane(squares, i64(1)), _plane(squares, i64(2)), _plane(squares, i64(4)), _plane(squares, i64(8))
    set_planes(board, _plane(squares, i64(_IS_PIECE)), planes)
    return at, board_fault(board[0], board[1], board[2])


@inline
def _grant_castling(board: Array, letter: int) -> bool:
    """Mark the rook that a castling letter names. A right without its king and rook at home is ignored."""
    colour = 1 if letter >= ord("a") else 0
    letter |= 32
    if not (letter == ord("k") or letter == ord("q") or ord("a") <= letter <= ord("h")):
        return False
    home = board[0] & (0xFF << 56 * colour)
    index = popcount(board[0]) - popcount(home) if colour else 0
    king = chosen = -1
    while home:
        code = code_at(board[1], board[2], index) - 8 * colour
        if code == KING:
            king = index
        elif ((code == ROOK) | (code == CASTLING_ROOK)) and (
            (letter == ord("k") and king >= 0)
            or (letter == ord("q") and king < 0 and chosen < 0)
            or letter - ord("a") == lowest(home) & 7
        ):
            chosen = index
        home = without_lowest(home)
        index += 1
    if king >= 0 and chosen >= 0:
        word, shift = 1 + (chosen >> 4), 4 * (chosen & 15)
        board[word] = board[word] & ~(7 << shift) | CASTLING_ROOK << shift
    return True


@inline
def _read_counter(text: Array, at: int, end: int) -> tuple[int, int]:
    """Return the number at `at` (0 at the end of the text, -1 if it is no number), and where the next field starts."""
    value = 0
    while at < end and item(text, at) > SPACE:
        if not ZERO <= item(text, at) <= ZERO + 9:
            return -1, at
        value = min(10 * value + item(text, at) - ZERO, 1 << 20)
        at += 1
    return value, _skip_spaces(text, at, end)


@inline
def read_fen(text: Array, at: int, end: int, board: Array, scratch: Array, words: Array) -> int:
    at = _skip_spaces(text, at, end)
    if at == end:
        return NO_FEN
    at, problem = _read_placement(text, at, end, board, scratch, words)
    if problem:
        return problem
    at = _skip_spaces(text, at, end)
    if at + 1 >= end:
        return BAD_FIELDS
    if (item(text, at) != ord("w") and item(text, at) != ord("b")) or item(text, at + 1) > SPACE:
        return BAD_TURN
    turn = 1 if item(text, at) == ord("b") else 0

    at = _skip_spaces(text, at + 1, end)
    if at + 1 < end and item(text, at) == DASH and item(text, at + 1) <= SPACE:
        at += 1
    elif at + 1 < end:
        while at < end and item(text, at) > SPACE:
            if not _grant_castling(board, item(text, at)):
                return BAD_CASTLING
            at += 1
    else:
        return BAD_FIELDS

    at = _skip_spaces(text, at, end)
    if at == end:
        return BAD_FIELDS
    en_passant = NO_SQUARE
    if item(text, at) != DASH:
        if at + 1 == end or not ord("a") <= item(text, at) <= ord("h") or not _SKIPPED_RANKS[item(text, at + 1)]:
            return BAD_EN_PASSANT
        en_passant = item(text, at) - ord("a") + 8 * (item(text, at + 1) - ord("1"))
        at += 1
    if at + 1 < end and item(text, at + 1) > SPACE:
        return BAD_EN_PASSANT

    halfmove, at = _read_counter(text, _skip_spaces(text, at + 1, end), end)
    fullmove, at = _read_counter(text, at, end)
    if halfmove < 0 or fullmove < 0:
        return BAD_CLOCK
    board[3] = details_word(turn, en_passant, halfmove, fullmove)
    return BAD_FIELDS if at < end else OK


@kernel
def _read_fens(
    text: Array, starts: Array, ends: Array, boards: Array, faults: Array, scratch: Array, words: Array
) -> None:
    for row in range(len(starts)):
        faults[row] = read_fen(text, starts[row], min(ends[row], len(text)), boards[row], scratch, words)


def parse_fen_spans(text: bytes, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Return boards, and a fault number for each, from the FENs between these offsets. A faulty board is empty."""
    boards, faults = np.zeros((len(starts), 4), np.int64), np.empty(len(starts), np.uint8)
    scratch = np.empty(SCRATCH_BYTES, np.uint8)
    _read_fens(np.frombuffer(text, np.uint8), starts, ends, boards, faults, scratch, scratch.view(np.int64))
    boards[np.flatnonzero(faults)] = 0
    return boards, faults


def parse_fens(text: bytes, lengths: Array) -> tuple[Array, Array]:
    """Return boards, and a fault number for each, from FENs of the given lengths laid end to end."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return parse_fen_spans(text, ends - lengths.astype(np.int64), ends)


def from_fens(fens: Sequence[str]) -> Positions:
    """Return the positions, without labels. A malformed FEN raises `DataError`."""
    encoded = [fen.encode(errors="replace") for fen in fens]
    boards, faults = parse_fens(b"".join(encoded), np.array([len(fen) for fen in encoded]))
    if faults.any():
        row = np.flatnonzero(faults)[0]
        raise DataError(f"{CAUSES[faults[row]]}: {fens[row][:120]!r}")
    return Positions.of(boards)


def fen_to_vec(fen: str) -> Array:
    """Return 768 zeros and ones, float32: index 64 * piece + square, pieces PNBRQKpnbrqk, a1 = 0.

    With Black to move the zeros are -0.0, which equals 0 in all arithmetic and tells a net whose move it is.
    """
    return from_fens([fen]).dense()[0]
