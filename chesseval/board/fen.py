"""FEN text to packed boards."""

from collections.abc import Sequence

import numpy as np

from chesseval.board.bits import lowest, popcount, shr, times, without_lowest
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
from chesseval.board.positions import (
    CASTLING_ROOK,
    KING,
    NO_SQUARE,
    ROOK,
    Positions,
    code_at,
    details_word,
)
from chesseval.errors import DataError
from chesseval.runtime.jit import Array, i64, inline, kernel

LETTERS = b"PNBRQKR?pnbrqkr?"  # by four-bit code
SPACE, SLASH, DASH, ZERO = b" /-0"


# The placement is first spelt out on a scratch board of 16 bytes a rank, a8 first: 8 squares, then the slash.
# That takes no branch that depends on the position, and leaves the checks to whole words.
_IS_PIECE, _IS_SLASH = 0x10, 0x20
_BYTE_ONES = 0x0101010101010101
_GATHER_BYTES = 0x0102040810204080
SCRATCH_BYTES = 256


def _symbol_table() -> Array:
    """For each byte of text: what goes on the scratch board, and how far to move on. Zeros end the placement."""
    table = np.zeros((256, 2), np.uint8)
    for code in (*range(6), *range(8, 14)):
        table[LETTERS[code]] = code | _IS_PIECE, 1
    for empty in range(1, 10):
        table[ZERO + empty] = 0, empty
    table[SLASH] = _IS_SLASH, 8
    return table


_SYMBOLS = _symbol_table()
_SKIPPED_RANKS = np.isin(np.arange(256), list(b"36"))


@inline
def _skip_spaces(text: Array, at: int, end: int) -> int:
    while at < end and text[np.uint64(at)] <= SPACE:
        at += 1
    return at


@inline
def _with_rank(above: int, squares: int) -> int:
    """The ranks above, and below them the lowest bit of each byte."""
    return above << 8 | shr(times(squares & _BYTE_ONES, _GATHER_BYTES), 56)


@inline
def _read_placement(text: Array, at: int, end: int, board: Array, scratch: Array, words: Array) -> tuple[int, int]:
    """Fill words 0 to 2 of `board`. `words` is `scratch` seen as int64."""
    for i in range(16):
        words[i] = 0
    cursor = 0
    while at < end and _SYMBOLS[text[np.uint64(at)], 1]:
        symbol = text[np.uint64(at)]
        scratch[cursor & 255] = _SYMBOLS[symbol, 0]
        cursor += _SYMBOLS[symbol, 1]
        at += 1
    if at < end and text[at] > SPACE:
        return at, BAD_PIECE
    occupied = ones = twos = fours = black = misplaced = 0
    for rank in range(8):
        squares = words[2 * rank]
        occupied, black = _with_rank(occupied, squares >> 4), _with_rank(black, squares >> 3)
        ones, twos, fours = _with_rank(ones, squares), _with_rank(twos, squares >> 1), _with_rank(fours, squares >> 2)
        misplaced |= squares & _IS_SLASH * _BYTE_ONES
        misplaced |= words[2 * rank + 1] ^ (_IS_SLASH if 16 * rank + 8 < cursor else 0)
    if misplaced or cursor & 15 != 8:
        return at, BAD_RANK
    if cursor != 120:
        return at, BAD_RANK_COUNT
    set_planes(board, occupied, (ones, twos, fours, black))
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
    """The number at `at` (0 at the end of the text, -1 if it is none), and where the next field starts."""
    value = 0
    while at < end and text[at] > SPACE:
        if not ZERO <= text[at] <= ZERO + 9:
            return -1, at
        value = min(10 * value + text[at] - ZERO, 1 << 20)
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
    if (text[at] != ord("w") and text[at] != ord("b")) or text[at + 1] > SPACE:
        return BAD_TURN
    turn = 1 if text[at] == ord("b") else 0

    at = _skip_spaces(text, at + 1, end)
    if at + 1 < end and text[at] == DASH and text[at + 1] <= SPACE:
        at += 1
    elif at + 1 < end:
        while at < end and text[at] > SPACE:
            if not _grant_castling(board, i64(text[at])):
                return BAD_CASTLING
            at += 1
    else:
        return BAD_FIELDS

    at = _skip_spaces(text, at, end)
    if at == end:
        return BAD_FIELDS
    en_passant = NO_SQUARE
    if text[at] != DASH:
        if at + 1 == end or not ord("a") <= text[at] <= ord("h") or not _SKIPPED_RANKS[text[at + 1]]:
            return BAD_EN_PASSANT
        en_passant = text[at] - ord("a") + 8 * (text[at + 1] - ord("1"))
        at += 1
    if at + 1 < end and text[at + 1] > SPACE:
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
    """Boards, and a fault number for each, from the FENs between these offsets. A faulty board is empty."""
    boards, faults = np.zeros((len(starts), 4), np.int64), np.empty(len(starts), np.uint8)
    scratch = np.empty(SCRATCH_BYTES, np.uint8)
    _read_fens(np.frombuffer(text, np.uint8), starts, ends, boards, faults, scratch, scratch.view(np.int64))
    boards[np.flatnonzero(faults)] = 0
    return boards, faults


def parse_fens(text: bytes, lengths: Array) -> tuple[Array, Array]:
    """The same, for FENs of the given lengths laid end to end."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return parse_fen_spans(text, ends - lengths.astype(np.int64), ends)


def from_fens(fens: Sequence[str]) -> Positions:
    """Unlabelled positions. A malformed FEN raises `DataError`."""
    encoded = [fen.encode(errors="replace") for fen in fens]
    boards, faults = parse_fens(b"".join(encoded), np.array([len(fen) for fen in encoded]))
    for row in np.flatnonzero(faults)[:1]:
        raise DataError(f"{CAUSES[faults[row]]}: {fens[row][:120]!r}")
    return Positions.of(boards)


def fen_to_vec(fen: str) -> Array:
    """768 zeros and ones, float32: index 64 * piece + square, pieces PNBRQKpnbrqk, a1 = 0."""
    return from_fens([fen]).dense()[0]
