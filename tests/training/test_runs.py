import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from chesseval import load
from chesseval.config.optim import ScheduleConfig
from chesseval.optim.schedule import ValidationRecord, lr_factor
from tests.support import VAL, as_csv, game_rows, random_net, write

pytestmark = pytest.mark.slow


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def test_a_run_learns_and_leaves_its_folder(trained):
    summary = json.loads((trained / "summary.json").read_text())
    assert (summary["steps"], summary["positions"], summary["backend"], summary["device"]) == (
        400,
        204_800,
        "numba",
        "cpu",
    )
    assert summary["val"]["correlation"] > 0.85 and summary["dropped"]["held_out"] == summary["val"]["positions"]
    assert yaml.safe_load((trained / "config.yaml").read_text())["model"]["hidden"] == 32
    assert torch.load(trained / "checkpoints" / "last.pt", weights_only=True)["format_version"] == 3
    assert (trained / "net.bin").stat().st_size == 49_408 and (trained / "checkpoints" / "best.pt").exists()
    assert events(trained).Scalars("val/loss")[-1].value == pytest.approx(summary["val"]["loss"])
    assert events(trained).PluginTagToContent("hparams")


@pytest.mark.parametrize("model", ["simple", "single", "buckets", "multilayer", "threats"])
def test_presets_train_alike_on_both_backends(train, model):
    fast, plain = (train(backend, f"model={model}", f"train.backend={backend}") for backend in ("auto", "reference"))
    assert (fast["backend"], plain["backend"]) == ("numba", "reference")
    assert fast["val"]["loss"] == pytest.approx(plain["val"]["loss"], rel=0.03)


def test_sources_with_different_labels_mix_and_every_stage_is_reported(train, cli, tmp_path, rows):
    write(tmp_path / "scores.csv", "".join(f"{row.fen},{row.cp}\n" for row in rows[:600]))
    write(tmp_path / "results.epd", "".join(f"{row.fen} [{row.result}]\n" for row in rows[600:]))
    write(tmp_path / "test.csv", as_csv(rows[::2]))
    stages = "data.val=[{path:scores.csv,name:s},results.epd]", "data.test=test.csv", "data.predict=test.csv"
    summary = train(
        "run",
        "data.train=[{path:scores.csv,weight:2},results.epd]",
        *stages,
        "val_filter=none",
        "predict_filter={max_ply:9}",
    )
    sets = summary["val_sets"]
    assert sets["s"]["result_loss"] is None and sets["results.epd"]["cp_loss"] is None and sets["s"]["positions"] == 600
    assert (summary["val"]["cp_loss"], summary["val"]["result_loss"]) == (
        sets["s"]["cp_loss"],
        sets["results.epd"]["result_loss"],
    )
    assert summary["test"]["cp_loss"] == pytest.approx(cli("test", "run", "test.csv", "--json").json["cp_loss"])
    assert len(Path("run/predictions.csv").read_text().splitlines()) == 1 + sum(
        row.board.ply() <= 9 for row in rows[::2]
    )


