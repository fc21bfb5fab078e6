"""Rows that follow from one another by their moves, as formats that store games need them."""

import numpy as np

from chesseval.board.movegen import MAX_MOVES
from chesseval.board.moves import is_legal, is_tactical, settle_en_passant
from chesseval.board.positions import Positions, move_of
from chesseval.board.rules import legal_moves
from chesseval.board.state import FULLMOVE, STATE_SIZE, new_states, pack, unpack
from chesseval.runtime.jit import Array, kernel

LONGEST_CHAIN = 10_000


@kernel
def _settle(boards: Array, states: Array, moves: Array, fill: bool, filled: Array) -> None:
    for row in range(len(boards)):
        unpack(boards[row], states[0])
        settle_en_passant(states[0])
        move = move_of(boards[row, 3])
        if not is_legal(states[0], move, states[1]):
            move = 0
            if fill:
                for i in range(legal_moves(states, moves)):
                    if not move or is_tactical(states[0], move):
                        move = moves[i]
                        filled[row] = True
        marker = boards[row, 3] & 0xFF << 48
        pack(states[0], move, boards[row])
        boards[row, 3] |= marker


def settle_moves(positions: Positions, fill: bool) -> int:
    """Forget each move and en passant square that is not legal.

    With `fill`, rows without a move get a legal one, quiet if possible. Returns how many did.
    """
    filled = np.zeros(len(positions), bool)
    _settle(positions.boards, new_states(2), np.empty(MAX_MOVES, np.int64), fill, filled)
    return int(filled.sum())


@kernel
def _find_starts(boards: Array, results: Array, states: Array, starts: Array) -> None:
    length = 0
    for row in range(len(boards)):
        unpack(boards[row], states[0])
        move = move_of(boards[row, 3])
        follows = 0 < length < LONGEST_CHAIN and move != 0 and results[row] == results[row - 1]
        for i in range(STATE_SIZE):
            follows &= states[0, i] == states[1, i] or (i == FULLMOVE and not states[0, i])
        starts[row] = not follows
        length = (length + 1 if follows else 1) * is_legal(states[0], move, states[1])


def chain_starts(positions: Positions) -> Array:
    """Mark the rows that the previous row's move does not lead to. A row without a move is a chain of its own."""
    starts = np.empty(len(positions), bool)
    _find_starts(positions.boards, positions.result, new_states(2), starts)
    return starts
