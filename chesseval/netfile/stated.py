"""What a user states of a net that is imported, on top of what its sidecar says."""

from dataclasses import asdict
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from chesseval.config.checks import build
from chesseval.config.model import NO_FAMILY, ModelConfig, same_blocks
from chesseval.errors import NetError
from chesseval.features.inputs import has_custom_features
from chesseval.model.architecture import Architecture
from chesseval.netfile.sidecar import sidecar_path

# These keys say how a net is trained further, and change none of its scores.
_FREE = (
    *("factoriser", "qat", "limits", "outcomes", "engine", "head.lr"),
    *("piece_square.limit", "piece_square.lr", "piece_square.weight_decay"),
)


class Stated(NamedTuple):
    config: ModelConfig
    keys: frozenset[str] = frozenset()  # the keys of `model` that the overrides or their preset set
    is_preset: bool = False  # a preset was chosen, so the other keys are meant to have their defaults


def _at(values: dict[str, Any], key: str) -> Any:
    return reduce(getitem, key.split("."), values)


def over_sidecar(path: Path, stored: Architecture, stated: Stated) -> Architecture:
    """Apply the stated keys, and refuse any that would make the net score otherwise than its sidecar says."""
    values, given = asdict(stored.config), asdict(stated.config)
    conflicts = []
    free = (*_FREE, "hidden") if stored.config.family != NO_FAMILY else _FREE  # An engine's file has one width.
    names = (key.split(".") for key in stated.keys)
    for key in sorted({".".join(parts[: 2 if parts[0] in ("head", "piece_square") else 1]) for parts in names}):
        ours, theirs = _at(given, key), _at(values, key)
        if key in free or (key == "inputs" and same_blocks(ours, theirs)):
            group, _, name = key.rpartition(".")
            (_at(values, group) if group else values)[name] = ours
        elif ours != theirs:
            is_short = len(f"{theirs}{ours}") < 80
            conflicts.append(f"model.{key}={theirs}, not {ours}" if is_short else f"another model.{key}")
    if conflicts:
        advice = "leave the overrides out, or remove the sidecar if it is wrong"
        raise NetError(f"{sidecar_path(path)} says that the net has {'; and '.join(conflicts)}; {advice}")
    config = build(ModelConfig, values, "model.")
    return Architecture.of(config, stored.features if has_custom_features(config) else None)
