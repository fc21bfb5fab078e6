"""Where a run starts from: random weights, another net, or a checkpoint that it resumes, forks or extends."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from chesseval.backends.base import BackendState
from chesseval.config.checks import AUTO, LARGEST
from chesseval.config.run import Config
from chesseval.errors import ConfigError
from chesseval.features.inputs import has_custom_features
from chesseval.model.architecture import Architecture
from chesseval.model.grow import grow, head_difference
from chesseval.model.initial import initial_weights
from chesseval.model.ranges import with_range_of
from chesseval.model.tensors import Weights
from chesseval.netfile.checkpoint import Checkpoint, damage_in
from chesseval.netfile.reading import IMPORTED, open_net
from chesseval.optim.schedule import ValidationRecord, lr_factor
from chesseval.training.auto_rules import PUBLISHED_POSITIONS
from chesseval.training.run_folder import RunFolder
from chesseval.training.state import TrainState

log = logging.getLogger(__name__)


class FirstWeights(NamedTuple):
    architecture: Architecture
    weights: Weights
    earlier_positions: float = 0  # that they were trained on


def _name_other_settings(config: Config, provenance: dict[str, Any]) -> None:
    for group in ("loss", "filter"):
        before, now = provenance.get(group), asdict(getattr(config.staged()[0].config, group))
        changed = (
            [key for key in now if now[key] not in (AUTO, before.get(key, now[key]))]
            if isinstance(before, dict)
            else []
        )
        if before and changed:
            theirs, ours = (" ".join(f"{group}.{key}={side[key]!r}" for key in changed) for side in (before, now))
            log.warning("init_from was trained with %s, but this run has %s", theirs, ours)


def _earlier_positions(provenance: dict[str, Any]) -> float:
    """A net from another trainer is taken to have had a full run, so that `auto` trains it on gently."""
    positions = provenance.get("positions")
    return positions if isinstance(positions, int) and 0 <= positions <= LARGEST else PUBLISHED_POSITIONS


def first_weights(config: Config) -> FirstWeights:
    """Return random weights, or those of `init_from`."""
    if not config.init_from:
        architecture = Architecture.of(config.model)
        return FirstWeights(architecture, initial_weights(architecture, config.seed))
    source = open_net(Path(config.init_from), config.trust_code)
    _name_other_settings(config, source.provenance)
    # The stored table spares importing a class that the net names, and the user perhaps does not.
    same = has_custom_features(config.model) and config.model.features == source.architecture.config.features
    architecture = Architecture.of(config.model, source.architecture.features if same else None)
    theirs = source.architecture
    theirs = with_range_of(theirs, source.weights) if IMPORTED in source.provenance else theirs
    if kept := {name: limit for name, limit in theirs.config.limits.items() if name in architecture.layers}:
        architecture = architecture.with_limits(kept | config.model.limits)
        log.info("init_from goes beyond the usual limits in %s, and keeps that range", ", ".join(kept))
    weights = grow(source.architecture, source.weights, architecture, config.seed, config.init_head)
    keeps_head = config.init_head and not head_difference(source.architecture, architecture)
    return FirstWeights(architecture, weights, _earlier_positions(source.provenance) if keeps_head else 0)


def _stored_state(config: Config, path: Path) -> tuple[Architecture, TrainState]:
    checkpoint = Checkpoint.load(path, config.trust_code)
    if checkpoint.architecture.config != config.model:
        raise ConfigError("a resumed run keeps its model; to change it, start a new run with init_from=")
    if checkpoint.training or path.name == "last.pt":
        return checkpoint.architecture, TrainState.unpacked(path, checkpoint)
    log.warning("%s holds only weights, so the optimiser and the order of the data start anew", path)
    with damage_in(path, "checkpoint of a run"):
        facts = checkpoint.provenance
        starts = [int(step) for step in facts.get("stage_starts", [0])]
        state = TrainState(int(facts["steps"]), int(facts["positions"]), stage_starts=starts)
    return checkpoint.architecture, replace(state, tensors=BackendState(checkpoint.weights))


@dataclass(frozen=True)
class Origin:
    architecture: Architecture
    state: TrainState
    source: RunFolder | None = None  # the run that `resume` names
    forks: bool = False  # whether the run goes on in another folder
    earlier_positions: float = 0  # that the net of `init_from` was trained on
    rewound: bool = False  # whether the run takes again the steps after `state`, which `source` has taken before

    @property
    def continued(self) -> RunFolder | None:
        """The folder in which the run goes on, unless it needs a new one."""
        return None if self.forks else self.source


def find_origin(config: Config) -> Origin:
    source, checkpoint = RunFolder.holding(config.resume) if config.resume else (None, None)
    forks = bool(config.resume and RunFolder.forks(config.resume, config.run_dir))
    if config.run_dir and (forks or not source):
        RunFolder(Path(config.run_dir).expanduser()).check_unused()
    if checkpoint and checkpoint.exists():
        (architecture, state), earlier_positions = _stored_state(config, checkpoint), 0.0
    else:
        if source:
            source.check_restartable()
        architecture, weights, earlier_positions = first_weights(config)
        state = TrainState(tensors=BackendState(weights))
    if forks:
        state.record = ValidationRecord(drops=state.record.drops)  # best.pt stays behind
    return Origin(architecture, state, source, forks, earlier_positions)


def extended(origin: Origin, config: Config, steps: int) -> Origin | None:
    """If a stage is resumed with more `steps` than it had, go back to before its decay, or say what jumps.

    Returns the new origin if the run goes back.
    """
    state = origin.state
    old_steps = state.conditions.get("steps", steps)
    if steps <= old_steps or not state.stage_step:
        return None
    if config.schedule.kind == "wsd" and origin.source and origin.source.stable.exists():
        stable = _stored_state(config, origin.source.stable)[1]
        if stable.stage_starts == state.stage_starts and stable.step < state.step:
            log.info("going back to step %s, before the rate fell; later checkpoints are kept", f"{stable.step:,}")
            if origin.forks:
                stable.record = ValidationRecord(drops=stable.record.drops)
            origin, state = replace(origin, state=stable, rewound=True), stable
    before_and_after = (state.stage_step - 1, old_steps), (state.stage_step, steps)
    rates = [
        config.optim.lr * lr_factor(config.schedule, step, length, state.record.drops, state.warm)
        for step, length in before_and_after
    ]
    if rates[1] > 1.2 * rates[0]:
        advice = "a run with schedule=wsd is extended without a jump, and a further item of `stages` starts anew"
        log.warning("with more steps, the learning rate jumps from %.2g to %.2g; %s", *rates, advice)
    weights = [config.loss.result_weight_at(step / max(length - 1, 1)) for step, length in before_and_after]
    if abs(weights[1] - weights[0]) > 0.01:
        log.warning("with more steps, the result weight goes back from %.2f to %.2f", *weights)
    return origin if origin.rewound else None
