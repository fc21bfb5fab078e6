"""One stage of a run, as planned: its data, its length, its schedule and when it ends."""

import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from chesseval.backends.base import Backend, BackendState, Setup, Step
from chesseval.backends.choice import choose_backend
from chesseval.config.run import Config
from chesseval.data.batch import Batch
from chesseval.data.dataset import PositionVectorIterableDataset
from chesseval.data.loader import Loader, changes
from chesseval.data.stream import StreamPosition
from chesseval.model.architecture import Architecture
from chesseval.model.loss import ResultWeights
from chesseval.optim import adamw
from chesseval.optim.average import AVERAGE_EVERY, averaged
from chesseval.optim.schedule import ValidationRecord, is_settling, lr_factor
from chesseval.training.centring import has_travelled
from chesseval.training.stage_data import StageData
from chesseval.training.state import TrainState
from chesseval.training.validation import Validator
from chesseval.training.world import World

log = logging.getLogger(__name__)

Ending = Literal["finished", "stopped early", "interrupted"]

_IN_WORDS = {  # for the keys of `TrainState.stream` and `TrainState.conditions`
    "files": "the data files",
    "content": "the data's content",
    "source_weights": "the sources' weights",
    "source_filters": "the sources' filters",
    "filter": "the filter",
    "holdout": "data.holdout",
    "holdout_by_game": "data.holdout_by",
    "shuffle_rows": "data.shuffle_rows",
    "places": "the number of places that a window mixes",
    "ranks": "the number of ranks",
    "counted": "epochs in place of steps",
    "steps": "the number of steps",
    "batch_size": "train.batch_size",
    "teacher": "the teacher",
}


@dataclass(frozen=True)
class StagePlan:
    config: Config
    architecture: Architecture
    world: World
    data: StageData
    loader: Loader  # this rank's
    steps: int
    stream: dict[str, Any]  # for `TrainState.stream`
    validation: dict[str, Any]  # for `TrainState.validation`
    later_steps: tuple[int, ...] = ()  # of each stage that follows

    @property
    def is_last(self) -> bool:
        return not self.later_steps

    @cached_property
    def validator(self) -> Validator:
        return Validator(self.config, self.data)

    @cached_property
    def _result_weights(self) -> ResultWeights:
        return ResultWeights(self.loader.corpus.sources, self.world.device)

    def total_steps(self, state: TrainState) -> int:
        """The step at which the run ends, unless a stage stops early."""
        return state.stage_starts[-1] + self.steps + sum(self.later_steps)

    def new_backend(self, tensors: BackendState, wait_for_observers: Callable[[], None]) -> Backend:
        config = self.config
        if tensors.optimiser and tensors.optimiser["kind"] != (config.optim._target_ or adamw.KIND):
            log.warning("the optimiser was %s, so the new one starts without a state", tensors.optimiser["kind"])
            tensors = tensors._replace(optimiser=None)
        batch_size = self.loader.order.batch_size or 1
        setup = Setup(self.architecture, config.loss, config.optim, batch_size, self.world, config.seed)
        setup = replace(setup, graphs=config.train.cuda_graphs, before_capture=wait_for_observers)
        setup = replace(setup, gradient_sampling=config.train.gradient_sampling)
        backend = choose_backend(config.train.backend, setup, tensors, lambda: Batch.of(self.data.sample()))
        if self.world.device.type == "cuda" and backend.name != "reference":
            self.data.teach_on_kernels()
        return backend

    def begin(self, state: TrainState, backend: Backend) -> None:
        """Bring the state into this stage, and say where it was made under other settings."""
        resumes = bool(state.conditions)
        level = logging.WARNING if resumes else logging.INFO  # A change is no surprise where a stage begins.
        if any(value != self.validation.get(name) for name, value in state.validation.items()):
            log.log(level, "the validation rows or the loss changed, so the best loss so far is forgotten")
            state.record = ValidationRecord(drops=state.record.drops)

        changed = [_IN_WORDS.get(name, name) for name in changes(state.stream, self.stream)]
        if not state.stream_positions:
            state.stream_positions = [StreamPosition(int(state.step > 0))] * self.world.size
        elif changed:
            since = "the checkpoint" if resumes else "the last stage"
            log.log(level, "changed since %s: %s; the data goes on with a new epoch", since, ", ".join(changed))
            epoch = max(position.epoch for position in state.stream_positions) + 1
            state.stream_positions = [StreamPosition(epoch)] * self.world.size

        conditions = {"backend": backend.name, "device": self.world.device.type, "threads": self.world.threads}
        conditions |= {"steps": self.steps, "batch_size": self.config.train.batch_size, "teacher": self.data.teacher}
        for name, before in state.conditions.items():
            if conditions.get(name) != before:
                change = f"{_IN_WORDS.get(name, name)} changed from {before} to {conditions.get(name)}"
                log.warning("%s, so the result will differ from an unbroken run's", change)
        state.validation, state.stream, state.conditions = self.validation, self.stream, conditions
        if not self.config.optim.average:
            state.average = None
        self.loader.position = state.stream_positions[self.world.rank]

    def batches(self, count: int) -> Generator[Batch]:
        """Give at least `count` of this rank's batches, from where the loader stands."""
        self.loader.wanted_batches = count
        return iter(PositionVectorIterableDataset.from_loader(self.loader))

    def result_weight(self, stage_step: int) -> float:
        return self.config.loss.result_weight_at(stage_step / max(self.steps - 1, 1))

    def schedule(self, state: TrainState, batch: Batch) -> Step:
        """Return the settings of the next step."""
        schedule, step = self.config.schedule, state.stage_step
        source = None if batch.source is None else batch.source[:, None]
        return Step(
            lr=self.config.optim.lr * lr_factor(schedule, step, self.steps, state.record.drops, state.warm),
            result_weight=self._result_weights.of(source, self.result_weight(step)),
            settling=is_settling(schedule, step, self.steps),
            number=state.step,
        )

    def advance(self, state: TrainState, taken: Step, backend: Backend) -> None:
        """Count a step that the backend has taken."""
        config = self.config
        state.step += 1
        state.positions += config.train.batch_size
        state.warm |= state.stage_step >= config.schedule.warmup * self.steps
        state.mover_bonus, state.settled, state.settling_steps = None, None, 0  # These were of the weights before.
        if config.optim.average and state.step % AVERAGE_EVERY == 0:
            weights, layers = backend.weights(), self.architecture.trained_layers
            still = {name: weights[name] for name, layer in layers.items() if taken.settling and layer.rounded}
            state.average = averaged(state.average, weights, config.optim.average, state.step) | still

    def ending(self, state: TrainState) -> Ending | None:
        if state.stage_step >= self.steps:
            return "finished"
        patience = self.config.train.early_stopping
        return "stopped early" if patience and state.record.since_best >= patience else None

    def must_settle(self, state: TrainState) -> bool:
        """Say whether the run has stopped early, and its best weights have yet to settle."""
        has_stopped = self.is_last and self.ending(state) == "stopped early"
        return has_stopped and not state.settling_steps and has_travelled(self.config, state.step)
