"""Games of random legal moves, and counting move trees."""

import chess
import numpy as np

from chesseval.board.bits import mix, shr
from chesseval.board.fen import from_fens
from chesseval.board.keys import name_games
from chesseval.board.movegen import MAX_MOVES
from chesseval.board.moves import play
from chesseval.board.positions import Positions
from chesseval.board.rules import legal_moves
from chesseval.board.state import copy_state, new_states, pack, unpack
from chesseval.runtime.jit import Array, kernel, routine

GAME_PLIES = 160


@kernel
def _play_randomly(start: Array, seed: int, states: Array, moves: Array, boards: Array, starts: Array) -> None:
    ply = GAME_PLIES
    for row in range(len(boards)):
        count = legal_moves(states, moves) if ply < GAME_PLIES else 0
        if count == 0:
            unpack(start, states[0])
            ply, count, starts[row] = 0, legal_moves(states, moves), True
        move = moves[shr(mix(mix(seed + 1) ^ row), 1) % count]
        pack(states[0], move, boards[row])
        play(states[0], move)
        ply += 1


def random_games(rows: int, seed: int, fen: str = chess.STARTING_FEN) -> Positions:
    """Each position with its move, a wandering score, and a draw."""
    positions, starts = Positions.blank(rows), np.zeros(rows, bool)
    _play_randomly(
        from_fens([fen]).boards[0], seed, new_states(2), np.zeros(MAX_MOVES, np.int64), positions.boards, starts
    )
    name_games(positions, starts)
    positions.cp[:] = np.random.default_rng(seed).integers(-40, 41, rows).cumsum() % 1000 - 500
    positions.result[:] = 0.5
    return positions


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
    """The number of sequences of `depth` legal moves."""
    moves = np.zeros((depth, MAX_MOVES), np.int64)
    return _perft(from_fens([fen]).boards[0], new_states(depth + 1), moves, depth) if depth else 1
