"""Migrations from older format versions. A model's keys need no migration: absent ones take their defaults."""

import re
from dataclasses import asdict
from typing import Any

from chesseval.config.data import Filter
from chesseval.config.run import LossConfig
from chesseval.optim import adamw
from chesseval.runtime.secrets import hidden


def _from_version_1(training: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one optimiser and no user's loss."""
    state, progress = training["state"], dict(training["progress"])
    progress["validation"] = progress.pop("yardstick")
    optimiser = adamw.packed(state["mean"], state["square"], state["steps"])
    return {"progress": progress, "state": {"weights": state["weights"], "optimiser": optimiser}}


def _stream_from_version_2(stream: dict[str, Any], counted: bool) -> dict[str, Any]:
    return {
        "files": stream["the data files"],
        "source_weights": stream["the sources' weights"],
        "source_filters": stream.get("the sources' filters"),
        "filter": asdict(Filter(**stream["the filter"]).labelled()),
        "holdout": [stream["data.holdout"], 1.0],
        "seed": stream["seed"],
        "shuffle_rows": stream["data.shuffle_rows"],
        "ranks": stream["the number of ranks"],
        "counted": counted,
    }


def _from_version_2(training: dict[str, Any]) -> dict[str, Any]:
    """Version 2 had other names for its keys, and those that a run did not know yet were at their defaults."""
    old = training["progress"]
    kept = ("step", "positions", "seconds", "record", "average", "mover_bonus", "warm")
    progress = {key: old[key] for key in kept if key in old}
    progress["stage_starts"] = old.get("starts", [0])
    progress["forgone_steps"] = None if len(progress["stage_starts"]) > 1 else 0
    progress["stream_positions"] = old["places"]
    progress["stream"] = _stream_from_version_2(old["stream"], old["counted"])
    names = {"the number of steps": "steps", "train.batch_size": "batch_size", "the teacher": "teacher"}
    progress["conditions"] = {names.get(name, name): value for name, value in old["machine"].items()}
    if validation := old["validation"]:
        sets = [[files, asdict(Filter(**rules)), share] for files, rules, share in validation["sets"]]
        loss = asdict(LossConfig(**validation["loss"]))
        progress["validation"] = {"labels": None} | validation | {"sets": sets, "loss": loss}
    return training | {"progress": progress}


def upgraded(version: int, training: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return a checkpoint's `training` in the current format."""
    for since, migrate in ((2, _from_version_1), (3, _from_version_2)):
        training = migrate(training) if training and version < since else training
    return training


def upgraded_provenance(provenance: dict[str, Any]) -> dict[str, Any]:
    """Before version 3, the name of a source could hold a URI's login or query."""
    names = provenance.get("data")
    if not isinstance(names, list):
        return provenance
    return hidden(provenance | {"data": [re.sub(r"^.*:.*@|\?.*=.*", "", str(name)) for name in names]})
