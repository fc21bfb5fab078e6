"""Which backend a run gets."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Backend, BackendState, Setup
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.backends.cpu.mixed import MixedBackend, NumbaAutogradBackend
from chesseval.backends.devices import triton_problem
from chesseval.backends.fusion import keeps_activations
from chesseval.backends.trial import Trial
from chesseval.data.batch import Batch

log = logging.getLogger(__name__)


def _rungs(setup: Setup) -> Iterator[tuple[str, Callable[[Setup, BackendState], Backend], Setup]]:
    """Yield the ways to train on the kernels, the fastest first."""
    from chesseval.backends.cuda.backend import GraphBackend, TritonBackend

    if not setup.runs_user_code:
        if setup.graphs:
            yield "a CUDA graph", GraphBackend, setup
        yield "the fused kernels", GraphBackend, replace(setup, graphs=False)
    yield "the first layer's kernels", TritonBackend, setup


def _on_a_gpu(setup: Setup, state: BackendState, sample: Callable[[], Batch]) -> Backend:
    """Go down one rung at a time, until all ranks find one sound."""
    problem = triton_problem(setup.world.device)
    if not setup.world.anyone(problem is not None):
        trial = Trial(setup, state, sample())
        for name, kind, own_setup in _rungs(setup):
            problem = trial.disagreement(kind, own_setup)
            if not setup.world.anyone(problem is not None):
                return kind(own_setup, state)
            log.warning("the run does without %s, since %s", name, problem or "another rank must")
        problem = "no kernels are left to try"
    log.warning("plain PyTorch is used, which is far slower: %s", problem or "Triton failed on another rank")
    return ReferenceBackend(setup, state)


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
        return _on_a_gpu(setup, state, sample)
    return ReferenceBackend(setup, state)
