"""What an observer is, and what it is shown."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from chesseval import __version__
from chesseval.backends.base import Backend, BackendState, Step
from chesseval.errors import TrainingError
from chesseval.inference.scorer import Scorer
from chesseval.model.loss import CustomLoss
from chesseval.model.scorecard import losses_in
from chesseval.model.tensors import Weights, on_host
from chesseval.netfile.checkpoint import Checkpoint, first_not_finite
from chesseval.training.centring import has_travelled, mover_bonus, wants_centring, without_bonus
from chesseval.training.output import RunOutput
from chesseval.training.stage import Ending, StagePlan
from chesseval.training.state import TrainState

MAX_SOURCES_NAMED = 100


@dataclass
class Moment:
    """Where a run stands. Every rank knows this much."""

    stage: StagePlan
    state: TrainState
    taken: Step | None = None  # the step just taken; None as a fork begins, or as a stage ends without another step
    interrupted: bool = False
    is_long_unsaved: bool = False  # only on rank 0, by its clock; nothing that shapes the net may depend on this

    @property
    def ending(self) -> Ending | None:
        """How the stage ends now, if it does."""
        return self.stage.ending(self.state) or ("interrupted" if self.interrupted else None)

    @property
    def is_last_step(self) -> bool:
        return self.state.stage_step >= self.stage.steps

    @property
    def completes_run(self) -> bool:
        return self.stage.is_last and bool(self.stage.ending(self.state)) and not self.stage.must_settle(self.state)

    def every(self, period: int) -> bool:
        """Say whether a task with this period follows the step just taken. Each follows a stage's last step."""
        return self.taken is not None and (self.is_last_step or self.state.step % period == 0)


@dataclass
class Snapshot(Moment):
    """A moment on rank 0, with copies of what observers need from the backend. The steps may go on meanwhile."""

    backend_name: str = ""
    custom_loss: CustomLoss | None = None
    first_step: int = 0  # the step that this process started from
    tensors: BackendState | None = None
    # These two are set by a validation, for the observers that follow it.
    validation: dict[str, Any] = field(default_factory=dict)
    is_best: bool = False

    @classmethod
    def of(cls, moment: Moment, backend: Backend, first_step: int = 0) -> "Snapshot":
        return cls(**vars(moment), backend_name=backend.name, custom_loss=backend.custom_loss, first_step=first_step)

    def copy_weights(self, backend: Backend) -> None:
        self.tensors = self.tensors or BackendState(backend.weights())

    def copy_weights_and_optimiser(self, backend: Backend) -> None:
        if not self.tensors:
            self.tensors = backend.state()
        elif not self.tensors.optimiser:  # With two copies of the weights, a checkpoint would store both.
            self.tensors = backend.state()._replace(weights=self.tensors.weights)

    def host_tensors(self) -> BackendState:
        self.tensors = on_host(self.tensors)
        assert self.tensors, "the observer's `capture` must copy the weights"
        return self.tensors

    def scorer(self, weights: Weights) -> Scorer:
        world = self.stage.world
        return Scorer(self.stage.architecture, weights, world.threads, world.device, self.backend_name != "reference")

    @cached_property
    def trained_weights(self) -> Weights:
        """The backend's weights, or their average if the run keeps one, or the settled weights after an early stop."""
        self.state.average = on_host(self.state.average)
        weights = self.state.settled or self.state.average or self.host_tensors().weights
        if first_not_finite(self.stage.architecture, weights):
            raise TrainingError(f"the weights are not finite at step {self.state.step}; the last checkpoint is kept")
        return weights

    @cached_property
    def weights(self) -> Weights:
        """The weights to validate, save and export: the trained ones, without a bonus for the side to move."""
        stage, state, config = self.stage, self.state, self.stage.config
        is_new = state.step != self.first_step or state.settled is not None
        wanted = is_new and wants_centring(config, stage.architecture) and has_travelled(config, state.step)
        if wanted and state.mover_bonus is None:
            net = self.scorer(self.trained_weights)
            state.mover_bonus = mover_bonus(net, stage.data.centring_rows, config.loss.scale)
        if state.mover_bonus is None:
            return self.trained_weights
        return without_bonus(stage.architecture, self.trained_weights, state.mover_bonus)

    @cached_property
    def net(self) -> Scorer:
        return self.scorer(self.weights)

    def checkpoint(self) -> Checkpoint:
        """Return a checkpoint that holds only the weights."""
        config, state, corpus = self.stage.config, self.state, self.stage.data.train
        provenance = {
            "chesseval": __version__,
            "steps": state.step,
            "positions": state.positions,
            "stage_starts": state.stage_starts,
            "teacher": self.stage.data.teacher,
            "batch_size": config.train.batch_size,
            "seed": config.seed,
            "data": [corpus.source_name(number) for number in range(min(len(corpus.sources), MAX_SOURCES_NAMED))],
            "assumed_units": corpus.assumed_units,
            "data_fingerprint": self.stage.stream["files"],
            **{group: asdict(getattr(config, group)) for group in ("filter", "loss", "optim", "schedule")},
            "val": losses_in(self.validation["val"]) if self.validation else None,
        }
        return Checkpoint(self.stage.architecture, self.weights, provenance)


class Observer:
    """A periodic task. One instance lives on rank 0 for the whole run. Only `due` and `run` have to be written."""

    def __init__(self, output: RunOutput) -> None:
        self.output = output

    @staticmethod
    def due(moment: Moment) -> bool:
        """Say whether the task is to run now. The answer must depend on the moment alone."""
        raise NotImplementedError

    @staticmethod
    def holds_up(moment: Moment) -> bool:
        """Say whether the steps must wait for `run`."""
        return False

    def between_steps(self, moment: Moment, backend: Backend) -> None:
        """This is called before every step, due or not, so it must be quick."""

    def capture(self, snapshot: Snapshot, backend: Backend) -> None:
        """Copy what `run` needs from the backend, while the steps wait."""
        snapshot.copy_weights(backend)

    def run(self, snapshot: Snapshot) -> None:
        raise NotImplementedError


ADDED: list[type[Observer]] = []


def observer(kind: type[Observer]) -> type[Observer]:
    """Add a periodic task to every run, after the built-in ones. The runner imports each file of this folder."""
    ADDED.append(kind)
    return kind
