"""What a file in bullet's layout cannot say: its activation, and whether it is mirrored.

Each architecture that fits the file's size scores the embedded positions. The true one predicts their labels best, by
8% or more in the public nets that were tried. Scores count only by their order, since nets differ in scale.
"""

import itertools
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chesseval.config.model import NO_FAMILY, ModelConfig
from chesseval.errors import ConfigError, NetError
from chesseval.inference.scorer import Scorer
from chesseval.inference.vectors import game_rows
from chesseval.model.architecture import Architecture
from chesseval.netfile.checkpoint import Checkpoint

log = logging.getLogger(__name__)

USUAL: dict[str, tuple[Any, ...]] = {
    "activation": ("screlu", "crelu", "relu", "pairwise"),
    "mirror": (False, True),
    "output_buckets": (1, 8),
}
ROWS, STRETCHES = 8000, 40
CLEAR_LEAD = 1.035  # the runner-up's loss over the winner's
MOST_UNEXPLAINED = 0.5  # a share of the labels' variance; beyond this, the net is untrained or the guess is wrong
ODD_SCALE = 1.6


class _Trial(NamedTuple):
    unexplained: float
    scale_error: float  # the factor between the net's scores and centipawns, or its inverse
    net: Checkpoint

    @property
    def config(self) -> ModelConfig:
        return self.net.architecture.config

    def overrides(self, keys: Collection[str]) -> str:
        return " ".join(f"model.{key}={str(getattr(self.config, key)).lower()}" for key in keys)


def usual_variants(base: Architecture, stated: Collection[str]) -> Iterator[Architecture]:
    """Yield `base` with each combination of usual values for the keys that are not `stated`."""
    config = base.config
    is_fixed = config.family != NO_FAMILY or config.head.ops or config.custom_class
    open_keys = [key for key in USUAL if not is_fixed and key not in stated]
    for values in itertools.product(*(USUAL[key] for key in open_keys)):
        with suppress(ConfigError):  # Some combinations are no valid net.
            yield Architecture.of(replace(config, **dict(zip(open_keys, values, strict=True))))


def _tried(net: Checkpoint) -> _Trial:
    rows = game_rows(ROWS)
    sign = np.where(rows.black_to_move, -1, 1)  # for the side to move
    scores, labels = Scorer(net.architecture, net.weights).score_boards(rows.boards) * sign, rows.cp * sign
    chances = np.tanh(labels[np.argsort(scores, kind="stable")] / 800)
    unexplained = np.mean([stretch.var() for stretch in np.array_split(chances, STRETCHES)]) / chances.var()
    ratio = max(float(np.median(np.abs(scores)) / np.median(np.abs(labels))), 1e-9)
    return _Trial(float(unexplained), max(ratio, 1 / ratio), net)


def _is_clear(best: _Trial, others: list[_Trial]) -> bool:
    if best.unexplained > MOST_UNEXPLAINED or any(x.unexplained < CLEAR_LEAD * best.unexplained for x in others):
        return False
    # An engine may play a net as SCReLU that fits better as another; its scale then speaks for SCReLU.
    rivals = [x for x in others if x.config.activation == "screlu" != best.config.activation]
    return best.scale_error < ODD_SCALE or all(x.scale_error > best.scale_error for x in rivals)


def fits_clearly_better(net: Checkpoint, other: Checkpoint) -> bool:
    return _is_clear(_tried(net), [_tried(other)])


def clear_winner(path: Path, candidates: list[Architecture], read: Callable[[Architecture], Checkpoint]) -> Checkpoint:
    """Read the file as the only candidate, or as the one that is clearly best. Otherwise ask the user."""
    if len(candidates) == 1:
        return read(candidates[0])
    trials = sorted((_tried(read(architecture)) for architecture in candidates), key=lambda trial: trial.unexplained)
    # Where nothing is clipped, ReLU is CReLU. It is far the rarer, so it counts only where it fits clearly better.
    clipped = min((x.unexplained for x in trials if x.config.activation == "crelu"), default=np.inf)
    best, *others = (x for x in trials if x.config.activation != "relu" or CLEAR_LEAD * x.unexplained < clipped)

    keys = [key for key in USUAL if len({getattr(trial.config, key) for trial in trials}) > 1]
    if not _is_clear(best, others):
        likeliest = " or ".join(f"`{trial.overrides(keys)}`" for trial in [best, *others][:2])
        advice = f"give them to `chesseval import`, such as {likeliest}"
        size = f"its size fits {best.overrides(['hidden', 'output_buckets'])}"
        raise NetError(f"{path} has no sidecar; {size}, but its scores do not tell its {' and '.join(keys)}; {advice}")
    evidence = f"it fits the embedded positions clearly best with {best.overrides(keys)}"
    log.warning("%s has no sidecar, and is taken for %s: %s", path, best.net.architecture, evidence)
    return best.net
