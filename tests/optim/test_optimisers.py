"""Each optimiser on each backend, against a form written here, which is fed the backend's own gradients."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from chesseval import ChessevalError, load
from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Step
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.config.optim import ScheduleConfig
from chesseval.model.tensors import on_host
from chesseval.optim.average import AVERAGE_EVERY, averaged
from chesseval.optim.schedule import lr_factor
from tests.backends.test_backends import BACKENDS, assert_close, mixed_batch, setting
from tests.support import random_net

LR = 0.002


def backend_of(kind, device, net, batch, /, **optim):
    setup, state = setting(net, batch, device=device)
    return kind(replace(setup, optim=replace(setup.optim, output_lr=1, output_decay=1, **optim)), state)


def moved(weights, net, names):
    return {name: weights[name].cpu() - net.weights[name] for name in names}


def few(kind, device):
    """Triton's interpreter is slow."""
    return mixed_batch(step=1 if kind in (CpuBackend, ReferenceBackend) or device == "cuda" else 400)


@pytest.mark.parametrize(("kind", "device"), BACKENDS)
def test_weight_decay_shrinks_a_weight_that_has_no_gradient(kind, device):
    net, batch = random_net("simple", hidden=8), mixed_batch(step=400)
    net.weights["feature_bias"][0] = -3.5  # a dead unit
    backend = backend_of(kind, device, net, batch, weight_decay=2, tensors={"feature_bias": {"weight_decay": 1}})
    backend.step(batch, Step(0.05))
    weights = on_host(backend.weights())
    assert weights["out_weight"][0, 0].item() == pytest.approx(net.weights["out_weight"][0, 0].item() * 0.9, rel=1e-4)
    assert weights["feature_bias"][0].item() == pytest.approx(-3.5 * 0.95, rel=1e-4)


@pytest.mark.parametrize(("kind", "device"), BACKENDS)
def test_ranger_is_torchs_radam_that_looks_ahead(kind, device):
    net, batch = random_net("simple", hidden=8), few(kind, device)
    backend = backend_of(kind, device, net, batch, kind="ranger", beta2=0.9, weight_decay=0.5)
    used = backend.gradients(batch, 0)["feature_weight"].any(dim=1, keepdim=True)
    fast, slow = ({name: values.clone() for name, values in net.weights.items()} for _ in range(2))
    radam = torch.optim.RAdam(fast.values(), 5 * LR, (0.9, 0.9), weight_decay=0.5, decoupled_weight_decay=True)
    for step in range(1, 9):
        for name, grad in backend.gradients(batch, 0).items():
            fast[name].grad = grad
        backend.step(batch, Step(5 * LR))
        radam.step()
        for name in fast if step % 6 == 0 else ():
            fast[name].copy_((slow[name] + fast[name]) / 2)
    fast["feature_weight"] = torch.where(used, fast["feature_weight"], net.weights["feature_weight"])
    assert_close(moved(backend.weights(), net, fast), moved(fast, net, fast), 0.02)


class PlainSoap:
    """On the matrix as one long vector, in float64."""

    def __init__(self, rows, columns):
        self.products, self.basis = [np.zeros((rows, rows)), np.zeros((columns, columns))], np.eye(rows * columns)
        self.mean, self.square = np.zeros((2, rows * columns))

    def direction(self, grad, step):
        if step in (9, 17):
            basis = np.kron(*(np.linalg.eigh(matrix)[1] for matrix in self.products))
            self.basis, self.square = basis, (basis.T @ self.basis) ** 2 @ self.square
        self.products = [0.99 * self.products[0] + grad @ grad.T, 0.99 * self.products[1] + grad.T @ grad]
        self.mean = 0.9 * self.mean + 0.1 * grad.ravel()
        self.square = 0.999 * self.square + 0.001 * (self.basis.T @ grad.ravel()) ** 2
        inner = self.basis.T @ self.mean / (1 - 0.9**step) / (np.sqrt(self.square / (1 - 0.999**step)) + 1e-8)
        return (self.basis @ inner).reshape(grad.shape)


