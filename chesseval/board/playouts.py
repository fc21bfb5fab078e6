"""Games of random legal moves."""

import chess
import numpy as np

from chesseval.board.bits import mix, shr
from chesseval.board.fen import from_fens
from chesseval.board.keys import hash_games
from chesseval.board.movegen import MAX_MOVES, list_moves
from chesseval.board.moves import play
from chesseval.board.positions import Positions
from chesseval.board.rules import legal_moves
from chesseval.board.state import copy_state, in_check, new_states, pack, unpack
from chesseval.runtime.jit import Array, flag, i64, kernel

GAME_PLIES = 160
_TRIES = 8  # to find a random move that will do


@kernel
def _play_randomly(start: Array, seed: int, states: Array, moves: Array, boards: Array, starts: Array) -> None:
    ply = GAME_PLIES
    for row in range(len(boards)):
        count = legal_moves(states, moves) if ply < GAME_PLIES else 0
        if count == 0:
            unpack(start, states[0])
            ply, starts[row] = 0, True
            count = legal_moves(states, moves)
        move = moves[shr(mix(mix(seed + 1) ^ row), 1) % count]
        pack(states[0], move, boards[row])
        play(states[0], move)
        ply += 1


def random_games(rows: int, seed: int, fen: str = chess.STARTING_FEN) -> Positions:
    """Return the positions of random games, each with its move, a random-walk score, and a draw as its result."""
    positions, starts = Positions.blank(rows), np.zeros(rows, bool)
    start = from_fens([fen]).boards[0]
    _play_randomly(start, seed, new_states(2), np.zeros(MAX_MOVES, np.int64), positions.boards, starts)
    hash_games(positions, starts)
    positions.cp[:] = np.random.default_rng(seed).integers(-40, 41, rows).cumsum() % 1000 - 500
    positions.result[:] = 0.5
    return positions


@kernel
def _play_random_moves(boards: Array, plies: Array, seed: int, states: Array, moves: Array) -> None:
    for row in range(len(boards)):
        wanted, plies[row] = plies[row], 0
        dice = mix(mix(seed) ^ row)
        if wanted:
            unpack(boards[row], states[0])
        for _ in range(wanted):
            count = list_moves(states[0], moves, flag(False))
            for _ in range(_TRIES if count else 0):
                copy_state(states[0], states[1])
                dice = mix(dice + 1)
                play(states[1], moves[shr(dice, 1) % count])
                if not (in_check(states[1], i64(0)) or in_check(states[1], i64(1))):
                    copy_state(states[1], states[0])
                    plies[row] += 1
                    break
        if plies[row]:
            pack(states[0], i64(0), boards[row])


def play_random_moves(positions: Positions, most: int, rng: np.random.Generator) -> None:
    """Play 0 to `most` random moves that give no check in each row, in place. A row that moved loses its labels."""
    plies = rng.integers(most + 1, size=len(positions))
    _play_random_moves(
        positions.boards, plies, int(rng.integers(1 << 62)), new_states(2), np.zeros(MAX_MOVES, np.int64)
    )
    positions.cp[plies > 0] = positions.result[plies > 0] = np.nan
