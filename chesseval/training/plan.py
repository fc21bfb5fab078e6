"""From a config to the plan of a run. Planning opens all the data and settles every value, and writes nothing."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from chesseval.config.resolve import with_absolute_paths
from chesseval.config.run import Config, Stage
from chesseval.data.index import Index
from chesseval.data.loader import Loader, Memory, Order
from chesseval.errors import ConfigError
from chesseval.model.settings import check_patterns
from chesseval.runtime.jit import Array
from chesseval.training.opponent import open_opponent
from chesseval.training.resume import Origin, extended, find_origin
from chesseval.training.stage import StagePlan
from chesseval.training.stage_data import Library, StageData
from chesseval.training.state import TrainState
from chesseval.training.world import World


@dataclass(frozen=True)
class RunPlan:
    config: Config  # as the run stores it
    world: World
    origin: Origin
    index: Index  # what was learnt about the data files
    stages: list[StagePlan]  # those that are left; the loop takes each off the list, so that its data is freed


def _length(stage: Stage, sizes: Array) -> int:
    train = stage.config.train
    steps = train.epochs * int(sizes.sum()) / train.batch_size if train.steps is None else train.steps
    return math.ceil(round(steps * stage.share, 6))


def _plan_stage(stage: Stage, origin: Origin, world: World, library: Library, is_current: bool) -> StagePlan:
    config, architecture = stage.config, origin.architecture
    if config.train.batch_size < world.size:
        raise ConfigError(f"train.batch_size is over all ranks, so it must be at least {world.size}")
    if architecture.built_in_head and not config.loss._target_:  # Otherwise only the backend knows all tensors.
        check_patterns(architecture.trained_layers, config.optim)
    data = StageData(config, library, origin.state.stream)
    if len(set(world.gather(data.train.fingerprint()))) > 1:
        raise ConfigError("the ranks see different data files; give each the same data.train, and it is shared out")
    # A length in epochs needs the rows counted, and so does a position in a stream that was planned from counts.
    counted = config.train.steps is None or (is_current and origin.state.stream.get("counted", False))
    sizes = world.from_leader(lambda: data.train.sizes(exact=counted))
    data.check_size(sizes, architecture)

    batch_size = len(range(world.rank, config.train.batch_size, world.size))
    mirror = 0 if architecture.ignores_mirroring else config.data.mirror
    order = Order(batch_size, config.seed, config.data.shuffle_rows, mirror, True, world.rank, world.size)
    loader = Loader(data.train, order, Memory(world.device, config.data.device_share, config.data.kept_rows), sizes)
    stream = world.from_leader(lambda: loader.fingerprint) | {"counted": counted}
    validation = world.from_leader(data.validation_fingerprint)
    return StagePlan(config, architecture, world, data, loader, _length(stage, sizes), stream, validation)


def _owed_steps(stages: list[Stage], state: TrainState, current: StagePlan) -> int:
    """When a run is extended, the current stage makes up for the shares that its finished stages would have had."""
    owed = 0
    for stage, (start, end) in zip(stages, pairwise(state.stage_starts), strict=False):
        config = stage.config
        has_same_rows = (config.data, config.filter) == (current.config.data, current.config.filter)
        is_known = config.train.steps is not None or (has_same_rows and current.stream["counted"])
        if stage.share != 1 and is_known and not (config.train.early_stopping and state.forgone_steps is None):
            owed += _length(stage, current.loader.sizes) - (end - start)
    return max(owed - (state.forgone_steps or 0), 0)


def _check_observers(config: Config, stages: list[StagePlan]) -> None:
    """Find now what would otherwise stop the run at a validation or a match."""
    for stage in stages:
        has_rows = (stage is stages[0] or stage.is_steered) and stage.validator.sets
        if stage.is_steered and not has_rows:
            raise ConfigError("early stopping and the plateau schedule need validation rows")
    if config.elo.opponent:
        stages[0].architecture.require_built_in()
        with open_opponent(config):
            pass


def plan_run(config: Config) -> RunPlan:
    """Only rank 0 reads the run folder, so the other ranks need not see it."""
    config, world = with_absolute_paths(config), World.join(config)
    origin = world.from_leader(lambda: find_origin(config))
    config = replace(config, model=replace(config.model, limits=origin.architecture.config.limits))
    index = world.from_leader(lambda: Index(origin.source.index if origin.source else None))

    stages, current = config.staged(), origin.state.stage
    if current >= len(stages):
        raise ConfigError(f"the run is in its stage {current + 1}, so `stages` must list as many")
    library = Library(config, world, index)
    plans = [_plan_stage(stage, origin, world, library, stage is stages[current]) for stage in stages[current:]]
    steps = [plan.steps for plan in plans]
    steps[0] += _owed_steps(stages, origin.state, plans[0])
    plans = [replace(plan, steps=steps[n], later_steps=tuple(steps[n + 1 :])) for n, plan in enumerate(plans)]

    origin = world.from_leader(lambda: extended(origin, plans[0].config, steps[0])) or origin
    world.from_leader(lambda: _check_observers(config, plans))
    return RunPlan(config, world, origin, index, plans)