@pytest.mark.parametrize(("kind", "device"), BACKENDS)
def test_soap_is_adam_in_the_eigenbasis(kind, device):
    net, rows = random_net("dense_crelu", hidden=4, dense=[3], output_buckets=1), mixed_batch()
    size = len(few(kind, device)[::20])
    batches = [rows[step :: len(rows) // max(size, 3)][: max(size, 3)] for step in range(20 if size > 3 else 11)]
    backend = backend_of(kind, device, net, batches[0], kind="soap", weight_decay=0)
    plain, wanted = PlainSoap(3, 8), net.weights["l1_weight"].double().numpy()
    for step, batch in enumerate(batches, 1):
        wanted = wanted - LR * plain.direction(backend.gradients(batch, 0)["l1_weight"][0].double().numpy(), step)
        backend.step(batch, Step(LR))
    wanted = {"l1_weight": torch.from_numpy(wanted).float()}
    assert_close(moved(backend.weights(), net, wanted), moved(wanted, net, wanted), 0.02)


@pytest.mark.parametrize("optimiser", ["ranger", "soap"])
@pytest.mark.parametrize("kind", [CpuBackend, ReferenceBackend])
def test_an_optimiser_goes_on_from_its_state_bit_for_bit(kind, optimiser):
    net, batch = random_net("buckets", dense=[4]), mixed_batch(step=9)
    setup, state = setting(net, batch)
    whole = broken = kind(setup := replace(setup, optim=replace(setup.optim, kind=optimiser)), state)
    for number in range(20):
        broken = kind(setup, broken.state()) if number in (0, 4, 10) else broken
        for backend in (whole, broken):
            backend.step(batch, Step(0.01, settling=number > 14))
    assert all(torch.equal(values, broken.weights()[name]) for name, values in whole.weights().items())


@pytest.mark.parametrize(("kind", "device"), BACKENDS)
def test_a_tensor_has_its_own_rate_and_limit_or_is_frozen(kind, device):
    net, batch = random_net("buckets", hidden=8, dense=[4]), mixed_batch(step=400)
    tensors = {"feature_weight": {"frozen": True}, "l1_*": {"lr": 3}, "out_weight": {"limit": 0.01}}
    backend = backend_of(kind, device, net, batch, weight_decay=0, tensors=tensors)
    backend.step(batch, Step(LR))
    steps = {name: float(x.abs().max()) for name, x in moved(backend.weights(), net, net.weights).items()}
    assert steps["feature_weight"] == steps["factor_weight"] == 0
    assert (steps["feature_bias"], steps["l1_weight"], steps["l1_bias"]) == pytest.approx(
        (LR, 3 * LR, 3 * LR), rel=0.01
    )
    assert backend.weights()["out_weight"].abs().max() == pytest.approx(0.01)


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize(("part", "still"), [("head", "out_"), ("first_layer", "feature_")])
def test_a_frozen_part_ends_a_run_as_it_began(train, part, still, backend):
    train("start", "train.steps=0")
    train("run", f"optim.tensors={{{part}:{{frozen:true}}}}", "optim=ranger", f"train.backend={backend}")
    before, after = (load(name).checkpoint.weights for name in ("start", "run"))
    assert all(torch.equal(values, after[name]) == name.startswith(still) for name, values in before.items())


@pytest.mark.parametrize(
    ("tensors", "cause"), [({"l1_weight": {"lr": 1}}, "no tensor is l1_weight"), ({"*": {"frozen": True}}, "every")]
)
def test_settings_that_cannot_be_meant_are_refused(tensors, cause):
    with pytest.raises(ChessevalError, match=cause):
        backend_of(CpuBackend, "cpu", random_net("simple"), mixed_batch(step=99), tensors=tensors)


def test_the_linear_schedules():
    def rates(kind, steps=100):
        return [lr_factor(ScheduleConfig(kind, warmup=0.04, final=0, decay=0.2), n, steps, 0) for n in range(steps)]

    assert rates("linear") == pytest.approx([0.2, 0.4, 0.6, 0.8, *np.linspace(1, 0, 97)[:-1]])
    assert rates("wsd") == pytest.approx([0.2, 0.4, 0.6, 0.8, *[1] * 76, *np.linspace(1, 0, 21)[:-1]])


def test_the_average_forgets_by_its_decay_for_each_step_and_faster_at_first():
    old, new = {"w": torch.ones(1)}, {"w": torch.zeros(1)}
    assert averaged(old, new, 0.99, step=100_000)["w"].item() == pytest.approx(0.99**AVERAGE_EVERY)
    assert averaged(old, new, 0.99, step=AVERAGE_EVERY)["w"].item() < 0.1
