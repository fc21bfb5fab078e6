"""From a config to the plan of a run. Planning opens all the data and settles every value, and writes nothing."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from chesseval.config.checks import AUTO
from chesseval.config.resolve import with_absolute_paths
from chesseval.config.run import Config, Stage
from chesseval.data.index import Index
from chesseval.data.loader import Loader, Memory, Order
from chesseval.errors import ConfigError
from chesseval.model.architecture import Architecture
from chesseval.model.settings import check_patterns
from chesseval.runtime.machine import usable_memory
from chesseval.training.auto import settled, with_width
from chesseval.training.auto_rules import Choice
from chesseval.training.opponent import open_opponent
from chesseval.training.resume import Origin, extended, find_origin
from chesseval.training.run_folder import RunFolder
from chesseval.training.stage import StagePlan
from chesseval.training.stage_data import Library, StageData
from chesseval.training.state import TrainState
from chesseval.training.world import World

BYTES_A_WEIGHT = 24  # the weight and its two moments, and their copies for a checkpoint


@dataclass(frozen=True)
class RunPlan:
    config: Config  # as the run stores it
    chosen: dict[str, Choice]  # the keys that were `auto`, here or when the run began
    world: World
    origin: Origin
    index: Index  # what was learnt about the data files
    stages: list[StagePlan]  # those that are left; the loop takes each off the list, so that its data is freed


def _length(stage: Stage, data: StageData) -> int:
    train = stage.config.train
    positions = train.epochs * data.epoch_rows if train.counts_epochs else train.positions
    steps = (train.steps or 0) if positions is None else positions / train.batch_size
    return math.ceil(round(steps * stage.share, 6))


def _plan_stage(stage: Stage, origin: Origin, world: World, data: StageData, is_current: bool) -> StagePlan:
    config, architecture = stage.config, origin.architecture
    if config.train.batch_size < world.size:
        raise ConfigError(f"train.batch_size is over all ranks, so it must be at least {world.size}")
    if architecture.built_in_head and not config.loss._target_:  # Otherwise only the backend knows all tensors.
        check_patterns(architecture.trained_layers, config.optim)
    # Small data is counted for a length in epochs. A position in a stream that was planned from counts needs them too.
    counted = (config.train.counts_epochs and data.is_countable) or (
        is_current and origin.state.stream.get("counted", False)
    )
    sizes = world.from_leader(lambda: data.train.sizes(exact=counted))
    data.check_size(sizes, architecture)

    batch_size = len(range(world.rank, config.train.batch_size, world.size))
    mirror = 0 if architecture.ignores_mirroring else config.data.mirror
    order = Order(batch_size, config.seed, config.data.shuffle_rows, mirror, True, world.rank, world.size)
    loader = Loader(data.train, order, Memory(world.device, config.data.device_share, config.data.kept_rows), sizes)
    stream = world.from_leader(lambda: loader.fingerprint) | {"counted": counted}
    validation = world.from_leader(lambda: data.validation_fingerprint(config.loss))
    steps = world.from_leader(lambda: _length(stage, data))
    return StagePlan(config, architecture, world, data, loader, steps, stream, validation)


def _owed_steps(stages: list[Stage], state: TrainState, current: StagePlan) -> int:
    """When a run is extended, the current stage makes up for the shares that its finished stages would have had."""
    owed = 0
    for stage, (start, end) in zip(stages, pairwise(state.stage_starts), strict=False):
        config = stage.config
        has_same_rows = (config.data, config.filter) == (current.config.data, current.config.filter)
        is_known = not config.train.counts_epochs or (has_same_rows and current.config.train.counts_epochs)
        if stage.share != 1 and is_known and not (config.train.early_stopping and state.forgone_steps is None):
            owed += _length(stage, current.data) - (end - start)
    return max(owed - (state.forgone_steps or 0), 0)


def _check_observers(config: Config, stages: list[StagePlan]) -> None:
    """Find now what would otherwise stop the run at a validation or a match."""
    for stage in stages:
        has_rows = (stage is stages[0] or stage.config.is_steered) and stage.validator.sets
        if stage.config.is_steered and not has_rows:
            raise ConfigError("early stopping and the plateau schedule need validation rows")
    if config.elo.opponent:
        stages[0].architecture.require_built_in()
        with open_opponent(config):
            pass


def _check_memory(architecture: Architecture, world: World) -> None:
    """A process that outgrows its container is killed without a word."""
    needed, usable = BYTES_A_WEIGHT * architecture.weight_count, usable_memory()
    if world.device.type == "cpu" and needed > usable:
        sizes = f"at least {needed / 1e9:.1f} GB of memory, and this process may use {usable / 1e9:.1f}"
        raise ConfigError(f"training {architecture} takes {sizes}; lower model.hidden")


def _open_data(stages: list[Stage], library: Library, world: World, stream: dict[str, Any]) -> list[StageData]:
    opened = [StageData(stage.config, library, stream) for stage in stages]
    if len(set(world.gather(tuple(data.train.fingerprint() for data in opened)))) > 1:
        raise ConfigError("the ranks see different data files; give each the same data.train, and it is shared out")
    return opened


def plan_run(config: Config) -> RunPlan:
    """Only rank 0 reads the run folder, so the other ranks need not see it."""
    config, world = with_absolute_paths(config), World.join(config)
    source = world.from_leader(lambda: RunFolder.holding(config.resume)[0] if config.resume else None)
    chosen = world.from_leader(lambda: source.read_chosen(config) if source else {})
    index = world.from_leader(lambda: Index(source.index if source else None))
    library, data = Library(config, world, index), []
    if config.model.hidden == AUTO:  # The first weights then have to wait for the data.
        data = _open_data(config.staged(), library, world, {})
        config, chosen = world.from_leader(lambda: with_width(config, data))
    origin = world.from_leader(lambda: find_origin(config))
    _check_memory(origin.architecture, world)
    config = replace(config, model=replace(config.model, limits=origin.architecture.config.limits))

    if (current := origin.state.stage) >= len(config.staged()):
        raise ConfigError(f"the run is in its stage {current + 1}, so `stages` must list as many")
    data = data[current:] or _open_data(config.staged()[current:], library, world, origin.state.stream)
    config, choices = world.from_leader(lambda: settled(config, data, origin, world, library.holdout))
    stages = config.staged()
    plans = [
        _plan_stage(stage, origin, world, rows, rows is data[0])
        for stage, rows in zip(stages[current:], data, strict=True)
    ]
    steps = [plan.steps for plan in plans]
    steps[0] += world.from_leader(lambda: _owed_steps(stages, origin.state, plans[0]))
    plans = [replace(plan, steps=steps[n], later_steps=tuple(steps[n + 1 :])) for n, plan in enumerate(plans)]

    origin = world.from_leader(lambda: extended(origin, plans[0].config, steps[0])) or origin
    world.from_leader(lambda: _check_observers(config, plans))
    return RunPlan(config, chosen | choices, world, origin, index, plans)
