"""Hashes of positions and games. They decide what is held out, so they must never change."""

from functools import cache

import numpy as np

from chesseval.board.bits import lowest, mix, plus, popcount, times, without_lowest
from chesseval.board.positions import PIECE_OF_CODE, Positions, code_at, turn_of
from chesseval.runtime.jit import Array, inline, kernel

_GOLDEN = 0x1E3779B97F4A7C15


@inline
def position_key(board: Array) -> int:
    """Hash the pieces, side to move, castling rights and en passant square."""
    return mix(mix(mix(mix(board[0]) ^ board[1]) ^ board[2]) ^ board[3] & 0xFF)


@kernel
def _exact_keys(boards: Array, keys: Array) -> None:
    for row in range(len(boards)):
        keys[row] = position_key(boards[row])


@kernel
def _fill_piece_keys(table: Array) -> None:
    for turn in range(2):
        for code in range(16):
            for square in range(64):
                piece = (PIECE_OF_CODE[code] + 6 * turn) % 12
                table[turn, code, square] = mix(times(64 * piece + (square ^ 56 * turn) + 1, _GOLDEN))


@cache
def _piece_keys() -> Array:
    table = np.empty((2, 16, 64), np.int64)
    _fill_piece_keys(table)
    return table


@kernel
def _input_keys(boards: Array, games: Array, table: Array, keys: Array) -> None:
    for row in range(len(boards)):
        key = games[row]
        if key == 0:
            occupied = boards[row, 0]
            keys_by_code = table[turn_of(boards[row, 3])]
            for i in range(popcount(occupied)):
                key = plus(key, keys_by_code[code_at(boards[row, 1], boards[row, 2], i), lowest(occupied) & 63])
                occupied = without_lowest(occupied)
        keys[row] = mix(key)


def position_keys(positions: Positions) -> Array:
    keys = np.empty(len(positions), np.int64)
    _exact_keys(positions.boards, keys)
    return keys


def input_keys(positions: Positions, by_game: bool = False) -> Array:
    """Hash what a net sees: the pieces, from the side to move. With `by_game`, hash the game where that is known."""
    keys = np.empty(len(positions), np.int64)
    _input_keys(positions.boards, positions.game if by_game else np.zeros_like(keys), _piece_keys(), keys)
    return keys


def unit_interval(keys: Array) -> Array:
    """Turn keys into numbers spread evenly over [0, 1)."""
    return (keys & 0xFFFFFF).astype(np.float32) / np.float32(1 << 24)


@kernel
def _hash_games(boards: Array, starts: Array, games: Array) -> None:
    key, first = 0, -1
    for row in range(len(boards) + 1):
        if row == len(boards) or starts[row]:
            for member in range(first if first >= 0 else row, row):
                games[member] = key | 1 if row - first > 1 else 0
            key, first = 0, row
        if row < len(boards):
            key = plus(key, position_key(boards[row]))


def hash_games(positions: Positions, starts: Array) -> None:
    """Fill `game` with a hash of each game's positions. `starts` is True on a game's first row."""
    _hash_games(positions.boards, starts, positions.game)
