"""Whole runs with `device=cuda`, under the stand-in. Each is the second rank of its machine, and so has card 1."""

import json
import threading
import time
from pathlib import Path

import pytest
import torch

import chesseval
from chesseval.backends import devices
from tests.support import DEVICE, finished, write
from tests.training.test_custom_classes import HEAD, LOSS, OPTIM
from tests.training.test_distributed import ranks

pytest.importorskip("triton")
from tests.gpu import stand_in

pytestmark = [pytest.mark.slow, pytest.mark.skipif(DEVICE == "cuda", reason="the real card is tested instead")]

TINY = "data.train=few.csv data.val=val.csv data.check=false filter=none threads=1 model.hidden=8 train.batch_size=2"
TINY += " optim.lr=0.002 schedule=constant schedule.warmup=0 schedule.settle=0 train.steps=5"
THREATS = "{name:threats,targets:{pawn:P,knight:'',bishop:'',rook:'',queen:''}}"  # few rows, for the interpreter
ONE_VIEW = "model.perspectives=false", "train.dashboard=false"  # The interpreter takes half as long.


@pytest.fixture
def _rows():
    fens = [f"8/4k3/8/5p2/4P3/{n}P{7 - n}/{piece}7/4K3 w - - 0 40" for n, piece in enumerate("NbRqBn", 1)]
    endings = [f"{fen},{90 * n - 200},{n % 3 / 2}\n" for n, fen in enumerate(fens)]
    write(Path("few.csv"), "".join(endings[:4]))
    write(Path("val.csv"), "".join(endings[4:]))


