"""Every fast path against the plain PyTorch model."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from chesseval.config.run import LossConfig, OptimConfig
from chesseval.data.batch import Batch
from chesseval.model.network import Network
from chesseval.model.tiled import TiledNetwork
from chesseval.runtime.threads import ThreadPool
from chesseval.training.backends.base import Setup, State
from chesseval.training.backends.choice import disagreement
from chesseval.training.backends.cpu import CpuBackend
from chesseval.training.backends.reference import ReferenceBackend
from chesseval.training.world import World
from tests.support import MODELS, finished, game_rows, positions_of, python, random_net


class OwnHalf:
    """Only the pieces on the side's own half of the board."""

    size = 384

    def index(self, king, piece, square):
        return 32 * piece + square if square < 32 else -1


def mixed_batch(step=1):
    """Some rows lack a score, some a result, some both."""
    positions = positions_of(game_rows()[::step])
    positions.cp[::3] = positions.result[::5] = np.nan
    return Batch.of(positions)


def setting(net, batch, threads=1, device="cpu", **loss):
    return Setup(
        net.architecture,
        LossConfig(**loss),
        OptimConfig(),
        len(batch),
        World(device=torch.device(device), threads=threads),
    ), State.fresh(net.weights)


def assert_close(found, wanted, tolerance):
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        assert values.norm() > 0, name
        assert (found[name] - values).norm() <= tolerance * values.norm(), name


@pytest.mark.parametrize("name", [*MODELS, "custom"])
def test_cpu_outputs_and_gradients(name):
    net, batch = random_net("simple", OwnHalf()) if name == "custom" else random_net(name), mixed_batch()
    tiled = TiledNetwork(net.architecture, ThreadPool(2), capacity=500)
    tiled.load(net.weights)
    wanted = Network(net.architecture, net.weights)(batch.x).detach()[:, 0]
    np.testing.assert_allclose(tiled.predict(batch.x.numpy()), wanted, atol=0.01)
    fast, plain = (kind(*setting(net, batch, threads=3)) for kind in (CpuBackend, ReferenceBackend))
    assert_close(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.005)  # the deltas have 16 bits


@pytest.mark.parametrize("loss", [{}, {"kind": "power", "power": 2.6}, {"kind": "cross_entropy", "scale": 250}])
@pytest.mark.parametrize(("name", "threads"), [("simple", 1), ("buckets", 5), ("multilayer", 2)])
def test_cpu_steps_follow_torchs_adamw(name, threads, loss):
    net, batch = random_net(name), mixed_batch()
    fast, plain = (kind(*setting(net, batch, threads, **loss)) for kind in (CpuBackend, ReferenceBackend))
    used = {layer: gradient.abs() > 1e-6 for layer, gradient in plain.gradients(batch, 0.3).items()}
    for backend in (fast, plain):
        for _ in range(3):
            backend.step(batch, 0.001, 0.3)
    assert fast.take_totals() == pytest.approx(plain.take_totals(), rel=2e-3)
    moved = (
        {layer: (own - net.weights[layer]) * used[layer] for layer, own in backend.weights().items()}
        for backend in (fast, plain)
    )
    assert_close(*moved, 0.05)


@pytest.mark.parametrize("kind", [CpuBackend, ReferenceBackend])
def test_rows_without_labels_change_nothing_and_weights_are_clipped(kind):
    net, batch = random_net("simple"), mixed_batch()
    labelled = (batch.cp_mask | batch.result_mask)[:, 0]
    backend = kind(*setting(net, batch))
    assert_close(
        backend.gradients(batch, 0.3),
        backend.gradients(Batch(batch.x[labelled], batch.cp[labelled], batch.result[labelled]), 0.3),
        1e-4,
    )
    backend.step(batch, 50, 0.3)
    for name, values in backend.weights().items():
        assert values.abs().max() == pytest.approx(net.architecture.layers[name].limit)


@pytest.mark.parametrize(
    "change", [{"kind": "power"}, {"kind": "cross_entropy"}, {"scale": 200}, {"result_weight": 0.5}]
)
def test_every_loss_option_changes_the_gradient(change):
    net, batch = random_net("simple"), mixed_batch()
    a, b = (
        CpuBackend(*setting(net, batch, **loss)).gradients(batch, loss.get("result_weight", 0)) for loss in ({}, change)
    )
    assert (a["out_weight"] - b["out_weight"]).norm() > 0.05 * a["out_weight"].norm()


DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("name", ["simple", "single", "buckets", "pairwise", "stockfish15"])
def test_triton_outputs_and_gradients(name):
    pytest.importorskip("triton")
    from chesseval.training.backends.gpu import TritonBackend

    net, batch = random_net(name), mixed_batch(step=70)
    fast, plain = (kind(*setting(net, batch, device=DEVICE)) for kind in (TritonBackend, ReferenceBackend))
    boards = batch.x.to(DEVICE)
    torch.testing.assert_close(fast.network(boards), plain.network(boards), atol=0.01, rtol=0)
    assert_close(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.01 if DEVICE == "cuda" else 1e-4)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_captured_steps_follow_the_reference():
    from chesseval.training.backends.gpu import TritonBackend

    net, batch = random_net("buckets"), mixed_batch()
    fast, plain = (kind(*setting(net, batch, device=DEVICE)) for kind in (TritonBackend, ReferenceBackend))
    for backend in (fast, plain):
        for step in range(10):
            backend.step(batch, 0.0002 * step, step / 10)
    assert fast.take_totals() == pytest.approx(plain.take_totals(), rel=0.01)


def test_a_backend_that_is_wrong_or_fails_is_found_out():
    class Wrong(ReferenceBackend):
        def gradients(self, batch, result_weight):
            return super().gradients(replace(batch, cp=-batch.cp), result_weight)

    net, batch = random_net("simple"), mixed_batch(step=9)
    assert disagreement(ReferenceBackend, *setting(net, batch), batch) is None
    assert "differs" in disagreement(Wrong, *setting(net, batch), batch)
    assert "ZeroDivisionError" in disagreement(lambda *_: 1 / 0, *setting(net, batch), batch)


def test_triton_kernels_compile_for_sm80_and_sm90(tmp_path):
    pytest.importorskip("triton")
    settings = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    out, _ = finished(python("-m", "tests.kernels.compile_triton", env=settings))
    assert len(out.splitlines()) == 10
