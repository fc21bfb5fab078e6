"""From a config to all that the loop needs: a new run, one grown from a net, or one resumed."""

import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from chesseval.backends.base import Backend, Setup, State
from chesseval.backends.choice import choose_backend
from chesseval.config.run import Config
from chesseval.data.batch import Batch
from chesseval.data.dataset import Opened, PositionVectorIterableDataset
from chesseval.data.index import Index
from chesseval.errors import ConfigError
from chesseval.features.inputs import has_custom_features
from chesseval.model.architecture import Architecture
from chesseval.model.grow import grow
from chesseval.model.initial import initial_weights
from chesseval.model.ranges import with_range_of
from chesseval.model.tensors import Weights
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.netfile.reading import IMPORTED, open_net
from chesseval.optim import adamw
from chesseval.storage.writing import claimed, clear_partials
from chesseval.training.progress import Progress
from chesseval.training.reporter import Reporter
from chesseval.training.run_data import RunData, anchored
from chesseval.training.run_folder import RunFolder
from chesseval.training.world import World

log = logging.getLogger(__name__)


@dataclass
class Run:
    config: Config
    architecture: Architecture
    world: World
    steps: int
    dataset: PositionVectorIterableDataset
    backend: Backend
    progress: Progress
    reporter: Reporter | None  # rank 0's


def first_weights(config: Config) -> tuple[Architecture, Weights]:
    """Random, or from `init_from`."""
    if not config.init_from:
        architecture = Architecture.of(config.model)
        return architecture, initial_weights(architecture, config.seed)
    source = open_net(Path(config.init_from), config.trust_code)
    # The stored table spares importing a class that the net names, and the user perhaps does not.
    same = has_custom_features(config.model) and config.model.features == source.architecture.config.features
    architecture = Architecture.of(config.model, source.architecture.features if same else None)
    theirs = (
        with_range_of(source.architecture, source.weights) if IMPORTED in source.provenance else source.architecture
    )
    if kept := {name: limit for name, limit in theirs.config.limits.items() if name in architecture.layers}:
        config.model.limits = kept | config.model.limits
        architecture = Architecture(config.model, architecture.inputs)
        log.info("init_from goes beyond the usual limits in %s, and keeps that range", ", ".join(kept))
    return architecture, grow(source.architecture, source.weights, architecture, config.seed)


def _starting_point(config: Config, folder: RunFolder | None) -> tuple[Architecture, Progress, State]:
    if not (config.resume and folder and folder.last.exists()):
        architecture, weights = first_weights(config)
        return architecture, Progress(), State(weights)
    checkpoint = Checkpoint.load(folder.last, config.trust_code)
    if checkpoint.architecture.config != config.model:
        raise ConfigError("a resumed run keeps its model; to change it, start a new run with init_from=")
    progress, state = Progress.unpack(folder.last, checkpoint)
    if state.optimiser and state.optimiser["kind"] != (config.optim._target_ or adamw.KIND):
        log.warning("the optimiser was %s, so the new one starts without a state", state.optimiser["kind"])
        state = state._replace(optimiser=None)
    return checkpoint.architecture, progress, state


def _anchor_paths(config: Config) -> None:
    """So that the run resumes from any folder."""
    for key in ("train", "val", "test", "predict"):
        setattr(config.data, key, anchored(getattr(config.data, key)))
    config.init_from, config.elo.book = anchored(config.init_from), anchored(config.elo.book)
    if config.elo.opponent and Path(config.elo.opponent).expanduser().exists():
        config.elo.opponent = anchored(config.elo.opponent)


def start(config: Config, cleanup: ExitStack) -> Run:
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
        return Index(folder.index if folder else None), _starting_point(config, folder)

    index, (architecture, progress, state) = world.from_leader(open_run)
    data = RunData(config, world.threads if config.data.workers is None else config.data.workers, index)
    if not progress.places or (config.train.steps is None and not progress.counted):
        progress.counted = config.train.steps is None
    sizes = world.from_leader(lambda: data.train.sizes(exact=progress.counted))
    data.check_size(sizes, architecture)
    steps = config.train.steps
    if steps is None:
        steps = math.ceil(config.train.epochs * int(sizes.sum()) / config.train.batch_size)

    batch_size = len(range(world.rank, config.train.batch_size, world.size))
    setup = Setup(architecture, config.loss, config.optim, batch_size, world, config.seed)
    backend = choose_backend(config.train.backend, setup, state, lambda: Batch.of(data.sample()))
    settings = data.stream_settings() | {"epochs in place of steps": progress.counted}
    if len({theirs["the data files"] for theirs in world.gather(settings)}) > 1:
        raise ConfigError("the ranks see different data files; give each the same data.train, and it is shared out")
    machine = {"backend": backend.name, "device": world.device.type, "threads": world.threads}
    machine |= {"the number of steps": steps, "train.batch_size": config.train.batch_size}
    progress.carry_over(settings, machine, world.size)
    progress.measure_by(data.validation_settings())

    reporter = world.on_leader(lambda: Reporter(config, setup, backend, data, progress, steps, folder, cleanup))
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
    )
    dataset.load_state_dict({"place": progress.places[world.rank]})
    if reporter:
        log.info("%s: %s", reporter.folder.path, architecture)
        plan = f"steps {progress.step:,} to {steps:,}, of {config.train.batch_size:,} positions each"
        log.info("%s; %s backend on %s", plan, backend.name, world.device)
    return Run(config, architecture, world, steps, dataset, backend, progress, reporter)
