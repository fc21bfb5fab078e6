import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from chesseval import load
from chesseval.cli.hydra_config import compose_values
from chesseval.config.run import Config
from chesseval.errors import EngineError
from chesseval.play import tally
from chesseval.training.stage import StagePlan
from chesseval.workflows import tune, tune_judge, tune_space, tune_trials
from chesseval.workflows.tune_report import seed_spread
from tests.support import VAL, as_lines, interrupted_in, played_rows, write

TINY = "--minutes", 0.001, "--nodes", 40, "--workers", 1, "threads=1", "--json"
FEW_AXES = "model=simple", "model.hidden=16", "filter=quiet"


def moves(*overrides):
    values, named = compose_values(overrides)
    config = tune_space.with_keys(Config.from_dict(values), {"optim.weight_decay": 0.1})
    return tune_space.moves_from(config, tune_space.AXES, tune_space.fixed_keys(config, named))


def test_every_axis_is_searched_unless_the_user_has_fixed_it():
    def axes(*overrides):
        return {move.axis for move in moves(*overrides)}

    shapes = {"width", "mirror", "output buckets", "king buckets", "head", "threats"}
    assert axes() == set(tune_space.AXES) > shapes
    assert axes() - axes("model.hidden=128", "loss.result_weight=0.2") == {"width", "result weight"}
    assert axes() - axes("model=threats") == axes() - axes("model=stockfish15") == shapes
    assert "result weight" not in axes("recipe=hobbes") and "score limit" not in axes("filter=none")


def test_the_spread_of_seeds_leaves_out_the_noise_of_the_games():
    def twin(elo, margin):
        return {"games": 2, "elo": elo, "elo_low": elo - margin, "elo_high": elo + margin}

    assert seed_spread([twin(50, 100)]) == 15 and seed_spread([twin(50, 1), twin(-50, 1)]) == pytest.approx(50, abs=0.1)


@pytest.mark.slow
def test_games_find_the_labels_that_are_true_and_the_experiment_makes_the_same_net(cli, monkeypatch):
    """The scores know only the pawns, while the results are the true scores' expectation."""

    def pawns(fen):
        return 100 * (fen.split()[0].count("P") - fen.split()[0].count("p"))

    rows = [(fen, pawns(fen), round(1 / (1 + np.exp(-cp / 200)), 3)) for fen, cp, _ in played_rows()]
    data = write(Path("a ${b}.csv"), as_lines(rows))
    monkeypatch.setattr(tune_judge, "FEWEST_GAMES", 40)
    monkeypatch.setattr(tune_trials, "LEAST_POSITIONS", 150_000)
    keys = "data.train='a \\${b}.csv'", "data.check=false", *FEW_AXES
    report = cli("tune", *keys, *TINY, "--nodes", 200, "--out", "out").json
    (confirmed,) = report["confirmed"]
    assert data.exists() and report["changes"]["loss.result_weight"] > 0 and confirmed["elo_low"] > 0
    assert Path("out/tune.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(Path("out/tune.json").read_text())["trials"] == report["trials"]
    cli("train", "--config-dir", "out", "+experiment=tuned", "run_dir=again", "train.dashboard=false")
    assert Path("again/net.bin").read_bytes() == Path("out/net.bin").read_bytes()
    openings = [json.loads(path.read_text())["settings"]["openings"] for path in Path("out/matches").glob("*.json")]
    assert len(set(map(str, openings))) == len(openings) > 3


@pytest.mark.slow
def test_a_stop_in_any_phase_changes_nothing(cli):
    command = "tune", f"data.train={shutil.copy(VAL, 'rows.csv.zst')}", *FEW_AXES, *TINY
    whole = cli(*command, "--out", "whole").json
    for owner, name in ((StagePlan, "advance"), (tally.Tally, "add"), (StagePlan, "advance")):
        with interrupted_in(owner, name):
            assert "goes on" in cli(*command, "--out", "broken").err
    assert load("broken/net.bin")
    assert cli(*command, "--out", "broken").json["trials"] == whole["trials"]
    assert Path("broken/net.bin").read_bytes() == Path("whole/net.bin").read_bytes()
    assert "another seed" in cli(*(word for word in command if word != "--json"), "--out", "broken").out
    assert "begun with other keys" in cli(*command, "optim.lr=0.01", "--out", "broken", status=2).err

    record = json.loads(Path("whole/tune.json").read_text())
    record["steps"]["trials/probe"] = "lost"
    write(Path("whole/tune.json"), json.dumps(record))
    assert "is damaged" in cli(*command, "--out", "whole", status=2).err
    write(Path("rows.csv.zst"), as_lines(played_rows()))
    assert "begun with other data" in cli(*command, "--out", "broken", status=2).err


@pytest.mark.slow
def test_an_error_leaves_the_best_net_so_far(cli, monkeypatch):
    def fail(*_):
        raise EngineError("it crashed")

    monkeypatch.setattr(tune_judge.Judge, "play", fail)
    assert "it crashed" in cli("tune", f"data.train={VAL}", *FEW_AXES, *TINY, "--out", "out", status=2).err
    assert Path("out/net.bin").read_bytes() == Path("out/trials/start/net.bin").read_bytes()


@pytest.mark.slow
def test_shapes_and_a_teacher_are_tried_at_equal_time(cli, monkeypatch):
    monkeypatch.setattr(tune, "TEACHER_EPOCHS", 0)
    monkeypatch.setattr(tune, "FEWEST_MOVES", 4)
    monkeypatch.setattr("chesseval.play.equal_time.PROBE_SECONDS", 0.0002)
    fixed = "model.hidden=16", "model.inputs=[]", "model.dense=[]", "filter=quiet", "loss.result_weight=0"
    command = "tune", f"data.train={VAL}", *fixed, "threads=1", "--minutes", 0.001, "--equal-time", 0.00003
    report = cli(*command, "--out", "out", "--json").json
    tried = {row["change"] for row in report["trials"]}
    assert tried >= {"the mirror", "8 output buckets", "4 king buckets", "distilled from the teacher"}
    assert "threats" in str(load("out/trials/pass1-teacher").checkpoint.architecture)


@pytest.mark.slow
def test_an_engine_gets_only_the_shape_that_it_loads_and_at_its_own_scale(cli, engine):
    command = "tune", f"data.train={VAL}", "filter=quiet", "loss.result_weight=0", *TINY, "--engine", engine()
    report = cli(*command, "--out", "out").json
    assert report["architecture"] == "(768 -> 32)x2 -> 1, screlu" and report["changes"]["data.score_factor"] > 1.5
    assert not any("model.mirror" in row["keys"] and row["keys"]["model.mirror"] for row in report["trials"])
    assert report["confirmed"][-1]["against"] == "the engine's own evaluation"
    assert "200 of 200" in cli("verify", "out/net.bin", "--engine", engine()).out
    assert "plays by none of the nets" in cli(*command, "model=simple", "--out", "other", status=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["run_dir=x"], "sets run_dir itself"), (["--minutes", 0], "above 0"), (["data.train=nothing"], "nothing")],
)
def test_a_mistake_leaves_no_folder(cli, words, cause):
    assert cause in cli("tune", "--out", "out", *words, status=2).err and not Path("out").exists()
