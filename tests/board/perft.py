"""Counting move trees with the package's move generator."""

import numpy as np

from chesseval.board.fen import from_fens
from chesseval.board.movegen import MAX_MOVES
from chesseval.board.moves import play
from chesseval.board.rules import legal_moves
from chesseval.board.state import copy_state, new_states, unpack
from chesseval.runtime.jit import Array, kernel, routine


@routine
def _count(states: Array, moves: Array, depth: int) -> int:
    count = legal_moves(states, moves[0])
    if depth == 1:
        return count
    leaves = 0
    for i in range(count):
        copy_state(states[0], states[1])
        play(states[1], moves[0, i])
        leaves += _count(states[1:], moves[1:], depth - 1)
    return leaves


@kernel
def _perft(board: Array, states: Array, moves: Array, depth: int) -> int:
    unpack(board, states[0])
    return _count(states, moves, depth)


def perft(fen: str, depth: int) -> int:
    """Return the number of sequences of `depth` legal moves."""
    moves = np.zeros((depth, MAX_MOVES), np.int64)
    return _perft(from_fens([fen]).boards[0], new_states(depth + 1), moves, depth) if depth else 1
