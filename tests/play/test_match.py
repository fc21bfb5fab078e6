import sys
from pathlib import Path

import chess.pgn
import pytest

from chesseval.play.elo import Sprt, elo_with_error
from tests.support import ROOT, program, random_net, read, scripted_engine, stockfish, without_speeds, write

pytestmark = pytest.mark.slow

FASTCHESS = [  # pairs by half-points, Elo, its error, and the LLR of 0 against 5 in normalized and in logistic Elo
    ([12, 110, 260, 135, 20], 13.27, 12.22, 0.89, 1.38),
    ([3, 9, 21, 4, 0], -52.03, 44.12, -0.30, -0.54),
    ([365, 16618, 36029, 16974, 390], 1.00, 0.93, -3.12, -33.56),
    ([40, 70, 150, 90, 150], 85.04, 20.53, 3.54, 3.73),
]


@pytest.mark.parametrize(("pairs", "elo", "error", "normalized", "logistic"), FASTCHESS)
def test_statistics_equal_those_of_fastchess(pairs, elo, error, normalized, logistic):
    assert elo_with_error(pairs) == pytest.approx((elo, error), abs=0.006)
    assert Sprt(0, 5).llr(pairs) == pytest.approx(normalized, abs=0.006)
    assert Sprt(0, 5, model="logistic").llr(pairs) == pytest.approx(logistic, abs=0.006)


def test_a_clean_sweep_is_no_certainty():
    assert elo_with_error([0, 0, 0, 0, 5])[1] == pytest.approx(elo_with_error([5, 0, 0, 0, 0])[1])
    assert elo_with_error([0, 0, 0, 0, 5])[1] > 200


def test_a_net_scores_half_against_itself(cli, trained):
    report = cli(
        "match", trained, trained / "net.bin", "--games", 8, "--nodes", 200, "--pgn", "games.pgn", "--json"
    ).json
    assert (report["pairs"], report["elo"], report["wins"]) == ([0, 0, 4, 0, 0], 0, report["losses"])
    with Path("games.pgn").open() as file:
        games = list(iter(lambda: chess.pgn.read_game(file), None))
    assert (
        len(games) == 8 and len({game.headers["FEN"] for game in games}) == 4 and not any(game.errors for game in games)
    )
    assert len(read("games.pgn")) == sum(len(list(game.mainline_moves())) for game in games)


def test_a_trained_net_beats_a_random_one_with_any_number_of_workers(cli, trained, tmp_path):
    random_net("simple").save(tmp_path / "random.pt")
    arguments = "match", trained, "random.pt", "--games", 200, "--nodes", 300, "--sprt", 0, 150, "--json"
    one, three = (cli(*arguments, "--workers", workers).json for workers in (1, 3))
    assert without_speeds(one) == without_speeds(three)
    assert one["sprt"]["accepted"] == "H1" and one["games"] < 200 and one["elo"] > 100


@pytest.mark.skipif(sys.platform == "win32", reason="the engines are scripts")
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sys.exit('no net')", "crashed with status 1: no net"),
        ("time.sleep(60)", "stalled"),
        ("print('bestmove a1h7', flush=True)", "illegally"),
        ("print('bestmove 0000', flush=True)", "illegally"),
    ],
)
def test_a_faulty_engine_loses_each_game_and_is_reported(cli, trained, tmp_path, fault, cause):
    engine = scripted_engine(tmp_path, fault)
    report = cli("match", trained, engine, "--games", 2, "--nodes", 50, "--timeout", 3, "--json").json
    assert (
        report["wins"] == 2
        and [(own["player"], cause in own["cause"]) for own in report["forfeits"]] == [("B", True)] * 2
    )


@pytest.mark.skipif(sys.platform == "win32", reason="the engine is a script")
def test_our_uci_engine_plays_stockfish_from_a_chess960_book(cli, trained, tmp_path):
    engine = program(
        tmp_path / "engine", f'#!/bin/sh\ncd "{ROOT}" && exec "{sys.executable}" -m chesseval uci "{trained}"\n'
    )
    book = write(tmp_path / "book.epd", chess.Board.from_chess960_pos(3).epd() + "\n")
    options = "--book", book, "--option-b", "Hash=2", "--workers", 1, "--timeout", 300
    report = cli("match", engine, stockfish(), "--games", 2, "--depth", 2, *options, "--json").json
    assert report["games"] == 2 and not report["forfeits"]


def test_text_cannot_break_out_of_an_option_or_a_tag(cli, trained, tmp_path):
    assert "line breaks" in cli("match", stockfish(), trained, "--option-a", "Hash=1\nquit", status=2).err
    random_net("simple").save(name := tmp_path / 'x"]\n[Injected "1.pt')
    cli("match", name, trained, "--games", 2, "--nodes", 20, "--pgn", "games.pgn")
    with Path("games.pgn").open() as file:
        assert "Injected" not in chess.pgn.read_game(file).headers


def test_checkpoints_are_ranked(cli, trained):
    ranked = cli("rank", trained, "--games", 4, "--nodes", 100, "--json").json
    assert {report["step"] for report in ranked} == {200, 400}
    assert next((report["elo"], report["games"]) for report in ranked if "last.pt" in report["checkpoints"]) == (0, 0)
