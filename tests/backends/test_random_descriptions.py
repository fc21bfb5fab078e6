"""Every consumer of a description, on descriptions that nobody wrote."""

import numpy as np
import pytest
import torch

from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.backends.cpu.mixed import NumbaAutogradBackend
from chesseval.backends.cpu.network import TiledNetwork
from chesseval.netfile.evaluator import Evaluator, load
from chesseval.netfile.writing import export
from tests.backends.test_backends import mixed_batch, setting, triton_backend
from tests.descriptions import random_described_net
from tests.play.test_engine import scores_along
from tests.support import DEVICE, game_rows


def assert_same_gradients(found, wanted, tolerance):
    assert found.keys() == wanted.keys() and wanted["feature_weight"].norm() > 0
    for name, values in wanted.items():
        assert (found[name] - values).norm() <= tolerance * values.norm() + 1e-7, name


@pytest.mark.parametrize("seed", range(40))
def test_the_reference_the_cpu_backend_the_integer_pass_and_the_engine_agree(seed, tmp_path):
    net, batch = random_described_net(seed), mixed_batch(step=4)
    plain, boards = ReferenceBackend(*setting(net, batch)), batch.x.numpy()
    floats = plain.network(batch).detach()[:, 0].numpy()
    assert floats.std() > 0.1

    tiled = TiledNetwork(net.architecture, 2, capacity=300)
    tiled.load(net.weights)
    np.testing.assert_allclose(tiled.predict(boards), floats, atol=0.01, rtol=1e-4)
    gradients = plain.gradients(batch, 0.3)
    assert_same_gradients(CpuBackend(*setting(net, batch, threads=3)).gradients(batch, 0.3), gradients, 0.01)
    assert_same_gradients(NumbaAutogradBackend(*setting(net, batch)).gradients(batch, 0.3), gradients, 1e-4)

    integers, rows = Evaluator(net), game_rows()[:330]
    np.testing.assert_allclose(integers.score_boards(boards, quantised=True), floats, atol=2.5, rtol=0.002)
    assert scores_along(integers, rows) == integers.evaluate([row.fen for row in rows], quantised=True)

    export(net, tmp_path / "net.bin")
    stored = load(tmp_path / "net.bin", trust_code=True)
    assert (stored.score_boards(boards, quantised=True) == integers.score_boards(boards, quantised=True)).all()


@pytest.mark.parametrize("seed", range(40 if DEVICE == "cuda" else 12))
def test_triton_agrees_with_the_reference(seed):
    net, batch = random_described_net(seed), mixed_batch(step=1 if DEVICE == "cuda" else 190)
    fast, plain = (kind(*setting(net, batch, device=DEVICE)) for kind in (triton_backend, ReferenceBackend))
    torch.testing.assert_close(fast.network(batch.to(DEVICE)), plain.network(batch.to(DEVICE)), atol=0.01, rtol=1e-4)
    assert_same_gradients(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.01)
