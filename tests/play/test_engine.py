import random
from dataclasses import replace

import chess
import numpy as np
import pytest

from chesseval import load
from chesseval.board.exchanges import WORTH, wins_at_least
from chesseval.board.fen import from_fens
from chesseval.board.notation import from_chess
from chesseval.board.state import new_states, unpack
from chesseval.inference.quantised import Quantised
from chesseval.model.architecture import Architecture
from chesseval.netfile.evaluator import Evaluator
from chesseval.play.engine.clock import Budget, SearchTimer, time_budget
from chesseval.play.engine.driver import in_centipawns
from chesseval.play.engine.options import EngineOptions
from chesseval.play.engine.searcher import Searcher, Task
from chesseval.play.engine.tree import enter, enter_null_move, own_score
from chesseval.runtime.jit import kernel
from tests.support import MODELS, OwnHalf, game_rows, random_net

OWN_BLOCK = {"_target_": "tests.descriptions.Files"}
NETS = {name: lambda name=name: random_net(name) for name in MODELS} | {
    "custom": lambda: random_net("simple", OwnHalf()),
    "wide": lambda: random_net("buckets", hidden=160, inputs=["threats", "pawn_pairs"]),
    "mixed blocks": lambda: random_net("buckets", inputs=[OWN_BLOCK, {"name": "threats", "mutual": True}]),
    "blocks and psqt": lambda: random_net("stockfish15", family="bullet", inputs=["pawn_pairs", OWN_BLOCK]),
    "one view with blocks": lambda: random_net("single", inputs=["threats", "pawn_pairs"]),
}


def scores_along(net, rows):
    """The engine's static scores for White, as it plays through these rows' games."""
    searcher, found = Searcher(net.integer_net), []
    for row in rows:
        if row.board.ply() == 0:
            board = row.board.copy()
        searcher.set_position(board)
        found.append(searcher.static_score * net.integer_net.cp_per_unit * (1 if board.turn else -1))
        board.push(row.move)
    return found


@pytest.mark.parametrize("name", NETS)
def test_the_roots_scores_equal_the_full_integer_pass(name):
    net = Evaluator(NETS[name]())
    rows = game_rows()[:500] + game_rows(12, True)[:800]
    assert scores_along(net, rows) == net.evaluate([row.fen for row in rows], quantised=True)


@kernel
def step_and_score(tree, ply, move, is_scored):
    if move:
        enter(tree, ply, move)
    else:
        enter_null_move(tree, ply)
    return own_score(tree, ply + 1) if is_scored else 0


@pytest.mark.parametrize("name", NETS)
def test_lazy_updates_in_a_tree_equal_the_full_integer_pass(name):
    net, rng, found, fens = Evaluator(NETS[name]()), random.Random(0), [], []
    searcher = Searcher(net.integer_net)
    for row in game_rows(12, True)[::150]:
        searcher.set_position(board := row.board.copy(stack=False))
        for _ in range(150):
            for _ in range(min(rng.choice([0, 0, 0, 1, 3]) + board.is_game_over(), len(board.move_stack))):
                board.pop()
            moves = list(board.legal_moves) + [chess.Move.null()] * (not board.is_check())
            rare = [move for move in moves if board.is_capture(move) or move.from_square == board.king(board.turn)]
            move, is_scored = rng.choice(rare if rare and rng.random() < 0.5 else moves), rng.random() < 0.5
            score = step_and_score(
                searcher.tree, len(board.move_stack), from_chess(board, move) if move else 0, is_scored
            )
            board.push(move)
            if is_scored:
                found.append(score * net.integer_net.cp_per_unit * (1 if board.turn else -1))
                fens.append(board.fen())
    assert found == net.evaluate(fens, quantised=True)