def test_epochs_set_the_length_and_small_data_is_warned_of(cli, csv, rows):
    output = cli(
        "train", f"data.train={csv}", "filter=none", "data.holdout=0", "train.epochs=2", "train.batch_size=100"
    )
    summary = json.loads((Path(output.out.strip()) / "summary.json").read_text())
    assert summary["steps"] == -(-2 * len(rows) // 100) and "too few" in output.err


def test_ramp_early_stopping_and_pruning(train):
    settings = "optim.lr=0 train.steps=99 train.val_every=2 train.log_every=1"
    settings += " train.checkpoint_every=2 train.keep_checkpoints=2"
    summary = train("run", *settings.split(), "train.early_stopping=3", "loss.result_weight_end=0.98")
    assert (summary["steps"], summary["ending"]) == (8, "stopped early")
    assert [point.value for point in events("run").Scalars("train/result_weight")] == pytest.approx(
        [step / 100 for step in range(8)]
    )
    assert sorted(path.stem for path in Path("run/checkpoints").iterdir()) == [
        "best",
        "last",
        "step-000000004",
        "step-000000008",
    ]
    record, waited = ValidationRecord(), []
    for loss in (3, 2, 2, 2, 2, 2, 1):
        record.note(loss, patience=2)
        waited.append(record.since_best)
    assert waited == [0, 0, 1, 2, 3, 4, 0] and record.drops == 2


def test_the_plateau_schedule_drops_the_rate_after_validations_without_a_new_best(train):
    settings = (
        "schedule=plateau schedule.patience=2 schedule.warmup=0 optim.lr=1e-20 train.val_every=2 train.log_every=1"
    )
    train("run", *settings.split(), "train.dashboard=true")
    rates = [point.value / 1e-20 for point in events("run").Scalars("train/lr")]
    factor = yaml.safe_load(Path("run/config.yaml").read_text())["schedule"]["factor"]
    assert rates == pytest.approx([1] * 6 + [factor] * 4 + [factor**2] * 2)


@pytest.mark.parametrize(
    ("kind", "factors"),
    [
        ("cosine", [1 / 11, 1, 0.5, 0]),
        ("step", [1 / 11, 1, 1, 0.01]),
        ("plateau", [1 / 11, 0.1, 0.1, 0.1]),
        ("one_cycle", [0.04, 0.28, 0.717, 0]),
    ],
)
def test_schedules(kind, factors):
    schedule = ScheduleConfig(kind, warmup=0.1, final=0)
    assert [lr_factor(schedule, step, 100, 1) for step in (0, 10, 55, 99)] == pytest.approx(factors, abs=0.001)


def test_init_from_and_averaging(train, trained, rows):
    fens = [row.fen for row in rows[::50]]
    train("grown", f"init_from={trained}", "model=buckets", "model.mirror=false", "model.hidden=32", "train.steps=0")
    assert load("grown").evaluate(fens) == pytest.approx(load(trained).evaluate(fens), abs=0.01)
    train("plain", "train.steps=24")
    train("averaged", "train.steps=24", "optim.average=0.99")
    plain, averaged = (load(name).checkpoint for name in ("plain", "averaged"))
    assert torch.equal(averaged.training["state"]["weights"]["out_weight"], plain.weights["out_weight"])
    assert not torch.equal(averaged.weights["feature_weight"], plain.weights["feature_weight"])
    assert torch.equal(averaged.weights["out_weight"], plain.weights["out_weight"])  # which has settled


def test_init_from_supplies_the_model_keys_that_are_not_given(cli, csv, tmp_path):
    random_net("pairwise").save(tmp_path / "a.pt")
    for name, overrides in (("same", []), ("wider", ["model.hidden=128"])):
        cli("train", f"data.train={csv}", "init_from=a.pt", "train.steps=0", f"run_dir={name}", *overrides)
    given, same, wider = (load(name).checkpoint.architecture.config for name in ("a.pt", "same", "wider"))
    assert same == given and wider == replace(given, hidden=128)


def test_checkpoints_at_multiples_of_keep_every_are_never_pruned(train):
    train("run", "train.checkpoint_every=2", "train.keep_checkpoints=1", "train.keep_every=5")
    assert sorted(int(path.stem[5:]) for path in Path("run/checkpoints").glob("step-*")) == [5, 10, 12]


def test_matches_during_training_log_elo_and_change_nothing(train, trained):
    train("plain", "train.checkpoint_every=6")
    train("played", "train.checkpoint_every=6", f"elo.opponent={trained}", "elo.games=2", "elo.nodes=50")
    assert [point.step for point in events("played").Scalars("elo/low")] == [6, 12]
    assert Path("played/net.bin").read_bytes() == Path("plain/net.bin").read_bytes()


def test_a_users_feature_set_trains_resumes_and_is_never_built_from_a_file(train, cli, tmp_path):
    source = "import os\nclass Kinds:\n    size = 12\n"
    source += "    def __init__(self): os.mkdir('built')\n"
    source += "    def index(self, k, piece, s): return piece\n"
    write(tmp_path / "my_kinds.py", source)
    assert train("run", "model.features={_target_:my_kinds.Kinds}")["architecture"].startswith("(12 ")
    Path("built").rmdir()
    cli("train", "resume=run", "train.steps=14")
    assert train("again", "init_from=run/net.bin", "model.hidden=20")["architecture"].startswith("(12 -> 20")
    train("other", "init_from=run/net.bin", "+model.features.size=3", status=2)
    assert cli("test", "run/net.bin", VAL, "--json").json["positions"] == 20_000 and not Path("built").exists()


def test_the_heads_integers_are_fixed_for_the_last_quarter(train):
    for name, share in (("run", 0.25), ("never", 0)):
        train(
            name,
            "train.steps=16",
            "train.keep_every=1",
            "schedule=constant",
            "optim.lr=0.02",
            f"schedule.settle={share}",
        )

    def integers(name):
        return [
            load(f"{name}/checkpoints/step-{step:09}.pt").integer_net.arrays["out_weight"].tolist()
            for step in range(10, 17)
        ]

    assert [a == b for a, b in pairwise(integers("run"))] == [False] * 2 + [True] * 4
    assert not any(a == b for a, b in pairwise(integers("never")))


@pytest.mark.parametrize("model", ["simple", "stockfish15"])
def test_a_finished_net_gives_the_mover_no_bonus(train, cli, tmp_path, model):
    # The mover wins much in one position of four, which pulls the best fit up in all the others.
    rows = [
        row._replace(cp=row.cp % 50 + (1 if row.board.turn else -1) * 900 * (i % 8 < 2))
        for i, row in enumerate(game_rows(40))
    ]
    settings = (
        f"data.train={write(tmp_path / 'a.csv', as_csv(rows))}",
        "data.check=false",
        "data.holdout=0",
        "data.mirror=0",
        "filter=none",
        f"model={model}",
    )
    near = [row for row in rows if abs(row.cp) < 300]

    def bonus(name):
        scores = load(name).evaluate([row.fen for row in near], quantised=True)
        return sum(
            (score - row.cp) * (1 if row.board.turn else -1) for score, row in zip(scores, near, strict=True)
        ) / len(near)

    summaries = [train(f"{on}", *settings, "train.steps=400", f"train.centre={on}") for on in (False, True)]
    assert bonus("False") > 50 and abs(bonus(Path("True", summaries[1]["net"]))) < 3
    assert summaries[1]["mover_bonus_removed_cp"] == pytest.approx(bonus("False"), abs=3)
    before = Path("True", summaries[1]["net"]).read_bytes()
    uncentred = Path("False", summaries[0]["net"]).read_bytes()
    cli("train", "resume=False", "train.centre=true")  # like a finished run of an earlier version
    assert Path("False", summaries[0]["net"]).read_bytes() == uncentred
    cli("train", "resume=True")
    assert Path("True", summaries[1]["net"]).read_bytes() == before


def test_threats_train_export_and_play(train, cli, trained):
    assert train("run", "model=threats")["backend"] == "numba"
    assert Path("run/net.bin").stat().st_size == (2 * 768 + 59_808 + 4560 + 2 + 4) * 16 + 32
    assert cli("match", "run/net.bin", trained, "--games", 2, "--nodes", 100, "--json").json["games"] == 2
    record = cli("eval", "run", "4k3/8/8/8/8/8/1P6/2K5 b - -", "--quantised", "--json").json
    assert record["raw"] == record["cp_stm"] == -record["cp"] != 0


def test_a_run_that_samples_gradients_resumes_to_the_same_net_and_learns_as_well(train, cli):
    keys = "train.batch_size=2048", "train.steps=90", "train.checkpoint_every=50", "threads=2"
    sampled, whole = train("sampled", *keys), train("whole", *keys, "train.gradient_sampling=0")
    cli("train", "resume=sampled/checkpoints/step-000000050.pt", "run_dir=again")
    nets = [Path(name, "net.bin").read_bytes() for name in ("sampled", "again", "whole")]
    assert nets[0] == nets[1] != nets[2] and sampled["val"]["loss"] == pytest.approx(whole["val"]["loss"], rel=0.05)
