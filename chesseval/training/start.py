"""From a config to all that the loop needs: a new run, one grown from a net, or one resumed."""

import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from chesseval.config.run import Config
from chesseval.data.batch import Batch
from chesseval.data.index import Index
from chesseval.data.stream import Stream
from chesseval.errors import ConfigError
from chesseval.export.reading import open_net
from chesseval.features.registry import is_custom
from chesseval.features.table import FeatureSet
from chesseval.model.architecture import Architecture
from chesseval.model.checkpoint import Checkpoint
from chesseval.model.grow import grow
from chesseval.model.network import initial_weights
from chesseval.storage.writing import claimed, clear_partials
from chesseval.training.backends.base import Backend, Setup, State
from chesseval.training.backends.choice import choose_backend
from chesseval.training.progress import Progress
from chesseval.training.reporter import Reporter
from chesseval.training.run_data import RunData, anchored
from chesseval.training.run_folder import RunFolder
from chesseval.training.world import World

log = logging.getLogger(__name__)


@dataclass
class Run:
    config: Config
    setup: Setup
    steps: int
    stream: Stream
    backend: Backend
    progress: Progress
    reporter: Reporter | None  # rank 0's


def _starting_point(
    config: Config, custom: FeatureSet | None, folder: RunFolder | None
) -> tuple[Architecture, Progress, State]:
    if config.resume and folder and folder.last.exists():
        checkpoint = Checkpoint.load(folder.last)
        if checkpoint.architecture.config != config.model:
            raise ConfigError("a resumed run keeps its model; to change it, start a new run with init_from=")
        return checkpoint.architecture, *Progress.unpack(folder.last, checkpoint)
    if not config.init_from:
        architecture = Architecture.of(config.model, custom)
        return architecture, Progress(), State.fresh(initial_weights(architecture, config.seed))
    source = open_net(Path(config.init_from))
    if custom is None and is_custom(config.model) and config.model.features == source.architecture.config.features:
        architecture = Architecture(config.model, source.architecture.features)
    else:
        architecture = Architecture.of(config.model, custom)
    return architecture, Progress(), State.fresh(grow(source, architecture, config.seed))


def _anchor_paths(config: Config) -> None:
    """So that the run resumes from any folder."""
    for key in ("train", "val", "test", "predict"):
        setattr(config.data, key, anchored(getattr(config.data, key)))
    config.init_from, config.elo.book = anchored(config.init_from), anchored(config.elo.book)
    if config.elo.opponent and Path(config.elo.opponent).expanduser().exists():
        config.elo.opponent = anchored(config.elo.opponent)


def start(config: Config, custom: FeatureSet | None, cleanup: ExitStack) -> Run:
    """Only rank 0 reads the run folder, so the others need not see it."""
    world = World.join(config)
    if config.train.batch_size < world.size:
        raise ConfigError(f"train.batch_size is over all ranks, so it must be at least {world.size}")
    _anchor_paths(config)
    place = config.resume or config.run_dir
    folder = RunFolder(Path(place).expanduser()) if place else None

    def open_run() -> tuple[Index, tuple[Architecture, Progress, State]]:
        if folder and config.resume:
            cleanup.enter_context(claimed(folder.path))
            clear_partials(folder.last.parent)
        elif folder:
            folder.check_unused()
        return Index(folder.index if folder else None), _starting_point(config, custom, folder)

    index, (architecture, progress, state) = world.from_leader(open_run)
    stages = RunData(config, world.threads if config.data.workers is None else config.data.workers, index)
    if not progress.places or (config.train.steps is None and not progress.counted):
        progress.counted = config.train.steps is None
    sizes = world.from_leader(lambda: stages.train.sizes(exact=progress.counted))
    stages.check_size(sizes, architecture)
    steps = config.train.steps
    if steps is None:
        steps = math.ceil(config.train.epochs * int(sizes.sum()) / config.train.batch_size)

    own_rows = len(range(world.rank, config.train.batch_size, world.size))
    setup = Setup(architecture, config.loss, config.optim, own_rows, world)
    backend = choose_backend(config.train.backend, setup, state, lambda: Batch.of(stages.sample()))
    settings = stages.stream_settings() | {"epochs in place of steps": progress.counted}
    if len({own["the data files"] for own in world.gather(settings)}) > 1:
        raise ConfigError("the ranks see different data files; give each the same data.train, and it is shared out")
    machine = {"backend": backend.name, "device": world.device.type, "threads": world.threads}
    machine |= {"the number of steps": steps, "train.batch_size": config.train.batch_size}
    progress.carry_over(settings, machine, world.size)
    progress.measure_by(stages.yardstick())

    reporter = world.on_leader(lambda: Reporter(config, setup, stages, progress, steps, folder, cleanup))
    mirror = 0 if architecture.features.is_mirrored else config.data.mirror
    stream = Stream(
        stages.train, sizes, own_rows, config.data.shuffle_rows, config.seed, world.rank, world.size, mirror
    )
    if reporter:
        log.info("%s: %s", reporter.folder.path, architecture)
        plan = f"steps {progress.step:,} to {steps:,}, of {config.train.batch_size:,} positions each"
        log.info("%s; %s backend on %s", plan, backend.name, world.device)
    return Run(config, setup, steps, stream, backend, progress, reporter)
