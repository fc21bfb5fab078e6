import json
import re
import shutil
from itertools import islice
from pathlib import Path

import chess
import chess.pgn
import numpy as np
import pytest

from chesseval.play.elo import Sprt, elo_with_error, ratings
from chesseval.play.openings import Openings
from tests.support import random_net, stockfish, without_speeds

pytestmark = pytest.mark.slow


def pairs_at(elo, count, rng):
    return np.bincount(rng.binomial(4, 1 / (1 + 10 ** (-elo / 400)), count), minlength=5).tolist()


def test_ratings_find_the_truth_as_often_as_their_intervals_say():
    rng, truth, inside = np.random.default_rng(0), [-150, -20, 40, 130], []
    for _ in range(150):
        results = {(a, b): pairs_at(truth[a] - truth[b], 200, rng) for b in range(4) for a in range(b)}
        inside += [abs(elo - wanted) <= error for (elo, error), wanted in zip(ratings(4, results), truth, strict=True)]
    assert 0.92 < np.mean(inside) < 0.98
    pairs = [12, 110, 260, 135, 20]
    assert np.multiply(ratings(2, {(0, 1): pairs})[0], 2) == pytest.approx(elo_with_error(pairs), rel=0.01)


@pytest.mark.parametrize("pairs", np.eye(5, dtype=int).tolist())
def test_one_pair_is_no_certainty(pairs):
    assert elo_with_error(pairs)[1] > 100 and ratings(2, {(0, 1): pairs})[0][1] > 50


def test_an_sprt_needs_about_the_games_that_it_expects():
    assert Sprt(0, 5).expected_games([0] * 5) == pytest.approx(1_046_535 / 25, rel=0.01)  # Fishtest's rule of thumb
    rng, sprt, lengths = np.random.default_rng(0), Sprt(-30, 30, model="logistic"), []
    for _ in range(60):
        pairs = np.array(pairs_at(0, 6, rng))
        while not sprt.verdict(pairs):
            pairs += pairs_at(0, 4, rng)
        lengths.append(2 * pairs.sum())
    assert np.mean(lengths) == pytest.approx(sprt.expected_games([0] * 5), rel=0.3)


def test_a_tournament_rates_nets_engines_and_a_sweeps_runs(cli, trained):
    random_net("simple").save(Path("random.pt"))
    shutil.copytree(trained, "sweep/0_a")
    shutil.copytree(trained, "sweep/1_b")
    players = "random.pt", "sweep", stockfish()
    report = cli("tournament", *players, "--games", 6, "--nodes", 200, "--player", 3, "depth=5", "--json").json
    names = [player["name"] for player in report["players"]]
    assert (names[0], sorted(names[1:3]), names[3]) == (stockfish(), ["sweep/0_a", "sweep/1_b"], "random.pt")
    assert all(player["games"] == 18 and player["elo_error"] > 20 for player in report["players"])
    assert sum(player["elo"] for player in report["players"]) == pytest.approx(0, abs=1e-6)
    assert "two players" in cli("tournament", "random.pt", status=2).err


def test_limits_differ_by_side_and_the_pgn_has_the_depths(cli, trained):
    cli("match", trained, stockfish(), "--games", 2, "--depth", 2, "--depth-a", 3, "--pgn", "a.pgn")
    cli("match", trained, trained, "--games", 2, "--depth-a", 3, "--depth-b", 2, "--pgn", "b.pgn")
    for name in ("a.pgn", "b.pgn"):
        with Path(name).open() as file:
            nodes = list(chess.pgn.read_game(file).mainline())[:6]
        assert [int(node.comments[0][-1]) for node in nodes] == [3 if node.parent.turn() else 2 for node in nodes]


def test_an_sprt_goes_on_from_its_state_until_it_is_decided(cli, trained):
    arguments = "match", trained, trained, "--nodes-a", 30, "--nodes-b", 29, "--sprt", 0, 30, "--json"
    whole = cli(*arguments)
    assert whole.json["games"] > 200 and whole.json["sprt"]["accepted"] and re.search(r"about [\d,]+ games", whole.err)
    assert cli(*arguments, "--state", "state.json", "--games", 10).json["sprt"]["accepted"] is None
    resumed = cli(*arguments, "--state", "state.json", "--pgn", "rest.pgn").json
    assert without_speeds(resumed) == without_speeds(whole.json)
    assert Path("rest.pgn").read_text().count("[Event") == whole.json["games"] - 10
    assert "other openings" in cli(*arguments, "--state", "state.json", "--seed", 1, status=2).err
    Path("other.json").write_text(json.dumps({"mine": 1}))
    assert "not the state" in cli(*arguments, "--state", "other.json", status=2).err


def test_a_match_does_not_replay_datagens_openings():
    played, tested = (
        {board.fen() for board in islice(each.starting_at(0), 50)}
        for each in (Openings(None, None, 0), Openings.for_matches(None, None, 0))
    )
    assert not played & tested


@pytest.mark.parametrize("start", ["chess960", "double960"])
def test_shuffled_starts(cli, trained, start):
    boards = list(islice(Openings(None, 0, 0, start).starting_at(0), 100))
    assert len({board.fen() for board in boards}) == 100 and all(board.is_valid() for board in boards)
    assert all(board.clean_castling_rights() == board.rooks for board in boards)
    assert all(board.mirror().board_fen() == board.board_fen() for board in boards) == (start == "chess960")
    assert not cli("match", trained, stockfish(), "--games", 4, "--depth", 2, "--start", start, "--json").json[
        "forfeits"
    ]
