import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from chesseval.files import claimed
from chesseval.formats.writers import as_table, encode
from chesseval.training.backends.cpu import CpuBackend
from chesseval.training.backends.reference import ReferenceBackend
from tests.formats.test_binary import WRITERS
from tests.support import as_csv, positions_of, python, stockfish, write
from tests.training.test_runs import events

BUSY = "train.steps=40 train.val_every=3 schedule=plateau schedule.patience=1 optim.lr=0.05 optim.average=0.9"
BUSY += " loss.result_weight_end=0.5 filter.random_skip=0.1 data.shuffle_rows=400 train.log_every=1 threads=2"


@pytest.fixture
def every_format(tmp_path, rows):
    for name, writer in WRITERS.items():
        write(tmp_path / "mix" / name, writer(rows[:330]))
    write(tmp_path / "mix" / "a.csv.zst", encode(positions_of(rows), ".csv.zst"))
    as_table(positions_of(rows)).write_parquet(tmp_path / "mix" / "a.parquet")
    return tmp_path / "mix"


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself these signals")
@pytest.mark.parametrize(("kind", "number"), [(CpuBackend, signal.SIGINT), (ReferenceBackend, signal.SIGTERM)])
def test_a_signal_saves_and_the_resumed_run_is_the_same(train, cli, every_format, monkeypatch, kind, number):
    settings = (
        *BUSY.split(),
        f"data.train={every_format}",
        "train.batch_size=256",
        f"train.backend={'auto' if kind is CpuBackend else 'reference'}",
    )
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


def test_a_killed_run_resumes_to_the_same_net(cli, every_format, tmp_path):
    settings = (
        f"data.train={every_format}",
        *BUSY.split(),
        "train.steps=150",
        "train.val_every=40",
        "train.checkpoint_every=4",
    )
    settings += "model.hidden=16", "train.batch_size=256", "data.holdout=0.2", "train.dashboard=false"
    cli("train", *settings, "run_dir=whole")
    process = python("train.py", *settings, f"run_dir={tmp_path / 'killed'}")
    while process.poll() is None and not Path("killed/checkpoints/last.pt").exists():
        time.sleep(0.01)
    time.sleep(0.1)
    process.kill()
    process.communicate()
    assert not Path("killed/net.bin").exists()
    cli("train", "resume=killed")
    assert Path("killed/net.bin").read_bytes() == Path("whole/net.bin").read_bytes()


def test_a_finished_run_is_extended_and_changes_are_named(train, cli, csv, rows):
    train("run")
    write(csv, as_csv(rows[:900]))
    notices = cli("train", "resume=run", "train.steps=20", "threads=2").err
    assert "the data files" in notices and "threads changed from 1 to 2" in notices
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 20
    assert "keeps its model" in cli("train", "resume=run", "model.hidden=32", status=2).err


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
