"""Every fast path against the plain PyTorch model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import chesseval
from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import BackendState, Setup, Step
from chesseval.backends.cpu.arrangement import labels_of
from chesseval.backends.cpu.backend import LEAST_SAMPLED_BATCH, UNSAMPLED_STEPS, CpuBackend
from chesseval.backends.cpu.layout import LEVELS
from chesseval.backends.cpu.network import TiledNetwork
from chesseval.backends.trial import Trial
from chesseval.config.optim import OptimConfig
from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.model.network import Network
from chesseval.model.tensors import on_host
from chesseval.training.world import World
from tests.support import DEVICE, MODELS, OwnHalf, game_rows, positions_of, random_net


def mixed_batch(step=1):
    """Some rows lack a score, some a result, some both."""
    positions = positions_of(game_rows()[::step])
    positions.cp[::3] = positions.result[::5] = np.nan
    return Batch.of(positions)


def setting(net, batch, threads=1, device="cpu", **loss):
    return Setup(
        net.architecture,
        LossConfig.outside_a_run(**loss),
        OptimConfig(lr=0.008, weight_decay=0.2),
        len(batch),
        World(device=torch.device(device), threads=threads),
    ), BackendState(net.weights)


def assert_close(found, wanted, tolerance):
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        assert values.norm() > 0, name
        assert (found[name] - values).norm() <= tolerance * values.norm(), name


@pytest.mark.parametrize("name", [*MODELS, "custom", {"hidden": 4, "features": {"_target_": "tests.classes.Wide"}}])
def test_cpu_outputs_and_gradients(name):
    net, batch = random_net("simple", OwnHalf()) if name == "custom" else random_net(name), mixed_batch()
    tiled = TiledNetwork(net.architecture, 2, capacity=500)
    tiled.load(net.weights)
    wanted = Network(net.architecture, net.weights)(batch.x).detach()[:, 0]
    np.testing.assert_allclose(tiled.predict(batch.x.numpy()), wanted, atol=0.01)
    fast, plain = (kind(*setting(net, batch, threads=3)) for kind in (CpuBackend, ReferenceBackend))
    assert_close(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.005)  # the deltas have 16 bits


@pytest.mark.parametrize("activation", ["crelu", "screlu", "pairwise"])
@pytest.mark.parametrize("hidden", [16, 88])
def test_weights_loaded_before_leave_nothing_in_the_padding(activation, hidden):
    net, batch = random_net({"hidden": hidden, "activation": activation}), mixed_batch(5)
    tiled = TiledNetwork(net.architecture, 1, capacity=500)
    tiled.load({name: values.abs() for name, values in net.weights.items()})
    tiled.load(net.weights)
    wanted = Network(net.architecture, net.weights)(batch.x).detach()[:, 0]
    np.testing.assert_allclose(tiled.predict(batch.x.numpy()), wanted, atol=0.01)


@pytest.mark.parametrize("loss", [{}, {"kind": "power", "power": 2.6}, {"kind": "cross_entropy", "scale": 250}])
@pytest.mark.parametrize(
    ("name", "threads"), [("simple", 1), ("buckets", 5), ("multilayer", 2), (MODELS["threats"] | {"dense": [8]}, 2)]
)
def test_cpu_steps_follow_the_references(name, threads, loss):
    net, batch = random_net(name), mixed_batch()
    fast, plain = (kind(*setting(net, batch, threads, **loss)) for kind in (CpuBackend, ReferenceBackend))
    used = {layer: gradient.abs() > 1e-6 for layer, gradient in plain.gradients(batch, 0.3).items()}
    for backend in (fast, plain):
        for _ in range(3):
            backend.step(batch, Step(0.001, 0.3))
    assert fast.take_totals()() == pytest.approx(plain.take_totals()(), rel=2e-3)
    moved = (
        {layer: (values - net.weights[layer]) * used[layer] for layer, values in backend.weights().items()}
        for backend in (fast, plain)
    )
    assert_close(*moved, 0.05)


def triton_backend(setup, state):
    pytest.importorskip("triton")
    from chesseval.backends.cuda.backend import GraphBackend, TritonBackend

    return (TritonBackend if setup.runs_user_code else GraphBackend)(setup, state)


BACKENDS = [(CpuBackend, "cpu"), (ReferenceBackend, "cpu"), (triton_backend, DEVICE)]


@pytest.mark.parametrize(("kind", "device"), BACKENDS)
def test_steps_are_torchs_adamw_but_for_rows_that_the_batch_lacks(kind, device):
    net, rows = random_net("dense_crelu", hidden=8, piece_square={"lr": 2, "weight_decay": 3}), mixed_batch()
    first, second = (rows[torch.tensor(chosen)] for chosen in ([1, 2, 4, 7], [101, 103, 104, 106]))
    setup, state = setting(net, first, device=device)
    backend, plain = kind(setup, state), Network(net.architecture, net.weights)
    groups = [
        {"params": [values], **({"lr": 0.02, "weight_decay": 3} if name.startswith("feature") else {})}
        for name, values in plain.layers.items()
    ]
    for group, name in zip(groups, plain.layers, strict=True):
        group |= {"lr": 0.03, "weight_decay": 0} if name.startswith("out") else {}
    optimiser = torch.optim.AdamW(groups, lr=0.01, weight_decay=setup.optim.weight_decay)
    for batch in (first, second):
        before = backend.weights()["feature_weight"].cpu()
        backend.step(batch, Step(0.01))
        optimiser.zero_grad()
        chesseval.loss(plain(batch), batch).backward()
        optimiser.step()
        present = torch.isin(torch.arange(768), plain.inputs(batch.x)[0])
        with torch.no_grad():
            plain.layers["feature_weight"][~present] = before[~present]
        assert torch.equal(backend.weights()["feature_weight"].cpu()[~present], before[~present])
        assert 10 < present.sum() < 99
    moved = ({name: x.cpu() - net.weights[name] for name, x in side.weights().items()} for side in (backend, plain))
    assert_close(*moved, 0.03)


@pytest.mark.parametrize(("kind", "device"), BACKENDS)
def test_while_settling_the_heads_integers_stand_still_and_all_else_learns(kind, device):
    net, batch = random_net("dense_crelu", hidden=8), mixed_batch(step=200)
    backend = kind(*setting(net, batch, device=device))
    for _ in range(2):
        backend.step(batch, Step(0.02, settling=True))
    weights = on_host(backend.weights())
    assert torch.equal(weights.pop("l1_weight"), (net.weights["l1_weight"] * 64).round() / 64)
    assert not any(torch.equal(values, net.weights[name]) for name, values in weights.items())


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
    backend.step(batch, Step(50, 0.3))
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


def test_a_backend_that_is_wrong_or_fails_is_found_out():
    class Wrong(ReferenceBackend):
        def gradients(self, batch, result_weight):
            return super().gradients(replace(batch, cp=-batch.cp), result_weight)

    net, batch = random_net("simple"), mixed_batch(step=9)
    setup, state = setting(net, batch)
    trial = Trial(setup, state, batch)
    assert trial.disagreement(ReferenceBackend, setup) is trial.disagreement(CpuBackend, setup) is None
    assert "differs" in trial.disagreement(Wrong, setup)
    assert "ZeroDivisionError" in trial.disagreement(lambda *_: 1 / 0, setup)


def test_a_batch_of_several_spans_with_one_huge_error_keeps_its_gradient():
    net, batch = random_net("multilayer"), mixed_batch()
    batch = batch[torch.arange(3000) % len(batch)]
    batch = replace(batch, cp=Network(net.architecture, net.weights)(batch.x).detach() + 10)
    batch.cp[1234] += 3000
    fast, plain = (kind(*setting(net, batch, threads=2)) for kind in (CpuBackend, ReferenceBackend))
    rounding = (2 * len(batch) / 12) ** 0.5 / LEVELS  # of all views' deltas, beside the largest alone
    assert_close(fast.gradients(batch, 0), plain.gradients(batch, 0), rounding)


def sampling_backend(net, batch, seed=0, threads=2):
    """It has taken steps that moved nothing, and samples from now on."""
    setup, state = setting(net, batch, threads)
    backend = CpuBackend(replace(setup, batch_size=LEAST_SAMPLED_BATCH, gradient_sampling=0.75, seed=seed), state)
    for _ in range(UNSAMPLED_STEPS):
        backend.step(batch, Step(0, 0.3))
    return backend


@pytest.mark.parametrize("name", ["simple", "stockfish15", "threats"])
def test_a_sampled_gradient_comes_from_fewer_rows_and_is_the_references_on_average(name):
    net, batch = random_net(name), mixed_batch()
    wanted, backend = ReferenceBackend(*setting(net, batch)).gradients(batch, 0.3), sampling_backend(net, batch)
    given, draws = (batch.x.numpy(), labels_of(batch, 0.3)), []
    for seed in range(64):
        draws.append(backend.mean_gradients(backend._net.learn(backend._net.kernel_batch(*given, seed))))
        assert 0.3 < backend._net.deltas.uses.live_counts.sum() / (2 * len(batch)) < 0.8
    for layer, values in wanted.items():
        each = torch.stack([draw[layer] for draw in draws])
        by_chance = (each.var(dim=0).sum() / len(each)).sqrt()
        assert (each.mean(dim=0) - values).norm() <= 3 * by_chance + 0.005 * values.norm(), layer
        assert by_chance < 0.2 * values.norm() or values.numel() < 10, layer
    assert_close(backend.gradients(batch, 0.3), wanted, 0.005)


def test_sampling_follows_the_seed_and_goes_on_from_a_saved_state():
    net, batch = random_net("multilayer"), mixed_batch()
    first, other = sampling_backend(net, batch), sampling_backend(net, batch, seed=1)
    resumed = CpuBackend(first._setup, first.state())
    for backend in (first, other, resumed):
        for _ in range(3):
            backend.step(batch, Step(0.001, 0.3))
    weights = [backend.weights()["feature_weight"] for backend in (first, other, resumed)]
    assert torch.equal(weights[0], weights[2]) and not torch.equal(weights[0], weights[1])


def test_second_moments_in_16_bits_follow_changes_far_below_their_last_bit():
    net, batch = random_net("simple", hidden=8), mixed_batch(step=100)
    setup, state = setting(net, batch)
    backend = CpuBackend(setup, state)
    grad = backend.gradients(batch, 0)["feature_weight"]
    for _ in range(2000):
        backend.step(batch, Step(0))
    found = backend.state().optimiser["square"]["feature_weight"]
    assert float(found.sum() / grad.square().sum()) == pytest.approx(1 - setup.optim.beta2**2000, rel=0.03)


@pytest.mark.parametrize("name", ["buckets", "threats", "stockfish15"])
def test_a_result_does_not_depend_on_which_thread_took_which_task(name):
    net, batch = random_net(name), mixed_batch()
    backends = [sampling_backend(net, batch, threads=7) for _ in range(2)]
    for _ in range(10):
        for backend in backends:
            backend.step(batch, Step(0.001, 0.3))
    torch.testing.assert_close(*(backend.weights() for backend in backends), rtol=0, atol=0)
