"""Whether this machine's backends give the reference's results, and how fast they and the loader are, each alone."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Backend, BackendState, Setup, Step
from chesseval.backends.choice import choose_backend
from chesseval.backends.trial import TOLERANCE, gradient_errors
from chesseval.config.run import Config, LossConfig
from chesseval.data.batch import Batch
from chesseval.data.dataset import PositionVectorIterableDataset
from chesseval.model.architecture import Architecture
from chesseval.model.initial import initial_weights
from chesseval.model.tensors import on_host
from chesseval.training.world import World

BATCH_SIZE = 16_384
FIRST_STEPS = 5  # enough for a GPU to be replaying its graph
HOLDOUT, LR, WEIGHT_DECAY = 0.02, 0.0008, 0.2  # in place of `auto`; no speed depends on them
_BATCHES = 4


def batches_of(data: Path, device: torch.device, share: float = 0.0) -> PositionVectorIterableDataset:
    """Read batches as a run with the default settings would, if the data were too large to keep on the host."""
    config = Config()
    options: dict[str, Any] = {"filter": config.filter, "holdout": HOLDOUT, "mirror": config.data.mirror}
    options["kept_rows"] = 0
    return PositionVectorIterableDataset(data, BATCH_SIZE, endless=True, device=device, device_share=share, **options)


def first_batches(data: Path) -> list[Batch]:
    with closing(iter(batches_of(data, torch.device("cpu")))) as batches:
        return list(itertools.islice(batches, _BATCHES))


def _speed(work: Callable[[], object], wait: Callable[[], object], seconds: float) -> float:
    """Measure rows a second. `work` may merely queue a batch's work, and `wait` waits for all that is queued."""
    wait()
    started, done = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < seconds or not done:
        count = max(min(done, int(done * (seconds - spent) / max(spent, 1e-9))), 1)
        for _ in range(count):
            work()
        wait()
        done += count
    return done * BATCH_SIZE / spent


def trained_backend(config: Config, batches: list[Batch]) -> tuple[Setup, Backend]:
    """Return the backend that a run would get, after its first steps."""
    architecture, world = Architecture.of(config.model), World.join(config)
    loss, optim = LossConfig.outside_a_run(**vars(config.loss)), replace(config.optim, lr=LR, weight_decay=WEIGHT_DECAY)
    setup = Setup(architecture, loss, optim, BATCH_SIZE, world, graphs=config.train.cuda_graphs)
    setup = replace(setup, gradient_sampling=config.train.gradient_sampling)
    backend = choose_backend(
        config.train.backend, setup, BackendState(initial_weights(architecture, 0)), lambda: batches[0]
    )
    for number in range(FIRST_STEPS):
        backend.step(batches[number % len(batches)], Step(LR, number=number))
    return setup, backend


def step_speed(backend: Backend, batches: list[Batch], device: torch.device, seconds: float) -> float:
    coming = itertools.cycle([batch.to(device) for batch in batches])
    return _speed(lambda: backend.step(next(coming), Step(1e-4)), lambda: backend.take_totals()(), seconds)


def check_backend(config: Config, batches: list[Batch], seconds: float) -> dict[str, Any]:
    """Compare a backend's gradients after some steps with the reference's, and see whether those steps repeat."""
    setup, backend = trained_backend(config, batches)
    state, again = on_host(backend.state()), on_host(trained_backend(config, batches)[1].weights())
    reference = ReferenceBackend(setup, state)
    errors = gradient_errors(backend.gradients(batches[0], 0.5), reference.gradients(batches[0], 0.5))
    del reference
    worst = max(errors, key=errors.__getitem__)
    return {
        "backend": backend.name,
        "device": setup.world.device.type,
        "agrees": errors[worst] <= TOLERANCE and (backend.name != "reference" or setup.world.device.type == "mps"),
        "worst_tensor": worst,
        "gradient_error": errors[worst],
        "repeats": all(torch.equal(values, again[name]) for name, values in state.weights.items()),
        "positions_per_second": step_speed(backend, batches, setup.world.device, seconds),
    }


def loader_speed(data: Path, device: torch.device, share: float, seconds: float) -> float:
    """Measure filtered, mirrored and shuffled rows a second, on all cores, once the first two epochs are over."""
    dataset = batches_of(data, device, share)
    with closing(iter(dataset)) as batches:
        while dataset.state_dict()["position"][0] < 2:
            next(batches)
        return _speed(lambda: next(batches), lambda: None, seconds)
