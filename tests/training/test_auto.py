import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import yaml

import chesseval
from chesseval.config.checks import value_at
from chesseval.training import auto_rules as rules
from tests.support import VAL, as_lines, played_rows, write

SMALL = "model.hidden=16", "train.dashboard=false", "threads=1"
KEYS = {"train.epochs", "train.batch_size", "optim.lr", "optim.weight_decay", "data.holdout", "loss.scale"}
KEYS |= {"train.val_every", "train.checkpoint_every"}


def chosen(*overrides):
    return chesseval.train(*overrides, "train.dry_run=true")["chosen"]


def stored(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def settings_for(rows, on_cpu=False):
    work = rules.Workload(rows, 800_000, on_cpu)
    positions = rows * rules.epochs(work, rows).value
    batch = rules.batch_size(work, positions).value
    return positions, batch, rules.learning_rate(work, positions, batch).value, rules.weight_decay(work).value


def test_the_rules_reach_the_published_settings_without_a_jump():
    assert settings_for(10**9) == (40e9, 16_384, 0.001, 0.01)
    assert settings_for(10**10)[0] == 100e9 and settings_for(10**9, on_cpu=True)[0] == 10e9
    for on_cpu in (False, True):
        path = np.array([settings_for(round(rows), on_cpu) for rows in np.geomspace(1e5, 2e9, 100)])
        assert all(np.abs(np.log(after / before)).max() < np.log(1.51) for before, after in pairwise(path))


def test_a_run_stores_its_numbers_and_keeps_them_when_it_goes_on(cli, csv):
    cli("train", f"data.train={csv}", *SMALL, "run_dir=run")
    first = json.loads(Path("run/summary.json").read_text())["chosen"]
    assert first.keys() == KEYS and all(value_at(stored("run"), key) == value for key, value in first.items())

    summary = chesseval.train("resume=run", "train.epochs=50", "train.batch_size=512")
    assert summary["chosen"] == {key: first[key] for key in KEYS - {"train.epochs", "train.batch_size"}}
    assert stored("run")["optim"]["lr"] == first["optim.lr"]
    assert chosen("resume=run", "optim.lr=auto")["optim.lr"] != first["optim.lr"]


def test_a_dry_run_gives_a_reason_for_each_choice_and_writes_nothing(cli, csv, tmp_path):
    before = set(tmp_path.rglob("*"))
    out = cli("train", f"data.train={csv}", "optim.lr=0.003", "train.dry_run=true", "run_dir=run").out
    cli("train", "--multirun", f"data.train={csv}", "model.hidden=16,32", "train.dry_run=true")
    assert set(tmp_path.rglob("*")) == before
    config = yaml.safe_load(out)
    reasons = dict(line.removeprefix("#   ").split(": ") for line in out.splitlines() if line.startswith("#   "))
    assert reasons.keys() == {f"{key}={value_at(config, key)}" for key in KEYS - {"optim.lr"}} and all(reasons.values())
    assert config["optim"]["lr"] == 0.003


def test_a_length_in_one_unit_replaces_that_in_another(cli, csv):
    keys = f"data.train={csv}", *SMALL, "train.batch_size=100"
    assert chesseval.train(*keys, "train.positions=1.25e3", "run_dir=run")["steps"] == 13
    assert chesseval.train("resume=run", "train.steps=20")["steps"] == 20
    assert chesseval.train("resume=run", "train.positions=3000")["steps"] == 30
    stages = "stages=[{share:0.5},{train:{positions:700}},{train:{steps:2}}]"
    assert chesseval.train(*keys, "train.steps=10", stages)["stage_steps"] == [5, 7, 2]
    assert "both give the length" in cli("train", *keys, "train.steps=1", "train.positions=1", status=2).err


@pytest.mark.parametrize("key", [*sorted(KEYS), "model.hidden"])
def test_a_word_other_than_auto_is_refused(cli, key):
    assert f"{key} must be a" in cli("train", f"{key}=fast", status=2).err


def test_the_width_follows_the_embedded_data_but_the_users_only_on_request(csv):
    assert chosen()["model.hidden"] == 32
    for keys in (["model.hidden=128"], [f"data.train={csv}"], ["model=multilayer"]):
        assert "model.hidden" not in chosen(*keys, "train.steps=1")
    assert chosen(f"data.train={csv}", "model.hidden=auto")["model.hidden"] == 16
    assert chesseval.build().architecture.config.hidden == 128


def test_a_net_from_elsewhere_is_trained_on_gently(trained, csv):
    chesseval.save(chesseval.load(trained).network, "foreign.pt")
    fresh, tuned = (chosen(f"data.train={csv}", *start) for start in ([], ["init_from=foreign.pt"]))
    assert tuned["optim.weight_decay"] == 0.01 and tuned["optim.lr"] < fresh["optim.lr"] / 20


def with_results_at(scale, name):
    rng = np.random.default_rng(0)
    rows = [(fen, cp, float(rng.random() < 1 / (1 + np.exp(-cp / scale)))) for fen, cp, _ in played_rows()]
    return write(Path(name), as_lines(rows))


def test_a_result_weight_leaves_the_nets_scale_as_the_labels_have_it(cli):
    data = with_results_at(130, "rows.csv")
    keys = f"data.train={data}", f"data.val={VAL}", *SMALL, "train.positions=300000", "data.holdout=0"
    blended = chesseval.train(*keys, "loss.result_weight=0.5")
    assert blended["chosen"]["loss.scale"] == pytest.approx(130, rel=0.1)
    assert blended["chosen"]["loss.scale"] == cli("inspect", data, "--json").json["fitted_scale"]
    assert "larger than the labels" in cli("train", *keys, "loss.result_weight=0.5", "loss.scale=400", "run_dir=x").err

    fens, labels = zip(*((fen, cp) for fen, cp, _ in played_rows() if abs(cp) < 400), strict=True)
    runs = chesseval.train(*keys)["run_dir"], blended["run_dir"], "x"
    slopes = [np.polyfit(labels, chesseval.load(run).evaluate(fens), 1)[0] for run in runs]
    assert slopes[1] == pytest.approx(slopes[0], rel=0.1) and slopes[2] > 1.4 * slopes[0]


def test_each_stage_blends_at_the_scale_of_its_own_data():
    first, second = with_results_at(130, "first.csv"), with_results_at(500, "second.csv")
    stages = f"stages=[{{}},{{data:{{train:{second}}}}}]"
    found = chosen(f"data.train={first}", "loss.result_weight=0.3", stages)
    assert (found["loss.scale"], found["stages.1.loss.scale"]) == pytest.approx((130, 500), rel=0.1)


def test_a_factor_on_the_scores_makes_the_same_net_at_another_scale():
    keys = f"data.train={VAL}", *SMALL, "train.positions=100000"
    runs = [chesseval.train(*keys, f"data.score_factor={factor}") for factor in (1, 0.5)]
    plain, halved = (
        chesseval.load(run["run_dir"]).evaluate([fen for fen, _, _ in played_rows()[::20]]) for run in runs
    )
    assert np.polyfit(plain, halved, 1)[0] == pytest.approx(0.5, abs=0.04)
    assert runs[1]["chosen"]["loss.scale"] == 200


def test_distilling_follows_the_size_of_the_teachers_scores(trained, csv):
    teacher = chesseval.load(trained)
    keys = "recipe=distil", f"data.train={csv}", "data.teacher=teacher.pt"
    chesseval.save(teacher, "teacher.pt")
    assert chosen(*keys)["loss.scale"] == 400
    teacher.network.tensors()["out_weight"].data.mul_(3)
    chesseval.save(teacher, "teacher.pt")
    assert 900 < chosen(*keys)["loss.scale"] < 1400
