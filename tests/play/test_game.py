import random

import chess
import numpy as np
import pytest

from chesseval import load
from chesseval.board.fen_writer import to_fens
from chesseval.netfile.evaluator import Evaluator
from chesseval.play.game import Side, play_game
from chesseval.play.net_player import NetPlayer
from chesseval.play.openings import Openings
from chesseval.play.player import Choice, Limit
from chesseval.play.referee import Adjudication
from tests.support import random_net

NEVER = Adjudication(win_cp=0, draw_cp=0)


class Wanderer:
    """Plays at random, often back to where it came from, and reports the scores for White that it was given."""

    name, searcher = "wanderer", None

    def __init__(self, seed, returns=0.0, scores=lambda ply: None):
        self.rng, self.returns, self.scores, self.seen = random.Random(seed), returns, scores, []

    def new_game(self, limit):
        pass

    def choose(self, board, limit, clocks):
        self.seen.append(board.fen())
        moves = list(board.legal_moves)
        if len(board.move_stack) > 1 and self.rng.random() < self.returns:
            moves = [move for move in moves if move.to_square == board.move_stack[-2].from_square] or moves
        move, cp = self.rng.choice(moves), self.scores(len(board.move_stack))
        self.board, self.move = board.copy(), move
        return Choice(move, cp and cp * (1 if board.turn else -1))


def by_python_chess(board):
    endings = {
        "checkmate": board.is_checkmate(),
        "stalemate": board.is_stalemate(),
        "fifty moves": board.halfmove_clock >= 100,
        "insufficient material": board.is_insufficient_material(),
        "repetition": board.is_repetition(3),
    }
    return next((name for name, holds in endings.items() if holds), None)


def test_games_end_when_and_as_python_chess_says():
    starts = [
        "4k3/3p4/8/4P3/8/8/8/R3K1N1 b Q - 0 1",
        "7k/8/5K2/8/8/8/8/1Q6 w - - 40 60",
        "4kb2/8/8/8/8/8/8/2B1K2n w - - 0 1",
    ]
    endings = set()
    for seed in range(60):
        player, opening = Wanderer(seed, returns=0.4 * (seed % 2)), chess.Board(starts[seed % 3])
        game = play_game(*[Side(player, Limit(nodes=1))] * 2, opening, NEVER)
        assert to_fens(game.positions) == player.seen
        board = opening.copy()
        for move in [*player.board.move_stack, player.move]:
            assert not by_python_chess(board)
            board.push(move)
        assert game.ending == by_python_chess(board)
        assert game.result == (float(not board.turn) if board.is_checkmate() else 0.5)
        endings.add(game.ending)
    assert len(endings) == 5


@pytest.mark.parametrize(
    ("scores", "plies", "result"),
    [
        (lambda ply: 2000 if ply >= 3 else 1999, 11, 1),
        (lambda ply: None if ply == 5 else -2500, 14, 0),
        (lambda ply: 2500 * (-1) ** ply if ply < 15 else 10, 20, 0.5),
    ],
)
def test_adjudication_needs_both_sides_to_agree(scores, plies, result):
    player = Wanderer(1, scores=scores)
    game = play_game(
        *[Side(player, Limit(nodes=1))] * 2,
        chess.Board(),
        Adjudication(plies=5 if result == 0.5 else 8, draw_from_ply=18),
    )
    assert (game.ending, len(game.positions), game.result) == ("adjudication", plies, result)


@pytest.mark.parametrize("limit", [Limit(nodes=300), Limit(soft_nodes=200), Limit(depth=3)])
@pytest.mark.parametrize("alone", [False, True])
def test_a_compiled_game_is_the_one_that_is_played_move_by_move(trained, limit, alone):
    white = NetPlayer("white", load(trained).integer_net, {})
    black = white if alone else NetPlayer("black", Evaluator(random_net("buckets")).integer_net, {})
    opening = next(Openings(None, None, seed=2).starting_at(alone))
    other = limit if alone else Limit(nodes=200)
    compiled = play_game(Side(white, limit), Side(black, other), opening, Adjudication())
    hidden = type("Hidden", (), {"searcher": None, "new_game": white.new_game, "choose": white.choose})()
    stepped = play_game(Side(hidden, limit), Side(hidden if alone else black, other), opening, Adjudication())
    assert len(compiled.positions) > 20 and compiled[2:6] == stepped[2:6]
    for own, theirs in zip(compiled.positions.columns(), stepped.positions.columns(), strict=True):
        np.testing.assert_array_equal(own, theirs)
