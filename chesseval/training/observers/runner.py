"""Calling the observers when they are due. Only this file knows on which rank and on which thread they run."""

import pkgutil
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from chesseval.backends.base import Backend, Step
from chesseval.optim.schedule import ValidationRecord
from chesseval.runtime.signals import stop_is_requested
from chesseval.training.background import Background
from chesseval.training.clock import Clock
from chesseval.training.observers import base
from chesseval.training.observers.base import Moment, Observer, Snapshot
from chesseval.training.observers.checkpoints import Checkpoints
from chesseval.training.observers.dashboard import Dashboard
from chesseval.training.observers.elo import Elo
from chesseval.training.observers.logging import Logging
from chesseval.training.observers.validation import Validation
from chesseval.training.output import RunOutput
from chesseval.training.plan import RunPlan
from chesseval.training.stage import Ending, StagePlan
from chesseval.training.state import TrainState


def observer_kinds() -> list[type[Observer]]:
    """List the observers in the order in which they run. Logging goes before them all, whenever any of them is due."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
    return [Validation, Dashboard, Checkpoints, Elo, *base.ADDED]


class Observers:
    output: RunOutput  # on rank 0, once the first stage has begun
    last_snapshot: Snapshot  # on rank 0, once the run has ended

    def __init__(self, plan: RunPlan, cleanup: ExitStack) -> None:
        self.clock = Clock(plan.origin.state)
        self._plan = plan
        self._world = plan.world
        self._first_step = plan.origin.state.step
        self._cleanup = cleanup
        self._has_begun = False
        self._kinds = observer_kinds()
        self._observers: list[Observer] = []  # Only rank 0 has any.

    def _begin_on_leader(self, moment: Moment, backend: Backend) -> None:
        """The folder is made only now, so that a run whose data or backend fails to start leaves none."""
        if not self._has_begun:
            self.output = RunOutput(self._plan, moment.stage.total_steps(moment.state), self._cleanup)
            self._logging = Logging(self.output)
            self._observers = [kind(self.output) for kind in self._kinds]
            self._background = self._cleanup.enter_context(closing(Background(self._world.device)))
        _ = moment.stage.validator  # It must watch the training rows from the first batch on.
        self._logging.begin_stage(moment, backend)

    def begin_stage(self, stage: StagePlan, state: TrainState, backend: Backend) -> Ending | None:
        """Returns the stage's ending, if it has no steps left."""
        moment = Moment(stage, state)
        self._world.from_leader(lambda: self._begin_on_leader(moment, backend))
        is_new_fork = self._plan.origin.forks and not self._has_begun
        self._has_begun = True
        self.clock.begin_stage()
        if moment.ending or is_new_fork:  # A fork is saved at once, or a kill would leave it nothing to resume from.
            return self.notify(stage, state, backend)
        self._between_steps(moment, backend)
        return None

    def notify(self, stage: StagePlan, state: TrainState, backend: Backend, taken: Step | None = None) -> Ending | None:
        """Run the observers that are due after the step `taken`. Returns how the stage ends, if it does."""
        world = self._world
        moment = Moment(stage, state, taken)
        is_due = Logging.due(moment) or any(kind.due(moment) for kind in self._kinds)
        # Ranks must agree to stop, and ask each other only when they talk anyway.
        if taken and (is_due or world.size == 1):
            moment.interrupted = world.anyone(stop_is_requested())
        if is_due or moment.interrupted:
            state.stream_positions = world.gather(stage.loader.position)
            state.record = world.from_leader(lambda: self._observe(moment, backend))
        if not moment.ending:
            self._between_steps(moment, backend)
        return moment.ending

    def wait(self) -> None:
        """Wait for the work that goes on beside the steps."""
        if self._observers:
            self._background.wait()

    def _between_steps(self, moment: Moment, backend: Backend) -> None:
        if self._world.leads:
            for each in (self._logging, *self._observers):
                each.between_steps(moment, backend)

    def _observe(self, moment: Moment, backend: Backend) -> ValidationRecord:
        moment.is_long_unsaved = any(isinstance(x, Checkpoints) and x.is_long_unsaved for x in self._observers)
        snapshot = Snapshot.of(moment, backend, self._first_step)
        due = [each for each in self._observers if each.due(moment)]
        if moment.taken:
            self._logging.capture(snapshot, backend)
        if due or moment.ending:
            self._logging.flush(snapshot)
        if due or not self._background.busy:
            self._background.wait()  # This raises the error of the job before, if it had one.

        # A user's modules share their state and torch's random numbers with the steps.
        shares_modules = backend.custom_loss is not None or not moment.stage.architecture.built_in_head
        if moment.ending or shares_modules or not moment.taken or any(each.holds_up(moment) for each in due):
            self._run_now(snapshot, backend)
        elif due:
            self._run_in_background(due, snapshot, backend)
        return moment.state.record

    def _run_now(self, snapshot: Snapshot, backend: Backend) -> None:
        """A validation may end the stage, so each observer is asked only when its turn comes."""
        for each in self._observers:
            if each.due(snapshot):
                each.capture(snapshot, backend)
                each.run(snapshot)
        if snapshot.ending:
            self._logging.end_stage()
        if snapshot.ending and (snapshot.stage.is_last or snapshot.ending == "interrupted"):
            self.last_snapshot = snapshot

    def _run_in_background(self, due: list[Observer], snapshot: Snapshot, backend: Backend) -> None:
        snapshot.state = replace(snapshot.state)  # The copy shares the record, which only a validation changes.
        for each in reversed(due):  # A checkpoint's copy serves the observers before it too.
            each.capture(snapshot, backend)

        def run_all() -> None:
            for each in due:
                each.run(snapshot)

        self._background.start(run_all)