def test_a_search_with_threats_backs_up_the_scores_of_the_full_pass():
    net, board = Evaluator(random_net("threats")), chess.Board("3k4/1p3p2/2n5/8/8/5N2/1P4P1/4K2R w - - 0 1")
    searcher = Searcher(net.integer_net)
    (line,) = searcher.search(board, Task(depth=1)).lines
    board.push_uci(line.moves[0])
    own = net.evaluate(board, quantised=True)[0] / net.integer_net.cp_per_unit
    assert not any(board.generate_legal_captures()) and line.value == round(own * searcher.tree["scale"])
    assert line.cp == in_centipawns(searcher.tree, line.value) == pytest.approx(own, abs=1 / searcher.tree["scale"])


def exchange_by_python_chess(board, move):
    """Play out the captures on the move's square, cheapest piece first and with pins ignored. Either side may stop."""
    victim, board = board.piece_type_at(move.to_square), board.copy(stack=False)
    board.set_piece_at(move.to_square, board.remove_piece_at(move.from_square))
    board.turn = not board.turn
    takers = sorted(board.attackers(board.turn, move.to_square), key=board.piece_type_at)
    answer = exchange_by_python_chess(board, chess.Move(takers[0], move.to_square)) if takers else 0
    return (10**6 if victim == chess.KING else WORTH[victim - 1] if victim else 0) - max(answer, 0)


@kernel
def wins_exactly(board, state, move, gain):
    unpack(board, state)
    return wins_at_least(state, move, gain) and not wins_at_least(state, move, gain + 1)


def test_static_exchanges_equal_those_played_out_by_python_chess():
    gains = set()
    for row in game_rows()[::9]:
        board, packed = row.board, from_fens([row.fen]).boards[0]
        for move in board.legal_moves:
            if (code := from_chess(board, move)) >> 14 == 0:
                gains.add(gain := int(exchange_by_python_chess(board, move)))
                assert wins_exactly(packed, new_states(1)[0], code, gain), (row.fen, move)
    assert len(gains) > 12


@pytest.fixture
def searcher(trained):
    return Searcher(load(trained).integer_net)


@pytest.mark.parametrize("task", [Task(depth=5, full_width=True), Task(nodes=100_000)])
@pytest.mark.parametrize(
    ("fen", "cp"),
    [
        ("6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1", 31_999),
        ("6k1/5ppp/8/8/8/8/8/R3K3 w - - 99 1", 31_999),  # a mate beats the fifty-move rule
        ("kbK5/pp6/1P6/8/8/8/8/R7 w - - 0 1", 31_997),
        ("k7/8/1K6/8/8/8/8/7R b - - 0 1", -31_998),
        ("k7/8/8/8/8/8/8/KQ6 w - - 99 1", 0),
        ("k7/8/8/8/8/8/8/KB6 w - - 0 1", 0),
        ("k7/2Q5/1K6/8/8/8/8/8 b - - 0 1", 0),
    ],
)
def test_mates_and_draws(searcher, task, fen, cp):
    assert searcher.search(chess.Board(fen), task).lines[0].cp == cp


def test_a_search_for_a_mate_does_not_trust_what_a_pruned_one_has_stored(searcher):
    board, task = chess.Board("kbK5/pp6/1P6/8/8/8/8/R7 w - - 0 1"), Task(depth=3, full_width=True)
    fresh = searcher.search(board, task)
    searcher.new_game()
    searcher.search(board, Task(depth=3))
    assert searcher.search(board, task).lines == fresh.lines and fresh.lines[0].cp == 31_997


def test_the_loser_takes_a_third_repetition(searcher):
    board = chess.Board("6k1/8/8/8/8/8/Q7/RK6 b - - 0 1")
    for move in ["g8h8", "a2a3", "h8h7", "a3a4", "h7h8", "a4a3", "h8h7", "a3a4", "h7h8", "a4a3"]:
        board.push_uci(move)
    (line,) = searcher.search(board, Task(depth=3)).lines
    assert (line.cp, line.moves[0]) == (0, "h8h7")


