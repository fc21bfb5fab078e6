"""Stages and recipes; forking, extending, and what a resumed or grown run takes over."""

import time
from pathlib import Path

import pytest
import torch
import yaml

from chesseval import load
from chesseval.config.presets import presets
from chesseval.model.first_layer import folded
from tests.support import as_csv, python, write
from tests.training.test_runs import events

pytestmark = pytest.mark.slow

STAGES = (
    "stages=[{train:{steps:40},optim:soap},"
    "{train:{steps:40,batch_size:96},data:{train:b.csv},loss:{preset:power,result_weight:0.7},optim:ranger,filter:none},"
    "{train.steps:40,schedule:wsd,optim:{lr:0.001,average:0.9},filter:{random_skip:0.2}}]"
)


def same_net(first, second):
    return Path(first, "net.bin").read_bytes() == Path(second, "net.bin").read_bytes()


def stored(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def test_each_stage_has_its_settings_in_one_folder_and_one_dashboard(train, rows):
    write(Path("b.csv"), as_csv(rows[::2]))
    summary = train("run", STAGES, "train.log_every=1", "optim.lr=0.01", "schedule.warmup=0")
    assert (summary["steps"], summary["positions"], summary["stage_steps"]) == (120, 80 * 128 + 40 * 96, [40] * 3)
    logged = {tag: [point.value for point in events("run").Scalars(f"train/{tag}")] for tag in ("lr", "result_weight")}
    assert logged["lr"][::40] == pytest.approx([0.01, 0.01, 0.001]) and logged["lr"][39] < 1e-4
    assert logged["result_weight"] == pytest.approx([0] * 40 + [0.7] * 40 + [0] * 40)
    assert len(list(Path("run").glob("events*"))) == 1
    assert load("run").checkpoint.training["state"]["optimiser"]["steps"] == 120


def test_stages_that_change_nothing_are_one_run(train):
    steady = "schedule=constant", "schedule.warmup=0", "schedule.settle=0"
    train("one", *steady)
    train("three", *steady, "stages=[{share:0.25},{train:{steps:2}},{train:{steps:7}}]")
    assert same_net("one", "three")


def test_a_run_killed_in_each_stage_ends_in_the_same_bytes(train, csv, rows):
    write(Path("b.csv"), as_csv(rows[::2]))
    train("whole", STAGES, "train.checkpoint_every=3", "train.val_every=7", "train.keep_checkpoints=99")
    write(Path("killed", "config.yaml"), Path("whole", "config.yaml").read_text())
    for step in (12, 54, 96):
        process = python("train.py", f"resume={Path('killed').absolute()}")
        while process.poll() is None and not Path("killed", "checkpoints", f"step-{step:09d}.pt").exists():
            time.sleep(0.001)
        process.kill()
        process.communicate()
        assert load("killed").checkpoint.provenance["steps"] // 40 == step // 40
    assert python("train.py", f"resume={Path('killed').absolute()}").communicate()[0] and same_net("whole", "killed")


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        ("[{model:{hidden:8}}]", "each key of a stage"),
        (
            "[{},{loss:{result_wieght:1}}]",
            "stage 2: unknown option loss.result_wieght; did you mean loss.result_weight",
        ),
        ("[{schedule:steep}]", "a preset of schedule"),
        ("[{share:0}]", "share must be above 0"),
        ("[{train:{steps:1.5}}]", "whole number"),
        ("[3]", "a stage is a mapping"),
        ("[{},{data:{train:absent.csv}}]", "absent.csv"),
        ("[{},{optim:{tensors:{l9:{lr:1}}}}]", "no tensor is l9"),
    ],
)
def test_a_fault_in_any_stage_is_found_before_the_first(train, stages, cause):
    assert cause in train("run", f"stages={stages}", status=2) and not Path("run").exists()


def test_a_class_in_a_stored_stage_needs_trust(train, cli):
    train("run", "stages=[{},{optim:{_target_:torch.optim.SGD,momentum:0.5}}]")
    assert "torch.optim.SGD" in cli("train", "resume=run", status=2).err
    cli("train", "resume=run", "trust_code=true")


@pytest.mark.parametrize("recipe", sorted(presets("recipe").keys() - {"distil"}))
def test_a_recipe_is_scaled_by_one_length(train, recipe):
    summary = train("run", f"recipe={recipe}", "train.steps=1000", "train.batch_size=16")
    lengths = {"stockfish": [59, 223, 706, 12], "hobbes": [800, 200], "viridithas": [1000]}
    assert (summary["stage_steps"], summary["backend"]) == (lengths[recipe], "numba")


