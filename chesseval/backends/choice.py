"""Which backend a run gets."""

import logging
from collections.abc import Callable
from dataclasses import replace

import torch

from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Backend, BackendState, Setup
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.backends.cpu.mixed import MixedBackend, NumbaAutogradBackend
from chesseval.backends.devices import triton_problem
from chesseval.backends.fusion import keeps_activations
from chesseval.data.batch import Batch
from chesseval.model.tensors import Weights

log = logging.getLogger(__name__)

TOLERANCE = 0.03  # the largest error allowed in a tensor's gradient, as a share of its norm


def triton_backend(setup: Setup, state: BackendState) -> Backend:
    from chesseval.backends.cuda.backend import GraphBackend, TritonBackend

    return (TritonBackend if setup.runs_user_code else GraphBackend)(setup, state)


def gradient_errors(found: Weights, wanted: Weights) -> dict[str, float]:
    """Return the error of each tensor's gradient, as a share of the wanted gradient's norm."""
    errors = {name: (found[name] - x).norm() / (x.norm() + 1e-9 / TOLERANCE) for name, x in wanted.items()}
    return {name: float(error.nan_to_num(torch.inf)) for name, error in errors.items()}


def disagreement(
    kind: Callable[[Setup, BackendState], Backend], setup: Setup, state: BackendState, sample: Batch
) -> str | None:
    """Return why a backend cannot be trusted: it fails on the sample, or its gradients are not the reference's."""
    alone = replace(setup, world=setup.world.alone(), batch_size=len(sample))
    wanted = ReferenceBackend(alone, state).gradients(sample, 0.5)
    try:
        found = kind(alone, state).gradients(sample, 0.5)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a compiler can fail in many ways, and there is another path to take
        return f"the kernels failed with {type(error).__name__}: {error}"
    for name, share in gradient_errors(found, wanted).items():
        if share > TOLERANCE:
            return f"the kernels' gradient of {name} differs from the reference's"
    return None


def choose_backend(name: str, setup: Setup, state: BackendState, sample: Callable[[], Batch]) -> Backend:
    """Build the fastest backend that suits the run. `sample` gives labelled rows on which to check it."""
    if name == "auto" and setup.world.device.type == "cpu":
        if setup.loss.activation_penalty and not keeps_activations(setup.architecture.head):
            return NumbaAutogradBackend(setup, state)
        if not setup.runs_user_code:
            return CpuBackend(setup, state)
        general = NumbaAutogradBackend(setup, state)
        if not general.network.first_layers():
            return ReferenceBackend(setup, state)
        return general if setup.world.anyone(not general.can_mix(sample())) else MixedBackend(setup, state)
    if name == "auto" and setup.world.device.type == "cuda":
        problem = triton_problem() or disagreement(triton_backend, setup, state, sample())
        if not setup.world.anyone(problem is not None):
            return triton_backend(setup, state)
        log.warning("plain PyTorch is used, which is far slower: %s", problem or "Triton failed on another rank")
    return ReferenceBackend(setup, state)
