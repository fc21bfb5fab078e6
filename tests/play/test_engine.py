import io

import chess
import pytest

from chesseval import load
from chesseval.netfile.evaluator import Evaluator
from chesseval.play.engine.searcher import Searcher, time_budget
from chesseval.play.uci import Session
from tests.support import MODELS, OwnHalf, game_rows, random_net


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


@pytest.mark.parametrize("name", [*MODELS, "custom"])
def test_incremental_scores_equal_the_full_integer_pass(name):
    net = Evaluator(random_net("simple", OwnHalf()) if name == "custom" else random_net(name))
    rows = game_rows()[:500] + game_rows(12, True)[:800]
    assert scores_along(net, rows) == net.evaluate([row.fen for row in rows], quantised=True)


def test_a_search_with_threats_backs_up_the_scores_of_the_full_pass():
    net, board = Evaluator(random_net("threats")), chess.Board("3k4/1p3p2/2n5/8/8/5N2/1P4P1/4K2R w - - 0 1")
    report = Searcher(net.integer_net).search(board, depth=1)
    board.push_uci(report.line[0])
    assert not any(board.generate_legal_captures()) and [report.cp] == net.evaluate(board, quantised=True)


@pytest.fixture
def searcher(trained):
    return Searcher(load(trained).integer_net)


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
def test_mates_and_draws(searcher, fen, cp):
    assert searcher.search(chess.Board(fen), depth=5).cp == cp


def test_the_loser_takes_a_third_repetition(searcher):
    board = chess.Board("6k1/8/8/8/8/8/Q7/RK6 b - - 0 1")
    for move in ["g8h8", "a2a3", "h8h7", "a3a4", "h7h8", "a4a3", "h8h7", "a3a4", "h7h8", "a4a3"]:
        board.push_uci(move)
    report = searcher.search(board, depth=3)
    assert (report.cp, report.line[0]) == (0, "h8h7")


def test_a_search_by_nodes_is_repeatable_and_takes_a_queen(searcher):
    board = chess.Board("rnb1kbnr/pppp1ppp/8/4p3/4P2q/5N2/PPPP1PPP/RNBQKB1R w KQkq - 0 1")
    first = searcher.search(board, nodes=20_000)
    searcher.new_game()
    assert searcher.search(board, nodes=20_000)._replace(seconds=0) == first._replace(seconds=0)
    assert first.line[0] == "f3h4" and 20_000 <= first.nodes < 20_100
    assert board.variation_san(map(chess.Move.from_uci, first.line))


@pytest.mark.parametrize("left", [-1, 0, 0.01, 0.3, 60])
def test_a_move_never_gets_more_than_half_the_clock(left):
    soft, hard = time_budget(left, 5, 1)
    assert 0 <= soft <= hard <= max(left, 0) / 2


def talk(net, *lines):
    Session(str(net), output := io.StringIO()).run(lines)
    return output.getvalue()


def test_uci_limits_mates_and_options(trained):
    assert talk(trained, "uci").endswith("uciok\n")
    assert "score mate 2" in talk(trained, "position fen kbK5/pp6/1P6/8/8/8/8/R7 w - - 0 1", "go depth 6")
    for go in ("go nodes 500", "go movetime 20", "go wtime 300 btime 300 winc 1 binc 1", "go infinite"):
        out = talk(
            trained,
            "setoption name Hash value 2",
            "position startpos moves e2e4",
            "position startpos moves e2e4 e7e5",
            go,
            "isready",
            "stop",
        )
        assert out.count("bestmove") == 1 and "readyok" in out and "error" not in out
        assert chess.Board("rnbqkbnr/pppp1ppp/8/4p3/4P3/8/PPPP1PPP/RNBQKBNR w KQkq -").parse_uci(
            out.split("bestmove ")[1].split()[0]
        )
    only_castling_mates = "position fen 4rkr1/4p1p1/8/8/8/8/8/4K2R w K - 0 1 moves"
    assert "error" not in talk(trained, only_castling_mates + " e1g1", "go depth 1")
    assert "error" not in talk(
        trained, "setoption name UCI_Chess960 value true", only_castling_mates + " e1h1", "go depth 1"
    )


def test_uci_loads_another_net_and_survives_bad_commands(trained, tmp_path):
    random_net("simple").save(tmp_path / "a net.pt")
    out = talk(
        trained,
        "setoption name EvalFile value absent.bin",
        f"setoption name EvalFile value {tmp_path / 'a net.pt'}",
        "eval",
    )
    assert "error: absent.bin" in out
    assert f"static score {load(tmp_path / 'a net.pt').evaluate(chess.Board(), quantised=True)[0]:.0f} " in out
    out = talk(trained, "nonsense", "position startpos moves e2e5", "go depth 1", "position startpos", "go depth 1")
    assert out.count("bestmove") == 2 and out.count("bestmove 0000") == 1


def test_a_fault_of_a_users_block_in_a_search_is_reported(cli, tmp_path):
    random_net("simple", inputs=[{"_target_": "tests.classes.FailsWithoutQueens"}]).save(tmp_path / "a.pt")
    Session("a.pt", output := io.StringIO(), trust_code=True).run(
        ["position fen 4k3/8/8/8/8/8/1P6/2K5 w - - 0 1", "go depth 2"]
    )
    assert "gave the row 7" in output.getvalue() and output.getvalue().endswith("bestmove 0000\n")
    games = "--games", 20, "--nodes", 500, "--no-adjudication", "--trust-code"
    assert "gave the row 7" in cli("match", "a.pt", "a.pt", *games, status=2).err
