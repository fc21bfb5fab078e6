"""Whether a backend can be trusted on this machine: its gradients and its first steps must be the reference's."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch

from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Backend, BackendState, Setup, Step
from chesseval.data.batch import Batch
from chesseval.model.tensors import Weights, on_host
from chesseval.runtime.progress_bar import quiet

TOLERANCE = 0.03  # the largest error in a tensor's gradient, as a share of its norm, and in the loss
MOVE_TOLERANCE = 0.3  # in a tensor's change. Adam makes much of the errors in tiny gradients
LEAST_EPS = 1e-6  # Without it, rounding would decide which way a weight without a gradient moves.
RATES = (1e-4, 2e-4, 1e-4, 8e-4)  # A graph is captured at the third step, and must then follow a far larger rate.


def gradient_errors(found: Weights, wanted: Weights, floor: float = 1e-9 / TOLERANCE) -> dict[str, float]:
    """Return the error of each tensor, as a share of the wanted one's norm."""
    errors = {name: (found[name] - x).norm() / (x.norm() + floor) for name, x in wanted.items()}
    return {name: float(error.nan_to_num(torch.inf)) for name, error in errors.items()}


class _Outcome(NamedTuple):
    gradients: Weights
    moves: Weights  # of the weights, over all the steps
    loss: float
    capture_problem: str | None


class Trial:
    """Each rank makes it alone."""

    def __init__(self, setup: Setup, state: BackendState, sample: Batch) -> None:
        half = max(len(sample) // 2, 1)
        self._state, self._batches = state._replace(optimiser=None), (sample[:half], sample[len(sample) - half :])
        self._wanted = self._outcome(ReferenceBackend, setup)

    def _outcome(self, kind: Callable[[Setup, BackendState], Backend], setup: Setup) -> _Outcome:
        optim = setup.optim if setup.optim._target_ else replace(setup.optim, eps=max(setup.optim.eps, LEAST_EPS))
        alone = replace(setup, optim=optim, world=setup.world.alone(), batch_size=len(self._batches[0]))
        backend = kind(alone, self._state)
        before, gradients = on_host(backend.weights()), backend.gradients(self._batches[0], 0.5)
        with quiet():
            for number, rate in enumerate(RATES):
                backend.step(self._batches[number % 2], Step(rate, number / len(RATES), number=number))
        moves = {name: x - before[name] for name, x in on_host(backend.weights()).items() if name in gradients}
        return _Outcome(gradients, moves, backend.take_totals()().loss, getattr(backend, "capture_problem", None))

    def disagreement(self, kind: Callable[[Setup, BackendState], Backend], setup: Setup) -> str | None:
        """Return why a backend cannot be trusted, or None if it can."""
        try:
            found = self._outcome(kind, setup)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # A compiler can fail in many ways, and there is another path to take.
            return f"a step failed with {type(error).__name__}: {error}"
        for name, share in gradient_errors(found.gradients, self._wanted.gradients).items():
            if share > TOLERANCE:
                return f"the gradient of {name} differs from the reference's"
        for name, share in gradient_errors(found.moves, self._wanted.moves, floor=RATES[0]).items():
            if share > MOVE_TOLERANCE:
                return f"the steps of {name} differ from the reference's"
        if not math.isclose(found.loss, self._wanted.loss, rel_tol=TOLERANCE, abs_tol=1e-6):
            return "the loss differs from the reference's"
        return found.capture_problem
