"""However a run ends, its net is sound, and going on loses none."""

import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from chesseval import load
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.netfile.checkpoint import Checkpoint
from tests.support import VAL, as_lines, played_rows, write

pytestmark = pytest.mark.slow

REAL = f"data.train={VAL}", "data.holdout=0.05", "train.batch_size=512", "model.hidden=32", "optim.lr=0.03"


def summary_of(name):
    return json.loads(Path(name, "summary.json").read_text())


def mover_bonus(path):
    near = [(fen, cp) for fen, cp, _ in played_rows() if abs(cp) <= 300]
    scores = load(path).evaluate([fen for fen, _ in near], quantised=True)
    return np.mean([(score - cp) * (1 if " w " in fen else -1) for score, (fen, cp) in zip(scores, near, strict=True)])


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself this signal")
@pytest.mark.parametrize("result_weight", [0, 0.5])
def test_every_net_of_a_run_is_centred_even_after_ctrl_c(train, monkeypatch, result_weight):
    step = CpuBackend.step

    def signalled(backend, batch, settings):
        step(backend, batch, settings)
        if settings.number == 130:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(CpuBackend, "step", signalled)
    often = "train.val_every=40", "train.checkpoint_every=40", f"loss.result_weight={result_weight}"
    assert train("run", *REAL, *often, "train.steps=999")["ending"] == "interrupted"
    for net in (Path("run/net.bin"), *Path("run/checkpoints").glob("*.pt")):
        assert abs(mover_bonus(net)) < 3, net


def test_a_net_that_learns_from_results_alone_is_centred_on_them(train, tmp_path):
    path = write(tmp_path / "results.csv", as_lines((fen, result) for fen, _, result in played_rows()))
    train("run", *REAL, f"data.train={path}", "train.steps=60", "schedule=constant", "schedule.settle=0")
    sign = np.array([1 if " w " in fen else -1 for fen, _, _ in played_rows()])
    scores = np.array(load("run").evaluate([fen for fen, _, _ in played_rows()]))
    errors = (0.5 + np.tanh(scores / 800) / 2 - [result for _, _, result in played_rows()]) * sign
    assert summary_of("run")["mover_bonus_removed_cp"] and abs(errors[np.abs(scores) < 300].mean()) < 0.005


def test_early_stopping_settles_from_the_best_weights_and_stays_stopped(train, cli):
    settings = *REAL, "train.steps=5000", "train.val_every=20", "train.early_stopping=3", "train.dashboard=true"
    summary = train("run", *settings)
    curve = json.loads(Path("run/history.json").read_text())["val/loss"]
    best_before = min(loss for step, loss in curve if step % 20 == 0 and step <= summary["steps"] and step % 250)
    assert summary["ending"] == "stopped early" and summary["val"]["loss"] < best_before
    assert abs(mover_bonus("run/net.bin")) < 3
    net = Path("run/net.bin").read_bytes()
    cli("train", "resume=run")
    assert (Path("run/net.bin").read_bytes(), summary_of("run")["steps"]) == (net, summary["steps"])


def test_without_last_pt_a_run_goes_on_from_its_newest_checkpoint_or_refuses(train, cli, monkeypatch):
    train("run", "train.checkpoint_every=5")
    nets = [Path("run", name).read_bytes() for name in ("net.bin", "checkpoints/best.pt")]
    for name in ("last", "step-000000012"):
        Path(f"run/checkpoints/{name}.pt").unlink()
    shutil.copytree("run", "bare")
    assert "steps 10 to 12" in cli("train", "resume=run").err and Path("run/net.bin").read_bytes() == nets[0]

    for path in Path("bare/checkpoints").glob("step-*"):
        path.unlink()
    assert "init_from=" in cli("train", "resume=bare", "train.steps=3", status=2).err
    assert [Path("bare", name).read_bytes() for name in ("net.bin", "checkpoints/best.pt")] == nets


@pytest.mark.parametrize("validations", ["train.val_every=3", "train.val_every=99", "data.holdout=0"])
def test_a_full_disk_leaves_no_net_without_a_checkpoint(train, cli, monkeypatch, validations):
    save = Checkpoint.save

    def too_large(checkpoint, *paths):
        if checkpoint.training:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(checkpoint, *paths)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", too_large)
        assert "No space left" in train("run", validations, status=1)
    assert not [*Path("run").glob("net.*"), *Path("run").rglob("*.pt")]
    cli("train", "resume=run")
    assert summary_of("run")["steps"] == 12


@pytest.mark.parametrize("is_huge", [False, True])
def test_resuming_notices_a_change_anywhere_in_a_file(train, cli, monkeypatch, is_huge):
    monkeypatch.setattr("chesseval.data.index.HASHED_BYTES", 1 << (10 if is_huge else 30), raising=False)
    cli("convert", VAL, "--out", "a.bf")
    train("run", "data.train=a.bf")
    write(Path("b.bf"), content := Path("a.bf").read_bytes())
    shutil.copystat("a.bf", "b.bf")
    Path("b.bf").replace("a.bf")
    assert "changed since the checkpoint: the data" not in cli("train", "resume=run", "train.steps=14").err
    write(Path("a.bf"), content[:-64] + content[-32:] + content[-64:-32])
    os.utime("a.bf", (1, 1))
    assert "changed since the checkpoint: the data" in cli("train", "resume=run", "train.steps=16").err


@pytest.mark.parametrize("length", ["train.steps", "train.epochs"])
def test_a_run_of_stages_by_share_is_extended_to_its_whole_length(train, cli, length):
    stages = "stages=[{share:0.5},{share:0.5}]", "train.steps=null"
    train("run", *stages, f"{length}=4")
    cli("train", "resume=run", f"{length}=8")
    steps = summary_of("run")["steps"]
    cli("train", "resume=run")
    assert steps == summary_of("run")["steps"] == train("whole", *stages, f"{length}=8")["steps"]


def test_a_run_on_the_cpu_of_apple_silicon_does_not_touch_cuda(train, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert train("run", "device=cpu", "train.val_every=3")["steps"] == 12
