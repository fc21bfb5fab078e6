"""Which backend a run gets."""

import logging
from collections.abc import Callable
from dataclasses import replace

from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Backend, Setup, State
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.backends.cpu.mixed import AutogradBackend, MixedBackend
from chesseval.backends.tuned import has_triton
from chesseval.data.batch import Batch

log = logging.getLogger(__name__)

TOLERANCE = 0.03  # of a layer's gradient, by norm


def disagreement(kind: type[ReferenceBackend], setup: Setup, state: State, sample: Batch) -> str | None:
    """Why a backend is not to be trusted: it fails on the sample, or its gradients are not the reference's."""
    alone = replace(setup, world=setup.world.alone(), batch_size=len(sample))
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
    """`sample` gives some labelled rows, for checks that a faster way gives the same."""
    if name == "auto" and setup.world.device.type == "cpu":
        if not setup.has_custom_class:
            return CpuBackend(setup, state)
        general = AutogradBackend(setup, state)
        if not general.network.first_layers():
            return ReferenceBackend(setup, state)
        return general if setup.world.anyone(not general.can_mix(sample())) else MixedBackend(setup, state)
    if name == "auto" and setup.world.device.type == "cuda" and has_triton():
        from chesseval.backends.cuda.backend import TritonBackend

        problem = disagreement(TritonBackend, setup, state, sample())
        if not setup.world.anyone(problem is not None):
            return TritonBackend(setup, state)
        log.warning("the Triton kernels failed their check, so plain PyTorch is used: %s", problem or "on another rank")
    return ReferenceBackend(setup, state)