@pytest.fixture
def machine(monkeypatch, _rows):
    for name, value in {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    for verdict in (devices.card_problem, devices.triton_problem):
        verdict.cache_clear()
    with stand_in.two_cards() as machine:
        yield machine
    for verdict in (devices.card_problem, devices.triton_problem):
        verdict.cache_clear()


@pytest.fixture
def run(cli):
    def run(name, *overrides, device="cuda"):
        said = cli("train", *TINY.split(), f"device={device}", f"run_dir={name}", *overrides).err
        return json.loads(Path(name, "summary.json").read_text()) | {"said": said}

    return run


def weights(name):
    return torch.load(Path(name, "checkpoints/last.pt"))["weights"]


def assert_trained_alike(name, other, start):
    for key, wanted in weights(other).items():
        assert (weights(name)[key] - wanted).norm() <= 0.1 * (wanted - weights(start)[key]).norm() + 1e-6, key


def assert_like_a_cpu(run, name, *overrides):
    run("cpu", *overrides, "train.backend=reference", device="cpu")
    run("start", *overrides, "train.steps=0", device="cpu")
    assert_trained_alike(name, "cpu", "start")


def test_the_stand_in_refuses_what_cuda_refuses(machine):
    ours, theirs, graph = torch.ones(2, device="cuda:1"), torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    for fault in (lambda: ours + theirs, lambda: ours + torch.ones(2), ours.numpy):
        with pytest.raises((RuntimeError, TypeError)):
            fault()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        theirs += 2 * theirs
    assert theirs.tolist() == [1, 1] and ours.new_empty(1).isnan().all()
    graph.replay()
    graph.replay()
    assert theirs.tolist() == [9, 9] and machine.contexts == {0, 1}
    with pytest.raises(RuntimeError, match="capture"), torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        theirs.sum().item()


def test_a_taught_run_keeps_to_its_card_and_resumes(machine, run, cli):
    run("teacher", "train.steps=0", f"model.inputs=[{THREATS}]", *ONE_VIEW, device="cpu")
    settings = "data.teacher=teacher", "loss.result_weight=0.5", "loss.scale=400", "train.checkpoint_every=2"
    summary = run("whole", *settings, "model.perspectives=false")
    assert (summary["backend"], machine.contexts) == ("triton", {1}) and machine.launches["_threats"]
    assert machine.replays >= 3 and "without" not in summary["said"] and "plain PyTorch" not in summary["said"]
    assert_like_a_cpu(run, "whole", *settings, *ONE_VIEW)
    cli("train", "resume=whole/checkpoints/step-000000004.pt", "run_dir=resumed")
    assert Path("resumed/net.bin").read_bytes() == Path("whole/net.bin").read_bytes()


def test_shuffling_and_saving_open_no_context_on_another_card(machine, run):
    run("run", *ONE_VIEW, "train.backend=reference", "train.checkpoint_every=2")
    assert machine.contexts == {1}


def test_a_users_head_loss_and_optimiser(machine, run):
    own = HEAD, LOSS, OPTIM, "train.steps=2", "train.dashboard=false"
    assert run("run", *own)["backend"] == "triton" and machine.contexts == {1} and machine.launches["_sum_rows"]


@pytest.mark.parametrize("make", [lambda: chesseval.FeatureTransformer(8), lambda: chesseval.build("model.hidden=8")])
def test_a_module_works_on_a_card_that_is_not_current(machine, make):
    batch, module, found = next(iter(chesseval.PositionVectorIterableDataset("few.csv", 2))), make(), []
    for device in ("cpu", "cuda:1"):
        module.to(device).zero_grad()
        module(batch.to(device)).square().sum().backward()
        found.append([values.grad.cpu().clone() for values in module.parameters()])
    torch.testing.assert_close(*found, rtol=0.01, atol=1e-3 * max(float(x.abs().max()) for x in found[0]))
    assert machine.contexts == {1}


def test_an_old_card_trains_and_teaches_in_plain_pytorch(machine, run):
    machine.capability = 61
    run("teacher", "train.steps=0", *ONE_VIEW, device="cpu")
    summary = run("run", "data.teacher=teacher", *ONE_VIEW)
    assert summary["backend"] == "reference" and "sm_61" in summary["said"]


def test_graphs_can_be_turned_off(machine, run):
    run("run", "train.cuda_graphs=false", "train.steps=3", *ONE_VIEW)
    assert machine.launches["tail"] and not machine.captures


SETTLING = "train.steps=6", "schedule.settle=0.5", *ONE_VIEW  # The last three steps have a graph of their own.


def test_a_later_capture_waits_for_a_save(machine, run, monkeypatch):
    save, is_saving, overlaps = torch.save, threading.Event(), []

    def slowly(*arguments):
        if threading.current_thread() is not threading.main_thread() and len(overlaps) < 2:
            is_saving.set()
            time.sleep(0.5)
            is_saving.clear()
        save(*arguments)

    def on_capture():
        if Path("run").exists():
            overlaps.append(is_saving.wait(0.2))

    monkeypatch.setattr(torch, "save", slowly)
    machine.on_capture = on_capture
    run("run", *SETTLING, "train.checkpoint_every=5")
    assert overlaps == [False, False]


def test_after_a_failed_capture_the_steps_go_on_in_their_own_stream(machine, run):
    machine.on_capture = lambda: Path("run").exists() and setattr(machine, "void_captures", [machine.captures])
    assert "could not be captured" in run("run", *SETTLING)["said"]
    assert torch.cuda.current_stream() is machine.default_streams[1]
    assert_like_a_cpu(run, "run", *SETTLING)


@pytest.mark.parametrize(
    ("fault", "lost", "backend"),
    [
        ({"replayed": lambda nodes: nodes[:-4]}, ["a CUDA graph"], "triton"),
        ({"broken_kernels": ["tail"]}, ["a CUDA graph", "the fused kernels"], "triton"),
        (
            {"idle_kernels": ["_update"]},
            ["a CUDA graph", "the fused kernels", "the first layer's kernels"],
            "reference",
        ),
    ],
    ids=["a graph without the optimiser", "a head that does not compile", "an optimiser that does nothing"],
)
def test_a_fault_costs_only_the_rungs_that_have_it(machine, run, fault, lost, backend):
    vars(machine).update(fault)
    summary = run("run", "train.steps=4", *ONE_VIEW)
    assert_like_a_cpu(run, "run", "train.steps=4", *ONE_VIEW)
    warnings = [line.partition("without ")[2].partition(",")[0] for line in summary["said"].splitlines()]
    assert (summary["backend"], list(filter(None, warnings))) == (backend, lost)


def test_two_ranks_with_large_tables_send_only_the_rows_in_use(_rows, run):
    """Unused rows hold rubbish, which must reach neither the other rank nor the weights."""
    large = (
        f"model.inputs=[{THREATS},pawn_pairs]",
        "model.mirror=true",
        "train.steps=4",
        "train.batch_size=4",
        *ONE_VIEW,
    )
    overrides = *TINY.split(), *large, "device=cuda", "run_dir=run"
    processes = ranks("-m", "tests.gpu.rank", Path.cwd(), "train", *overrides)
    for rank, said in enumerate([finished(process)[0] for process in processes]):
        facts = json.loads(said.splitlines()[-1])
        assert max(facts["zeroed"], facts["exchanged"]) < 4560 * 8 / 4, facts  # a quarter of the pawn pairs' table
        assert facts["contexts"] == [rank] and facts["replays"] >= 4
    assert_like_a_cpu(run, "run", *large)
