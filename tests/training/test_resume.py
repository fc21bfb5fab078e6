import json
import os
import random
import shutil
import signal
import sys
from pathlib import Path

import pytest

from chesseval import load
from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.formats.writers import encode
from chesseval.storage.writing import claimed
from tests.support import as_csv, positions_of, stockfish, write
from tests.training.kills import BUSY, kill_and_resume, write_formats
from tests.training.test_runs import events

pytestmark = pytest.mark.slow


@pytest.fixture
def every_format(tmp_path, rows):
    return write_formats(tmp_path / "mix", rows[:330])


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself these signals")
@pytest.mark.parametrize(
    ("kind", "name"), [(CpuBackend, "SIGINT"), (ReferenceBackend, "SIGTERM"), (CpuBackend, "SIGHUP")]
)
def test_a_signal_saves_and_the_resumed_run_is_the_same(train, cli, every_format, monkeypatch, kind, name):
    number, backend = getattr(signal, name), "auto" if kind is CpuBackend else "reference"
    if signal.getsignal(number) == signal.SIG_IGN and name == "SIGHUP":
        pytest.skip("under nohup")
    settings = *BUSY, "train.steps=40", "train.val_every=3", f"data.train={every_format}", f"train.backend={backend}"
    train("whole", *settings)
    steps, step = [], kind.step

    def signalled(*arguments):
        steps.append(step(*arguments))
        if len(steps) in (7, 29):
            os.kill(os.getpid(), number)

    monkeypatch.setattr(kind, "step", signalled)
    assert train("broken", *settings)["ending"] == "interrupted"
    for _ in range(2):
        assert "warning: changed" not in cli("train", "resume=broken").err
    assert len(steps) == 40 and Path("broken/net.bin").read_bytes() == Path("whole/net.bin").read_bytes()
    assert [point.step for point in events("broken").Scalars("train/loss")] == list(range(1, 41))


@pytest.mark.parametrize("seed", [5, 7])
def test_a_run_killed_at_a_random_moment_resumes_to_the_same_net(every_format, tmp_path, seed):
    assert "last.pt" in kill_and_resume(every_format, tmp_path, random.Random(seed))


def test_a_run_resumes_from_another_folder(train, cli, trained, tmp_path, monkeypatch):
    shutil.copy(trained / "checkpoints" / "best.pt", "other.pt")
    train("run", "data.train=rows.csv", "elo.opponent=other.pt", "elo.games=2", "elo.nodes=20")
    monkeypatch.chdir("run")
    assert "step 14: Elo" in cli("train", "resume=.", "train.steps=14").err


def test_a_finished_run_is_extended_and_changes_are_named(train, cli, csv, rows):
    train("run")
    write(csv, as_csv(rows[:900]))
    notices = cli("train", "resume=run", "train.steps=20", "threads=2", "data.workers=3").err
    assert "data.workers was None, and is now 3" in notices
    assert "the data files" in notices and "threads changed from 1 to 2" in notices
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 20
    assert "keeps its model" in cli("train", "resume=run", "model.hidden=32", status=2).err


def test_other_rows_in_a_file_of_the_same_size_are_noticed(train, cli, tmp_path, rows):
    write(tmp_path / "a.bf", encode(positions_of(rows), ".bf"))
    train("run", "data.train=a.bf")
    write(tmp_path / "a.bf", encode(positions_of(rows[::-1]), ".bf"))
    assert "changed since the checkpoint: the data files" in cli("train", "resume=run", "train.steps=14").err


def test_the_best_loss_is_forgotten_when_the_loss_changes(train, cli):
    before = train("run")["best_val_loss"]
    assert "forgotten" in cli("train", "resume=run", "train.steps=14", "loss.result_weight=1").err
    assert json.loads(Path("run/summary.json").read_text())["best_val_loss"] > before
    assert load("run/checkpoints/best.pt").checkpoint.provenance["steps"] == 14


def test_a_folder_is_never_overwritten_or_shared(train, cli):
    train("run")
    assert "resume=run" in train("run", status=2)
    with claimed(Path("run")):
        assert "still going" in cli("train", "resume=run", status=2).err


def test_a_program_named_in_a_run_folder_is_not_started(train, cli):
    train("run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("opponent: null", f"opponent: {stockfish()}"))
    assert "never started" in cli("train", "resume=run", status=2).err
