"""Packed boards to FEN text."""

import numpy as np

from chesseval.board.bits import lowest, popcount, shr, without_lowest
from chesseval.board.fen import DASH, LETTERS, SLASH, SPACE, ZERO
from chesseval.board.positions import CASTLING_ROOK, KING, NO_SQUARE, ROOK, Positions, code_at, turn_of
from chesseval.runtime.jit import Array, inline, kernel

_LETTERS = np.frombuffer(LETTERS, np.uint8).copy()
_LONGEST = 112


@inline
def _put(out: Array, at: int, byte: int) -> int:
    out[at] = byte
    return at + 1


@inline
def _put_number(out: Array, at: int, value: int) -> int:
    at = _put(out, at, SPACE)
    unit = 1
    while unit * 10 <= value:
        unit *= 10
    while unit:
        at = _put(out, at, ZERO + value // unit % 10)
        unit //= 10
    return at


@inline
def _put_placement(out: Array, at: int, board: Array) -> int:
    index = popcount(board[0])
    for rank in range(7, -1, -1):
        squares = shr(board[0], 8 * rank) & 0xFF
        index -= popcount(squares)
        file = 0
        for i in range(popcount(squares)):
            if lowest(squares) > file:
                at = _put(out, at, ZERO + lowest(squares) - file)
            at = _put(out, at, _LETTERS[code_at(board[1], board[2], index + i)])
            file = lowest(squares) + 1
            squares = without_lowest(squares)
        if file < 8:
            at = _put(out, at, ZERO + 8 - file)
        at = _put(out, at, SLASH if rank else SPACE)
    return at


@inline
def _put_castling(out: Array, at: int, board: Array, colour: int) -> int:
    """Write one side's castling rights: K or Q for an outermost rook, and otherwise the rook's file."""
    home = shr(board[0], 56 * colour) & 0xFF
    first = popcount(board[0]) - popcount(home) if colour else 0
    king = rooks = rights = 0
    for i in range(popcount(home)):
        code = code_at(board[1], board[2], first + i) - 8 * colour
        bit = home & -home
        king |= bit if code == KING else 0
        rooks |= bit if code in (ROOK, CASTLING_ROOK) else 0
        rights |= bit if code == CASTLING_ROOK else 0
        home ^= bit
    for file in range(7, -1, -1):
        bit = 1 << file
        if king and rights & bit:
            beyond = rooks & (-2 * bit if bit > king else bit - 1)
            wing = ord("K") if bit > king else ord("Q")
            letter = ord("A") + file if beyond else wing
            at = _put(out, at, letter + 32 * colour)
    return at


@kernel
def _write_fens(boards: Array, out: Array) -> int:
    at = 0
    for board in boards:
        details = board[3]
        at = _put_placement(out, at, board)
        at = _put(out, at, ord("b") if turn_of(details) else ord("w"))
        start = at = _put(out, at, SPACE)
        for colour in range(2):
            at = _put_castling(out, at, board, colour)
        if at == start:
            at = _put(out, at, DASH)
        at = _put(out, at, SPACE)
        if details & 127 >= NO_SQUARE:
            at = _put(out, at, DASH)
        else:
            at = _put(out, at, ord("a") + (details & 7))
            at = _put(out, at, ord("1") + (details >> 3 & 7))
        at = _put_number(out, at, details >> 8 & 0xFF)
        at = _put_number(out, at, max(details >> 16 & 0xFFFF, 1))
        at = _put(out, at, ord("\n"))
    return at


def fen_lines(positions: Positions) -> bytes:
    """Return a six-field FEN and a newline for each row."""
    out = np.empty(len(positions) * _LONGEST, np.uint8)
    return out[: _write_fens(np.ascontiguousarray(positions.boards), out)].tobytes()


def to_fens(positions: Positions) -> list[str]:
    return fen_lines(positions).decode().splitlines()
