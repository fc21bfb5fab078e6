"""Which device and which backend a run gets."""

import importlib.util
import logging
from collections.abc import Callable
from dataclasses import replace

import torch

from chesseval.data.batch import Batch
from chesseval.errors import ConfigError
from chesseval.training.backends.base import Backend, Setup, State
from chesseval.training.backends.cpu import CpuBackend
from chesseval.training.backends.reference import ReferenceBackend
from chesseval.training.world import World

log = logging.getLogger(__name__)

TOLERANCE = 0.03  # of a layer's gradient, by norm


def choose_device(name: str, world: World) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if (name == "cuda" and not torch.cuda.is_available()) or (name == "mps" and not torch.backends.mps.is_available()):
        raise ConfigError(f"device={name}, but this PyTorch finds no such device")
    if name != "cuda":
        return torch.device(name)
    torch.cuda.set_device(world.local_rank % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def disagreement(kind: type[ReferenceBackend], setup: Setup, state: State, sample: Batch) -> str | None:
    """Why a backend is not to be trusted: it fails on the sample, or its gradients are not the reference's."""
    alone = replace(setup, world=World(), batch_size=len(sample))
    wanted = ReferenceBackend(alone, state).gradients(sample, 0.5)
    try:
        found = kind(alone, state).gradients(sample, 0.5)
    except Exception as error:  # a compiler can fail in many ways, and there is another path to take
        return f"{type(error).__name__}: {error}"
    for name, gradient in wanted.items():
        if not (found[name] - gradient).norm() <= TOLERANCE * gradient.norm() + 1e-9:
            return f"the gradient of {name} differs from the reference's"
    return None


def choose_backend(name: str, setup: Setup, state: State, sample: Callable[[], Batch]) -> Backend:
    """`sample` gives some labelled rows, for the GPU kernels' check."""
    if name == "auto" and setup.device.type == "cpu":
        return CpuBackend(setup, state)
    if name == "auto" and setup.device.type == "cuda" and importlib.util.find_spec("triton"):
        from chesseval.training.backends.gpu import TritonBackend

        problem = disagreement(TritonBackend, setup, state, sample())
        if not setup.world.anyone(problem is not None):
            return TritonBackend(setup, state)
        log.warning("the Triton kernels failed their check, so plain PyTorch is used: %s", problem or "on another rank")
    return ReferenceBackend(setup, state)
