"""Where a run starts from: random weights, another net, or a checkpoint that it resumes or forks."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chesseval.backends.base import State
from chesseval.config.run import Config
from chesseval.errors import ConfigError
from chesseval.features.inputs import has_custom_features
from chesseval.model.architecture import Architecture
from chesseval.model.grow import grow
from chesseval.model.initial import initial_weights
from chesseval.model.ranges import with_range_of
from chesseval.model.tensors import Weights
from chesseval.netfile.checkpoint import Checkpoint, damage_in
from chesseval.netfile.reading import IMPORTED, open_net
from chesseval.training.progress import Progress

log = logging.getLogger(__name__)


def _name_other_settings(config: Config, provenance: dict[str, Any]) -> None:
    for group in ("loss", "filter"):
        before, now = provenance.get(group), asdict(getattr(config.staged()[0].config, group))
        changed = [key for key in now if before.get(key, now[key]) != now[key]] if isinstance(before, dict) else []
        if before and changed:
            theirs, ours = (" ".join(f"{group}.{key}={side[key]!r}" for key in changed) for side in (before, now))
            log.warning("init_from was trained with %s, but this run has %s", theirs, ours)


def first_weights(config: Config) -> tuple[Architecture, Weights]:
    """Random, or from `init_from`."""
    if not config.init_from:
        architecture = Architecture.of(config.model)
        return architecture, initial_weights(architecture, config.seed)
    source = open_net(Path(config.init_from), config.trust_code)
    _name_other_settings(config, source.provenance)
    # The stored table spares importing a class that the net names, and the user perhaps does not.
    same = has_custom_features(config.model) and config.model.features == source.architecture.config.features
    architecture = Architecture.of(config.model, source.architecture.features if same else None)
    theirs = source.architecture
    theirs = with_range_of(theirs, source.weights) if IMPORTED in source.provenance else theirs
    if kept := {name: limit for name, limit in theirs.config.limits.items() if name in architecture.layers}:
        config.model.limits = kept | config.model.limits
        architecture = Architecture(config.model, architecture.inputs)
        log.info("init_from goes beyond the usual limits in %s, and keeps that range", ", ".join(kept))
    return architecture, grow(source.architecture, source.weights, architecture, config.seed, config.init_head)


def starting_point(config: Config, path: Path | None) -> tuple[Architecture, Progress, State]:
    """`path` is the checkpoint to go on from."""
    if not path:
        architecture, weights = first_weights(config)
        return architecture, Progress(), State(weights)
    checkpoint = Checkpoint.load(path, config.trust_code)
    if checkpoint.architecture.config != config.model:
        raise ConfigError("a resumed run keeps its model; to change it, start a new run with init_from=")
    if checkpoint.training or path.name == "last.pt":
        return checkpoint.architecture, *Progress.unpack(path, checkpoint)
    log.warning("%s holds only weights, so the optimiser and the order of the data start anew", path)
    with damage_in(path, "checkpoint of a run"):
        facts = checkpoint.provenance
        starts = [int(step) for step in facts.get("stage_starts", [0])]
        progress = Progress(int(facts["steps"]), int(facts["positions"]), starts=starts)
    return checkpoint.architecture, progress, State(checkpoint.weights)
