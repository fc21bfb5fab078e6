"""From a config to all that the loop needs, stage by stage."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from chesseval.backends.base import Backend, Setup, State
from chesseval.backends.choice import choose_backend
from chesseval.config.run import Config, Stage
from chesseval.data.batch import Batch
from chesseval.data.dataset import Opened, PositionVectorIterableDataset
from chesseval.data.index import Index
from chesseval.errors import ConfigError
from chesseval.model.architecture import Architecture
from chesseval.optim import adamw
from chesseval.optim.schedule import Record, lr_factor
from chesseval.optim.settings import check_patterns
from chesseval.runtime.jit import Array
from chesseval.storage.writing import claimed, clear_partials
from chesseval.training.origin import starting_point
from chesseval.training.progress import LENGTH, Progress
from chesseval.training.reporter import Moment, Reporter
from chesseval.training.run_data import Library, RunData, anchor_paths
from chesseval.training.run_folder import RunFolder
from chesseval.training.world import World

log = logging.getLogger(__name__)


class _Plan(NamedTuple):
    config: Config
    data: RunData
    sizes: Array
    counted: bool
    steps: int


@dataclass
class Run:
    """During one stage."""

    config: Config  # the stage's
    architecture: Architecture
    world: World
    steps: int  # the stage's
    total: int  # all stages'
    final: bool
    dataset: PositionVectorIterableDataset
    backend: Backend
    new_backend: Callable[[State], Backend]
    progress: Progress
    reporter: Reporter | None  # rank 0's


def _length(stage: Stage, sizes: Array) -> int:
    train = stage.config.train
    steps = train.epochs * int(sizes.sum()) / train.batch_size if train.steps is None else train.steps
    return math.ceil(round(steps * stage.share, 6))


class Stages:
    """Making it opens every stage's data. Only rank 0 reads the run folder, so the others need not see it."""

    def __init__(self, config: Config, cleanup: ExitStack) -> None:
        self._config, self._cleanup, self.world = config, cleanup, World.join(config)
        anchor_paths(config)
        self._reporter: Reporter | None = None
        self._forks, self._folder, index, (self._architecture, self._progress, self._state) = self.world.from_leader(
            self._open
        )
        stages, current = config.staged(), self._progress.stage
        if current >= len(stages):
            raise ConfigError(f"the run is in its stage {current + 1}, so `stages` must list as many")
        library = Library(config, self.world, index)
        self._plans = {number: self._plan(stages[number], number, library) for number in range(current, len(stages))}
        plan = self._plans[current]
        self._plans[current] = plan = plan._replace(steps=plan.steps + self._owed_steps(stages, plan))
        self._extend(plan)

    def _open(self) -> tuple[bool, RunFolder | None, Index, tuple[Architecture, Progress, State]]:
        config = self._config
        source, checkpoint = RunFolder.holding(config.resume) if config.resume else (None, None)
        forks = bool(config.resume) and RunFolder.forks(str(config.resume), config.run_dir)
        folder = (
            source if source and not forks else RunFolder(Path(config.run_dir).expanduser()) if config.run_dir else None
        )
        if source and not forks:
            self._cleanup.enter_context(claimed(source.path))
            clear_partials(source.last.parent)
        elif folder:
            folder.check_unused()
        if source and checkpoint and not checkpoint.exists():
            source.check_restartable()
        start = starting_point(config, checkpoint if checkpoint and checkpoint.exists() else None)
        if forks:
            start[1].record = Record(drops=start[1].record.drops)  # best.pt stays behind
        return forks, folder, Index(source.index if source else None), start

    def _plan(self, stage: Stage, number: int, library: Library) -> _Plan:
        config, progress, train = stage.config, self._progress, stage.config.train
        if train.batch_size < self.world.size:
            raise ConfigError(f"train.batch_size is over all ranks, so it must be at least {self.world.size}")
        if not (config.model.custom_class or config.loss._target_):
            check_patterns(self._architecture.trained_layers, config.optim)
        data = RunData(config, library)
        counted = train.steps is None or (number == progress.stage and bool(progress.places) and progress.counted)
        sizes = self.world.from_leader(lambda: data.train.sizes(exact=counted))
        data.check_size(sizes, self._architecture)
        return _Plan(config, data, sizes, counted, _length(stage, sizes))

    def _owed_steps(self, stages: list[Stage], plan: _Plan) -> int:
        """When a run is extended, the current stage makes up for the shares that its finished stages would have had."""
        progress, owed = self._progress, 0
        for stage, (start, end) in zip(stages, pairwise(progress.starts), strict=False):
            config = stage.config
            has_same_rows = (config.data, config.filter) == (plan.config.data, plan.config.filter)
            is_known = config.train.steps is not None or (has_same_rows and plan.counted)
            if stage.share != 1 and is_known and not (config.train.early_stopping and progress.forgone is None):
                owed += _length(stage, plan.sizes) - (end - start)
        return max(owed - (progress.forgone or 0), 0)

    def _extend(self, plan: _Plan) -> None:
        """For a stage that is resumed with more steps: go back to before its decay, or say what jumps."""
        progress, config = self._progress, plan.config
        before, done = progress.machine.get(LENGTH, plan.steps), progress.stage_step
        if plan.steps <= before or not done:
            return
        if config.schedule.kind == "wsd" and (stable := self.world.from_leader(self._stable_point)):
            self._progress, self._state = progress, _ = stable
            log.info("going back to step %s, before the rate fell; later checkpoints are kept", f"{progress.step:,}")
        places = (progress.stage_step - 1, before), (progress.stage_step, plan.steps)
        rates = [
            config.optim.lr * lr_factor(config.schedule, step, steps, progress.record.drops, progress.warm)
            for step, steps in places
        ]
        if rates[1] > 1.2 * rates[0]:
            advice = "a run with schedule=wsd is extended without a jump, and a further item of `stages` starts anew"
            log.warning("with more steps, the learning rate jumps from %.2g to %.2g; %s", *rates, advice)
        weights = [config.loss.result_weight_at(step / max(steps - 1, 1)) for step, steps in places]
        if abs(weights[1] - weights[0]) > 0.01:
            log.warning("with more steps, the result weight goes back from %.2f to %.2f", *weights)

    def _stable_point(self) -> tuple[Progress, State] | None:
        source = RunFolder.holding(str(self._config.resume))[0]
        if not source.stable.exists():
            return None
        _, progress, state = starting_point(self._config, source.stable)
        if progress.starts != self._progress.starts or progress.step >= self._progress.step:
            return None
        if not self._forks:
            source.set_aside_after(progress.step)
        return progress, state

    def first(self) -> Run:
        state, self._state = self._state, State({})
        run = self._begin(state)
        if self._forks and self._reporter:  # or a kill would leave a folder that resumes from nothing
            self._reporter.report(Moment(self._progress, run.backend.state(), validate=False, save=True), None)
        return run

    def next(self, state: State) -> Run:
        self._progress.next_stage(self._plans.pop(self._progress.stage).steps)
        return self._begin(state)

    def _begin(self, state: State) -> Run:
        world, progress, architecture = self.world, self._progress, self._architecture
        config, data, sizes, progress.counted, steps = self._plans[progress.stage]
        if state.optimiser and state.optimiser["kind"] != (config.optim._target_ or adamw.KIND):
            log.warning("the optimiser was %s, so the new one starts without a state", state.optimiser["kind"])
            state = state._replace(optimiser=None)
        progress.average = progress.average if config.optim.average else None
        batch_size = len(range(world.rank, config.train.batch_size, world.size))
        setup = Setup(architecture, config.loss, config.optim, batch_size, world, config.seed)
        new_backend = partial(choose_backend, config.train.backend, setup, sample=lambda: Batch.of(data.sample()))
        backend = new_backend(state)
        settings = data.stream_settings() | {"epochs in place of steps": progress.counted}
        settings["the data's content"] = world.from_leader(data.train.content_mark)
        if len({theirs["the data files"] for theirs in world.gather(settings)}) > 1:
            raise ConfigError("the ranks see different data files; give each the same data.train, and it is shared out")
        machine = {"backend": backend.name, "device": world.device.type, "threads": world.threads}
        machine |= {LENGTH: steps, "train.batch_size": config.train.batch_size, "the teacher": data.teacher}
        progress.measure_by(world.from_leader(data.validation_settings))
        progress.carry_over(settings, machine, world.size)

        total, final = progress.starts[-1] + sum(plan.steps for plan in self._plans.values()), len(self._plans) == 1

        def report_on_stage() -> Reporter:
            reporter = self._reporter or Reporter(self._config, architecture, world, progress, self._cleanup)
            reporter.begin_stage(config, backend, data)
            if not self._reporter:
                reporter.open(self._folder, bool(self._config.resume) and not self._forks, total)
            return reporter

        self._reporter = world.on_leader(report_on_stage)
        dataset = PositionVectorIterableDataset(
            Opened(data.train, sizes),
            batch_size,
            seed=config.seed,
            shuffle_rows=config.data.shuffle_rows,
            rank=world.rank,
            world_size=world.size,
            mirror=0 if architecture.features.is_mirrored and not config.model.custom_class else config.data.mirror,
            endless=True,
            device=world.device,
            device_share=config.data.device_share,
            kept_rows=config.data.kept_rows,
        )
        dataset.load_state_dict({"place": progress.places[world.rank]})
        stage = f"stage {progress.stage + 1} of {len(self._config.stages)}: " * bool(self._config.stages)
        plan = (
            f"steps {progress.step:,} to {progress.starts[-1] + steps:,}, of {config.train.batch_size:,} positions each"
        )
        if self._reporter:
            log.info("%s%s; %s backend on %s", stage, plan, backend.name, world.device)
            if stage and progress.stage_step == 0:
                self._reporter.dashboard.events.text(progress.step, "stages", stage + plan)
        return Run(
            config, architecture, world, steps, total, final, dataset, backend, new_backend, progress, self._reporter
        )