def test_a_fork_from_any_checkpoint_leaves_the_first_run_alone(train, cli):
    train("run", "train.checkpoint_every=4", "train.val_every=5", "stages=[{train.steps:6},{train.steps:6}]")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    cli("train", "resume=run/checkpoints/step-000000004.pt", "run_dir=same")
    cli("train", "resume=run/checkpoints/step-000000008.pt", "run_dir=other", "loss.result_weight=1")
    assert "only weights" in cli("train", "resume=run/checkpoints/best.pt", "run_dir=best").err
    cli("train", "resume=run", "run_dir=longer", "stages=[{train.steps:6},{train.steps:6},{train.steps:3}]")
    assert (
        same_net("run", "same") and not same_net("run", "other") and load("longer").checkpoint.provenance["steps"] == 15
    )
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "in use" in cli("train", "resume=run", "run_dir=same", status=2).err


def test_a_wsd_run_is_extended_to_the_net_of_a_longer_one(train, cli):
    train("long", "schedule=wsd", "schedule.warmup=0.05", "train.steps=40")
    train("short", "schedule=wsd", "schedule.warmup=0.1", "train.steps=20")
    finished = load("short").checkpoint.weights["out_bias"]
    notices = cli("train", "resume=short", "train.steps=40").err
    assert "going back to step 14" in notices and "jumps" not in notices and same_net("long", "short")
    assert torch.equal(load("short/checkpoints/decayed-000000020.pt").checkpoint.weights["out_bias"], finished)


def test_another_run_that_is_extended_says_what_jumps(train, cli):
    train("run", "optim.lr=0.006", "loss.result_weight_end=1")
    notices = cli("train", "resume=run", "train.steps=49").err
    assert "learning rate jumps from 0.00011 to 0.005" in notices and "goes back from 1.00 to 0.25" in notices


def test_resume_takes_just_what_a_preset_or_an_experiment_sets(train, cli):
    train("run", "loss.scale=300", "loss.result_weight=0.5", "optim.beta1=0.5", "optim.eps=1e-5")
    write(Path("own/experiment/x.yaml"), "# @package _global_\noptim: {beta1: 0.9}\ntrain: {steps: 14}\n")
    cli("train", "--config-dir", "own", "resume=run", "+experiment=x", "loss=power")
    loss, optim, steps = stored("run")["loss"], stored("run")["optim"], stored("run")["train"]["steps"]
    assert (loss["kind"], loss["scale"], loss["result_weight"]) == ("power", 300, 0.5)
    assert (optim["beta1"], optim["eps"], steps) == (0.9, 1e-5, 14)


def test_an_average_that_is_turned_off_is_not_exported(train, cli):
    train("run", "optim.average=0.99")
    cli("train", "resume=run", "optim.average=0", "train.steps=30")
    checkpoint = load("run").checkpoint
    assert torch.equal(checkpoint.weights["feature_weight"], checkpoint.training["state"]["weights"]["feature_weight"])


def test_init_from_keeps_an_experiments_defaults_and_names_the_settings_that_it_leaves(train, cli, csv):
    train("run", "model.qat=false", "loss.result_weight=0.5", "filter=none")
    write(Path("own/experiment/x.yaml"), "# @package _global_\nmodel: {qat: true}\n")
    settings = "--config-dir", "own", "+experiment=x", f"data.train={csv}", "train.steps=0"
    notices = cli("train", *settings, "init_from=run", "run_dir=next").err
    assert (stored("next")["model"]["qat"], stored("next")["model"]["hidden"]) == (True, 16)
    assert (
        "loss.result_weight=0.5, but this run has loss.result_weight=0.0" in notices and "filter.drop_mates" in notices
    )


@pytest.mark.parametrize(
    "head",
    [
        ("model=multilayer", "model.inputs=[threats]"),
        ("init_head=false",),
        ("model.head._target_=tests.classes.Head", "trust_code=true"),
    ],
)
def test_init_from_takes_the_first_layer_alone(train, head):
    train("run", "model.mirror=true")
    train("next", "init_from=run", "train.steps=0", *head)
    old, new = (load(name, trust_code=True).checkpoint for name in ("run", "next"))
    first = folded(new.architecture, new.weights)
    assert all(torch.equal(first[name], old.weights[name]) for name in ("feature_weight", "feature_bias"))
    assert not torch.equal(new.weights.get("out_bias", torch.zeros(1)), old.weights["out_bias"])


def test_a_sweep_is_ranked_on_one_measure(cli, csv):
    settings = f"data.train={csv}", f"data.val={csv}", "model.hidden=8", "train.steps=30", "train.dashboard=false"
    notices = cli("train", "--multirun", *settings, "loss.scale=400,4000", "optim.lr=0,0.02", "run_dir=sweep").err
    listed = [line.split() for line in notices.splitlines()[-5:-1]]
    for figure, _, folder in listed:
        assert float(figure) == pytest.approx(
            cli("test", folder, csv, "--filter", "--json").json["fitted_cp_loss"], abs=2e-6
        )
    assert ["lr-0.02" in folder for *_, folder in listed] == [True, True, False, False]