HANGING_QUEEN = chess.Board("rnb1kbnr/pppp1ppp/8/4p3/4P2q/5N2/PPPP1PPP/RNBQKB1R w KQkq - 0 1")


def test_a_search_by_nodes_is_repeatable_and_takes_a_queen(searcher):
    first = searcher.search(HANGING_QUEEN, Task(nodes=20_000))
    searcher.new_game()
    assert searcher.search(HANGING_QUEEN, Task(nodes=20_000))._replace(seconds=0) == first._replace(seconds=0)
    assert first.lines[0].moves[0] == "f3h4" and 20_000 <= first.nodes < 20_100 and first.depth >= 8


def test_every_line_is_legal(searcher):
    for row in (game_rows() + game_rows(12, True))[::25]:
        board = row.board.copy()
        for move in searcher.search(board, Task(nodes=1500)).lines[0].moves:
            board.push_uci(move)
        assert board.move_stack


def test_a_soft_limit_lets_the_iteration_end(searcher):
    reports = []
    last = searcher.search(chess.Board(), Task(soft_nodes=3000), on_iteration=reports.append)
    assert reports[-2].nodes < 3000 <= reports[-1].nodes == last.nodes


def test_a_nets_scale_does_not_change_its_search(trained):
    net = load(trained).integer_net
    config = net.architecture.config
    values = []
    for factor in (0.5, 1, 3):
        scaled = Quantised(Architecture.of(replace(config, eval_scale=config.eval_scale * factor)), net.arrays)
        searcher = Searcher(scaled)
        lines = [searcher.search(row.board, Task(depth=1)).lines[0] for row in game_rows()[:200:10]]
        values.append([line.value for line in lines])
    assert np.ptp(values, axis=0).max() <= 4 + 0.01 * np.abs(values).max() and np.std(values) > 100


def test_several_lines_are_the_best_moves_in_order(searcher):
    board, task = HANGING_QUEEN, Task(depth=1)
    alone = {move.uci(): searcher.search(board, replace(task, moves=[move])).lines[0] for move in board.legal_moves}
    assert all(line.moves[0] == move for move, line in alone.items())
    searcher.configure(EngineOptions(lines=4))
    searcher.new_game()
    for nodes in (1, 700, 9000):
        lines = searcher.search(board, Task(nodes=nodes)).lines
        assert len({line.moves[0] for line in lines}) == 4 and lines[0].moves[0] == "f3h4"
        assert lines[0].cp > lines[1].cp + 200
    lines = searcher.search(board, Task(depth=6)).lines
    assert [line.cp for line in lines] == sorted((line.cp for line in lines), reverse=True)
    assert len(searcher.search(chess.Board("k7/8/1K6/8/8/8/8/7R b - - 0 1"), task).lines) == 1


def test_other_threads_fill_the_same_table(trained):
    searcher = Searcher(load(trained).integer_net, EngineOptions(threads=3))
    report = searcher.search(HANGING_QUEEN, Task(nodes=150_000))
    assert report.lines[0].moves[0] == "f3h4" and report.nodes > searcher.tree["nodes"]
    assert len({int(thread.tree["table"]["address"]) for thread in searcher._threads}) == 1


def test_a_timer_that_has_expired_still_leaves_a_scored_move(searcher):
    timer = SearchTimer(Budget(0, 0))
    timer.expire()
    report = searcher.search(HANGING_QUEEN, Task(), timer)
    assert (report.depth, report.lines[0].moves[0]) == (1, "f3h4")


@pytest.mark.parametrize("left", [-1, 0, 0.01, 0.3, 60])
def test_a_move_never_gets_more_than_half_the_clock(left):
    soft, hard = time_budget(left, 5, 1)
    assert 0 <= soft <= hard <= max(left, 0) / 2
    assert time_budget(left, 5, 1, overhead=left) == (0, 0) or left < 0
