import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from chesseval import load
from chesseval.play import datagen, tally
from chesseval.play.shards import positions_in
from chesseval.storage.folders import Folder
from chesseval.training.stage import StagePlan
from chesseval.workflows import improve, improve_rules
from tests.support import interrupted_in, played_rows, stockfish

pytestmark = pytest.mark.slow

TINY = "--nodes", 30, "--workers", 1, "model.hidden=16", "train.dashboard=false", "threads=1", "train.batch_size=256"
LEARNING = *TINY, "loss.result_weight=1", "--nodes", 200, "--positions", 12_000, "--sprt", 0, 100
LEARNING += "--seed", 0, "--total-games", 40


def test_a_random_net_gains_and_a_stop_in_any_phase_changes_nothing(cli):
    whole = cli("improve", "--out", "whole", "--generations", 1, *LEARNING, "--json").json
    (first,) = whole["generations"]
    assert first["kept"] and min(first["total_elo"], first["elo"]) > 100
    assert load(whole["best"]).evaluate("3qk3/8/8/8/8/8/8/4K3 w - - 0 1")[0] < 0

    command = "improve", "--out", "a b,c", "--generations", 1, *LEARNING, "--json"
    for owner, name in ((datagen, "_usable"), (StagePlan, "advance"), (tally.Tally, "add")):
        with interrupted_in(owner, name):
            output = cli(*command)
        assert output.json == {"generations": [], "best": None} and "goes on" in output.err
    broken = cli(*command).json
    assert broken["generations"][0]["kept"] and cli(*command).json == broken


def test_a_net_that_fails_is_not_kept_and_its_games_are_used_again(cli, trained):
    command = "improve", "--engine", trained, "--out", "out", *TINY, "model.hidden=32", "--positions", 300, "--games", 2
    assert cli(*command, "--generations", 2, "train.steps=1").out.count("not kept") == 2
    facts = json.loads(Path("out/generation-002/run/net.bin.json").read_text())["provenance"]
    assert facts["data"] == ["games", "games"] and facts["loss"]["result_weight"] == 0
    games = [Path(f"out/generation-00{number}/games/part-00000.viri").read_bytes() for number in (1, 2)]
    assert games[0] != games[1]
    assert "was begun with --engine" in cli("improve", "--out", "out", *TINY, status=2).err


def test_an_outside_engine_gets_each_net_through_its_option(cli, monkeypatch):
    monkeypatch.setattr("chesseval.play.elo.Sprt.verdict", lambda _, pairs: "H1" if sum(pairs) else None)
    command = "improve", "--engine", stockfish(), "--out", "out", *TINY, "model=stockfish15", "train.steps=1"
    best = cli(*command, "--positions", 100, "--generations", 2, "--total-games", 2, "--json").json["best"]
    made = [json.loads(Path(f"out/generation-00{n}/games/.datagen.json").read_text())["settings"] for n in (1, 2)]
    assert [each["options"] for each in made] == [{}, {"EvalFile": best.replace("n-002", "n-001")}]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["model.hiden=8"], "model.hidden"),
        (["run_dir=x"], "sets run_dir itself"),
        (["--net", "a.bin"], "is for a UCI engine"),
        (["--sprt", 5, 0], "elo0"),
        (["--engine", "stockfish", "--net-option", "Weights"], "has no option Weights"),
    ],
)
def test_a_mistake_is_found_before_the_first_game(cli, words, cause):
    stockfish()
    assert cause in cli("improve", "--out", "out", *words, status=2).err and not Path("out").exists()


def test_the_total_comes_from_a_match_of_its_own_also_for_a_record_of_format_version_1(cli, trained, monkeypatch):
    monkeypatch.setattr("chesseval.play.elo.Sprt.verdict", lambda _, pairs: "H1" if sum(pairs) else None)
    command = "improve", "--engine", trained, "--out", "out", *TINY, "model.hidden=32", "--positions", 300
    command += "--generations", 1, "train.steps=0", "--games", 10, "--json"
    cli(*command)
    record = json.loads(Path("out/improve.json").read_text())
    flattered = {"kept": True, "games": 2, "elo": 99.0, "elo_error": 9.0}
    first_version = {"format_version": 1, "origin": record["origin"], "generations": [flattered]}
    Path("out/improve.json").write_text(json.dumps(first_version))
    Path("out/generation-001/total.json").unlink(missing_ok=True)
    (row,) = cli(*command).json["generations"]
    assert "goes on with the new one" in cli(*command, "--generations", 2).err
    assert (row["elo"], row["total_elo"]) == (99, 0) and row["total_error"] > 50  # The net has not changed.


def test_generations_grow_train_on_recent_games_and_end_with_the_time(cli, trained, monkeypatch):
    monkeypatch.setattr("chesseval.play.elo.Sprt.verdict", lambda _, pairs: "H1" if sum(pairs) else None)
    monkeypatch.setattr(improve_rules, "FEWEST_POSITIONS", 200)

    def sizes():
        return [positions_in(Folder(folder)) for folder in sorted(Path("out").glob("*/games"))]

    monkeypatch.setattr(improve, "time", SimpleNamespace(monotonic=lambda: sum(sizes()) / 32))
    command = "improve", "--engine", trained, "--out", "out", *TINY, "model.hidden=32", "train.steps=0", "--games", 2
    cli(*command, "--minutes", 1)
    assert sizes() == [200] * 5 + [250, 312, 358]
    assert len(json.loads(Path("out/generation-008/run/net.bin.json").read_text())["provenance"]["data"]) == 5


def test_games_choose_the_keys_of_later_generations_and_the_scale_stays(cli, trained, monkeypatch):
    monkeypatch.setattr("chesseval.play.elo.Sprt.verdict", lambda _, pairs: "H1" if sum(pairs) else None)
    monkeypatch.setattr("chesseval.workflows.tune_round.Candidate.believed_elo", lambda *_: 1)
    monkeypatch.setattr("chesseval.workflows.tune_round.Round._sieve", lambda *_: None)
    monkeypatch.setattr("chesseval.play.equal_time.PROBE_SECONDS", 0.0002)
    monkeypatch.setattr(improve, "TUNING_SECONDS_A_MOVE", 0.00003)
    monkeypatch.setattr(improve_rules, "LEAST_TUNING_MINUTES", 0)
    free = [word for word in TINY if word != "model.hidden=16"]
    command = "improve", "--engine", trained, "--out", "out", *free, "--positions", 1500, "--games", 2, "--seed", 1
    best = cli(*command, "data.score_factor=0.6", "--generations", 2, "--json").json["best"]
    assert [path.parent.name for path in Path("out").glob("*/tune")] == ["generation-001"]
    net = load(best)
    assert (
        net.checkpoint.architecture.config.hidden == 64 and net.checkpoint.provenance["loss"]["result_weight"] == 0.15
    )
    fens = [fen for fen, _, _ in played_rows()[::20]]
    sizes = [np.median(np.abs(each.evaluate(fens))) for each in (net, load(trained), load("out/generation-002/run"))]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.1) and sizes[2] < 0.85 * sizes[1]
