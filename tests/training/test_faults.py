"""What can go wrong in a long run ends it with a message, and costs no checkpoint."""

import errno
import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from chesseval import load
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.storage import writing
from tests.support import as_csv, file_size_limit, write
from tests.training.test_runs import events

pytestmark = pytest.mark.slow


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(train, cli):
    train("run")
    before = Path("run/checkpoints/last.pt").read_bytes()
    assert "not finite" in cli("train", "resume=run", "train.steps=20", "optim.lr=1e300", status=1).err
    assert Path("run/checkpoints/last.pt").read_bytes() == before


def test_steps_go_on_during_a_save_which_holds_the_step_that_it_was_due_at(train, monkeypatch):
    settings = "train.checkpoint_every=4", "train.val_every=4", "optim.average=0.9"
    train("waiting", *settings, "train.early_stopping=99")
    step, save, ahead = CpuBackend.step, Checkpoint.save, threading.Event()

    def counted(backend, batch, given):
        step(backend, batch, given)
        if given.number == 6:
            ahead.set()

    def held_back(*arguments):
        assert ahead.wait(60)
        save(*arguments)

    monkeypatch.setattr(CpuBackend, "step", counted)
    monkeypatch.setattr(Checkpoint, "save", held_back)
    train("beside", *settings)
    for path in sorted(Path("waiting/checkpoints").iterdir()):
        wanted, found = (Checkpoint.load(x, False) for x in (path, Path("beside/checkpoints", path.name)))
        assert found.provenance == wanted.provenance
        assert all(values.equal(found.weights[name]) for name, values in wanted.weights.items())


def test_a_failed_export_does_not_cost_the_run(train, monkeypatch):
    monkeypatch.setattr("chesseval.inference.bounds.INT16_MAX", 1)
    assert "feature_weight" in train("run")["export_error"] and load("run")


@pytest.mark.parametrize("victim", ["last.pt", "events"])
def test_a_write_that_the_system_refuses_stops_the_run_which_then_resumes(train, cli, monkeypatch, victim):
    train("whole", "train.checkpoint_every=4", "train.log_every=1")
    step, steps = CpuBackend.step, []
    room = Path("whole/checkpoints/last.pt").stat().st_size - 1000 if victim == "last.pt" else 1000

    def filling(*arguments):
        steps.append(step(*arguments))
        if len(steps) == 6:
            while not Path("full/checkpoints/last.pt").exists():  # it is written beside the steps
                time.sleep(0.01)
            limit(room)

    monkeypatch.setattr(CpuBackend, "step", filling)
    with file_size_limit() as limit:
        message = train("full", "train.checkpoint_every=4", "train.log_every=1", status=1)
    assert "File too large" in message and "resume=full" in message and (".pt:" in message) == (victim == "last.pt")
    assert load("full").checkpoint.provenance["steps"] == 4
    cli("train", "resume=full")
    assert Path("full/net.bin").read_bytes() == Path("whole/net.bin").read_bytes()


def test_a_loaders_error_in_the_middle_of_a_run_reaches_the_user(train, tmp_path, rows, monkeypatch):
    monkeypatch.setattr("chesseval.data.corpus.JOINED_ROWS", 50)  # or all files would be read at the start
    monkeypatch.setattr("chesseval.training.stage_data.ESTIMATED_FROM_ROWS", 50)
    for number in range(24):
        lines = as_csv(rows[50 * number :][:50]).splitlines(keepends=True)
        lines[30] = lines[30].replace("K", "X", number == 10)
        write(tmp_path / "data" / f"{number:02}.csv", "".join(lines))
    settings = "data.train=data", "data.holdout=0", "data.shuffle_rows=50", "data.workers=2", "train.batch_size=50"
    assert "10.csv, line 31: the board holds" in train("run", *settings, "train.steps=50", status=2)
    assert Path("run/config.yaml").exists() and not Path("run/net.bin").exists()


def test_a_run_saves_and_exports_when_its_terminal_has_gone(train, monkeypatch):
    def gone(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("tqdm.tqdm.write", gone)
    assert train("run")["net"] == "net.bin"


def test_validating_on_training_data_is_warned_of(cli, csv):
    output = cli("train", f"data.train={csv}", "data.val=rows.csv", "train.steps=0", "train.dashboard=false")
    assert "100% of these rows are trained on too" in output.err


@pytest.mark.parametrize(
    "text", ["", "[", "data: 5", "train: {steps: many}", "novelty: 1", "seed: !!python/object/apply:os.mkdir [ran]"]
)
def test_a_damaged_or_hostile_config_is_refused(cli, tmp_path, text):
    write(tmp_path / "run" / "config.yaml", text)
    assert "config.yaml is damaged" in cli("train", "resume=run", status=2).err and not Path("ran").exists()


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 1}', '{"version": 2, "entries": 0}'])
def test_a_damaged_index_is_made_again(train, cli, text):
    train("run")
    write(Path("run/data-index.json"), text)
    assert "changed since" not in cli("train", "resume=run").err
    assert json.loads(Path("run/data-index.json").read_text())["entries"]


def test_a_sets_name_stays_text_in_tensorboard(train, csv):
    train("run", f"data.val=[{{path:{csv},name:'<img src=x>/[a](b)'}},{csv}]")
    assert "val/_img_src_x___a__b_/loss" in events("run").Tags()["scalars"]


def test_a_run_does_without_the_calls_that_windows_and_macos_lack(train, monkeypatch):
    for module, name in ((os, "sched_getaffinity"), (os, "fork"), (os, "killpg"), (signal, "SIGHUP")):
        monkeypatch.delattr(module, name, raising=False)
    replace, refusals = Path.replace, [PermissionError()] * 2

    def held_open(*arguments):
        if refusals:
            raise refusals.pop()
        return replace(*arguments)

    monkeypatch.setattr(Path, "replace", held_open)
    monkeypatch.setattr(writing, "RENAME_SECONDS", 60)
    assert train("run", "threads=null")["threads"] == os.cpu_count() and not refusals
