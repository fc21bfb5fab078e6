import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from chesseval.board.positions import Positions
from chesseval.play import equal_time, rating
from chesseval.play.elo import elo_with_interval, rating_against
from chesseval.play.hindsight import with_hindsight
from chesseval.play.reports import elo_in_words
from chesseval.play.tally import Tally
from chesseval.play.uci_player import UciPlayer
from tests.support import program, scripted_engine, stockfish

needs_scripts = pytest.mark.skipif(sys.platform == "win32", reason="the engine is a script")


def pairs_at(elo, count, rng):
    return np.bincount(rng.binomial(4, 1 / (1 + 10 ** (-elo / 400)), count), minlength=5).tolist()


def test_a_lopsided_score_gets_an_uneven_interval():
    elo, low, high = elo_with_interval([22, 3, 5, 0, 0])  # +5 =3 -52
    assert round(elo) == -366 and -560 < low < -480 and -260 < high < -200
    assert elo_in_words(elo, low, high) == f"Elo -366, between {low:+.0f} and {high:+.0f}"
    assert elo_in_words(*elo_with_interval([0, 0, 0, 0, 30])).endswith("or more")
    assert elo_in_words(*elo_with_interval([12, 110, 260, 135, 20])) == "Elo +13.3 +- 12.2"


@pytest.mark.parametrize(("truth", "count"), [(-350, 30), (250, 60)])
def test_uneven_intervals_hold_the_truth(truth, count):
    rng = np.random.default_rng(0)
    ends = [elo_with_interval(pairs_at(truth, count, rng))[1:] for _ in range(100)]
    assert np.mean([low <= truth <= high for low, high in ends]) >= 0.93


def test_a_rating_against_several_levels_holds_the_truth():
    rng = np.random.default_rng(0)
    found = [rating_against({level: pairs_at(2100 - level, 10, rng) for level in (1700, 2200)}) for _ in range(200)]
    assert np.mean([low <= 2100 <= high for _, low, high in found]) >= 0.93
    assert np.mean(found, axis=0)[0] == pytest.approx(2100, abs=15)


@pytest.mark.parametrize("truth", [1500, 2600])
def test_rate_goes_to_the_levels_near_the_player(cli, trained, monkeypatch, truth):
    rng = np.random.default_rng(0)

    def simulated(_player, rival, settings, _stopped):
        pairs = pairs_at(truth - int(rival.pool._options["UCI_Elo"]), settings.pairs, rng)
        return Tally(pairs, [0, settings.games, 0]).report(None)

    monkeypatch.setattr(rating, "play_match", simulated)
    report = cli("rate", trained, "--stockfish", stockfish(), "--games", 120, "--workers", 2, "--json").json
    assert report["games"] == 120 and abs(report["elo"] - truth) < report["elo_error"] < 80
    assert sum(level["games"] for level in report["levels"] if abs(level["elo"] - truth) <= 200) > 90


@pytest.mark.slow
def test_rate_plays_stockfish(cli, trained):
    out = cli("rate", trained, "--stockfish", stockfish(), "--games", 2, "--movetime", 0.005).out
    assert "against UCI_Elo 2000" in out and "on the scale of Stockfish" in out
    assert "--stockfish" in cli("rate", trained, "--stockfish", "absent", status=2).err


@needs_scripts
@pytest.mark.parametrize(("options", "limits"), [({}, "true"), ({"uci_limitstrength": "false"}, "false")])
def test_an_elo_turns_on_an_engines_limit(tmp_path, options, limits):
    engine = program(tmp_path / "engine", f'#!/bin/sh\ntee commands | "{stockfish()}"\n')
    UciPlayer(str(engine), {"UCI_Elo": "1500"} | options, 60).close()
    commands = Path("commands").read_text()
    assert commands.count("LimitStrength") == 1 and f"UCI_LimitStrength value {limits}" in commands


@pytest.mark.slow
def test_equal_time_gives_nodes_by_speed_and_a_stored_match_keeps_them(cli, trained, monkeypatch):
    speeds, searches = {str(trained): 100_000}, itertools.count()

    def seconds(player, _board, limit):
        number = next(searches)
        slowdown = (1, 3, 2)[number // 50 % 3] * (9 if number % 7 == 0 else 1)  # The machine drifts, and interrupts.
        return limit.nodes / speeds.get(player.name, 40_000) * slowdown

    monkeypatch.setattr(equal_time, "_seconds", seconds)
    command = "match", trained, stockfish(), "--games", 2
    out = cli(*command, "--equal-time", 0.005, "--state", "state.json", "--pgn", "a.pgn").out
    assert "--nodes-a 500 --nodes-b 200" in out and out.count("nodes a second, depth") == 2
    cli(*command, "--nodes-a", 500, "--nodes-b", 200, "--pgn", "b.pgn")
    assert Path("a.pgn").read_text() == Path("b.pgn").read_text()
    speeds.clear()
    sides = cli(*command[:-1], 4, "--equal-time", 0.005, "--state", "state.json", "--json").json["sides"]
    assert (sides["A"]["nodes"], sides["B"]["nodes"]) == (500, 200) and min(x["depth"] for x in sides.values()) >= 1
    assert sum(json.loads(Path("state.json").read_text())["tallies"][0]["games"]) == 4
    assert "no other limit" in cli(*command, "--equal-time", 1, "--nodes", 5, status=2).err
    assert "no soft limit" in cli(*command, "--soft-nodes", 5, status=2).err


@pytest.mark.slow
def test_a_tournament_at_equal_time_measures_nets_and_engines(cli, trained):
    players = trained, trained / "net.bin", stockfish()
    rows = cli("tournament", *players, "--games", 2, "--equal-time", 0.0002, "--json").json["players"]
    nodes = {row["name"]: row["nodes"] for row in rows}
    assert nodes[str(players[0])] == nodes[str(players[1])] and all(row["nodes_per_second"] for row in rows)


@needs_scripts
@pytest.mark.parametrize(("margin", "cause"), [(0, "lost on time"), (100, "moved illegally")])
def test_the_margin_is_how_far_a_clock_may_be_overdrawn(cli, trained, tmp_path, margin, cause):
    legal = "print('bestmove', 'e2e4' if 'wtime 10 ' in line else 'a1a1', flush=True)"
    engine = scripted_engine(tmp_path, f"time.sleep(0.1); {legal}")
    limits = "--nodes-b", 20, "--tc-a", 0.01, "--random-plies", 0, "--margin", margin
    assert cause in cli("match", engine, trained, "--games", 2, *limits, "--json").json["forfeits"][0]["cause"]


def test_hindsight_moves_a_score_towards_what_followed():
    game = Positions.of(np.zeros((4, 4), np.int64), np.array([0, 0, np.nan, 31_999]), np.ones(4))
    cp = with_hindsight(game, 0.5).cp
    assert cp[:2].tolist() == [round(400 * np.log(0.625 / 0.375)), round(400 * np.log(3))]
    assert np.isnan(cp[2]) and cp[3] == 31_999
