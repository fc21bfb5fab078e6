"""A backend that takes no real steps, and the loop around it."""

from contextlib import ExitStack

from chesseval.backends.base import BackendState
from chesseval.cli.hydra_config import compose_values
from chesseval.model.loss import Totals
from chesseval.training.inherit import inherited
from chesseval.training.loop import run_stage
from chesseval.training.observers.runner import Observers
from chesseval.training.plan import plan_run

TINY = "data.train=rows.csv", "data.holdout=0.1", "model.hidden=16", "train.batch_size=64", "threads=1", "run_dir=run"
QUIET = "train.dashboard=false", "train.centre=false", "train.log_every=1000"


def plan_of(*overrides):
    return plan_run(inherited(*compose_values([*TINY, *QUIET, *overrides])))


class FakeBackend:
    """After step n, its net gives the side to move a bonus of `bonus(n)` outputs, and so validates the worse."""

    name, custom_loss, score = "reference", None, None

    def __init__(self, weights, bonus, loss):
        self._weights, self._bonus, self._loss = weights, bonus, loss
        self.steps, self.copies = [], []

    def step(self, batch, step):
        self.steps.append(step)

    def take_totals(self):
        totals = Totals(**dict.fromkeys(Totals._fields, 0) | {"loss": self._loss(len(self.steps)), "rows": 1})
        return lambda: totals

    def weights(self):
        self.copies.append(len(self.steps))
        return self._weights | {"out_bias": self._weights["out_bias"] + self._bonus(len(self.steps))}

    def state(self):
        return BackendState(self.weights(), {"kind": "fake"})


def fake_run(*overrides, bonus=lambda step: 0, loss=float):
    """Run the first stage. Return how it ended, its backend, and the values of each curve by step."""
    plan = plan_of(*overrides)
    backend = FakeBackend(plan.origin.state.take_tensors().weights, bonus, loss)
    with ExitStack() as cleanup:
        observers = Observers(plan, cleanup)
        ending = run_stage(plan.stages[0], plan.origin.state, backend, observers)
        observers.output.last_write.wait()
    return ending, backend, {tag: dict(curve) for tag, curve in observers.output.monitor.history.curves().items()}
