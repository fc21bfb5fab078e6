"""The Triton kernels: on a GPU with whole batches, and otherwise in Triton's interpreter with a few rows."""

import os
from functools import cache

import chess
import numpy as np
import pytest
import torch

import chesseval
from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Step
from chesseval.board.fen import from_fens
from chesseval.data.batch import Batch
from chesseval.model.network import Network
from tests.backends.test_backends import assert_close, mixed_batch, setting, triton_backend
from tests.support import DEVICE, VAL, finished, game_rows, needs_gpu, positions_of, python, random_net

pytestmark = pytest.mark.slow

pytest.importorskip("triton")


@cache
def real_batch(few=12):
    """Some rows lack a score, some a result, some both."""
    batch = next(iter(chesseval.PositionVectorIterableDataset(VAL, 16_384 if DEVICE == "cuda" else few)))
    batch.cp[::3] = batch.result[::5] = torch.nan
    return batch


def both(net, batch, **loss):
    return (kind(*setting(net, batch, device=DEVICE, **loss)) for kind in (triton_backend, ReferenceBackend))


@pytest.mark.parametrize(
    "name", ["simple", "single", "buckets", "relu", "pairwise", "multilayer", "stockfish15", "threats"]
)
def test_outputs_and_gradients(name):
    batch = real_batch()
    fast, plain = both(random_net(name), batch)
    torch.testing.assert_close(fast.network(batch.to(DEVICE)), plain.network(batch.to(DEVICE)), atol=0.01, rtol=1e-5)
    assert_close(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.01)


@pytest.mark.parametrize("loss", [{}, {"kind": "power", "power": 2.6}, {"kind": "cross_entropy", "scale": 250}])
def test_losses_and_their_totals(loss):
    batch = real_batch()
    fast, plain = both(random_net("single", hidden=8), batch, **loss)
    assert_close(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.002)
    for backend in (fast, plain):
        backend.step(batch, Step(0.001, 0.3))
    assert fast.take_totals()() == pytest.approx(plain.take_totals()(), rel=1e-4)


def test_a_head_too_wide_to_fuse_goes_through_autograd():
    batch = real_batch(few=4)
    fast, plain = both(random_net("dense_crelu", hidden=8, dense=[200]), batch)
    assert_close(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.002)


@pytest.mark.parametrize("chunked", [96, 1])
def test_rows_that_many_positions_share(monkeypatch, chunked):
    """With 1, most chunks find no room."""
    monkeypatch.setattr("chesseval.backends.cuda.sums._CHUNKED_ENTRIES", chunked)
    fens = [f"4k3/8/8/8/8/8/{chess.square_file(n) or ''}P{7 - chess.square_file(n) or ''}/4K3 w - -" for n in range(8)]
    positions = from_fens(fens * 19)
    positions.cp[:] = np.random.default_rng(0).normal(200, 100, len(positions))
    fast, plain = both(random_net("single", hidden=8), batch := Batch.of(positions))
    assert_close(fast.gradients(batch, 0), plain.gradients(batch, 0), 0.002)


def test_the_unused_rows_of_a_large_table_are_not_touched(monkeypatch):
    monkeypatch.setattr("chesseval.backends.cuda.fused.LARGE_WEIGHTS", 0)
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda x, *size, **options: x.new_zeros(*size, **options) + 7)
    net, batch = random_net("buckets", hidden=8), real_batch(few=4)
    fast, plain = both(net, batch)
    assert_close(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.002)
    for backend in (fast, plain):
        backend.step(batch, Step(0.001, 0.3))
    moved = [(side.weights()["feature_weight"].cpu() != net.weights["feature_weight"]).any(1) for side in (fast, plain)]
    assert torch.equal(*moved) and not moved[0].all()


@pytest.mark.parametrize("model", [{}, {"perspectives": False, "mirror": False}])
def test_listed_rows_are_the_hosts(model):
    from chesseval.backends.cuda.listing import list_rows

    threats = {"name": "threats", "targets": {"pawn": "PNBRQK", "king": "PNBRQ"}, "mutual": True}
    net = random_net("threats", hidden=2, inputs=["threats", "pawn_pairs", threats], **model)
    layer = Network(net.architecture, net.weights).to(DEVICE)
    boards = torch.from_numpy(positions_of(game_rows()[:: 1 if DEVICE == "cuda" else 90]).boards).to(DEVICE)
    found, wanted = list_rows(layer, boards).padded().flatten(0, 1), layer.inputs(boards)[0].flatten(0, 1)
    assert [sorted(x[x >= 0].tolist()) for x in found.cpu()] == [sorted(x[x >= 0].tolist()) for x in wanted.cpu()]


def test_weights_that_are_not_finite_show_in_the_loss():
    net, batch = random_net("dense_crelu", hidden=8), real_batch(few=4)
    net.weights["l2_bias"][0, 0] = torch.nan
    backend = triton_backend(*setting(net, batch, device=DEVICE))
    backend.step(batch, Step(0.001))
    assert np.isnan(backend.take_totals()().loss)


@needs_gpu
@pytest.mark.parametrize(("name", "model"), [("buckets", {}), ("stockfish15", {}), ("dense_crelu", {"dense": [200]})])
def test_captured_steps_follow_the_reference(name, model):
    net, batches = random_net(name, **model), [real_batch()[:8192], real_batch()[8192:]]
    fast, plain = both(net, batches[0])
    for backend in (fast, plain):
        for step in range(16):
            backend.step(batches[step % 2], Step(0.0001 * step, step / 16, settling=step > 7))
    assert fast.take_totals()() == pytest.approx(plain.take_totals()(), rel=0.01)
    moved = (
        {"moved": side.weights()["feature_weight"].cpu() - net.weights["feature_weight"]} for side in (fast, plain)
    )
    assert_close(*moved, 0.1)


@needs_gpu
def test_the_feature_transformer_gives_a_cpus_sums_and_gradients():
    layer, batch, found = chesseval.FeatureTransformer(96, ["threats"], mirror=True), mixed_batch(), []
    slopes = torch.randn(len(batch), 2, 96, generator=torch.Generator().manual_seed(0)) * 1e-7
    for device in ("cpu", "cuda"):
        layer.to(device).zero_grad()
        (sums := layer(batch.to(device))).backward(slopes.to(device))
        found.append(
            {name: x.grad.cpu().clone() for name, x in layer.named_parameters()} | {"sums": sums.detach().cpu()}
        )
    assert_close(*found, 0.001)


def test_the_kernels_compile_for_five_cards_and_fit_their_shared_memory(tmp_path):
    settings = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    cards = "sm_75", "sm_89", "sm_90", "sm_120", "gfx1100"
    out, _ = finished(python("-m", "tests.backends.compile_triton", *cards, env=settings))
    assert len(set(out.splitlines())) == len(cards) * 17
