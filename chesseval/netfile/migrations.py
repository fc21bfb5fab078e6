"""What earlier format versions stored, in today's form. A model's keys need none: absent ones take their defaults."""

import re
from typing import Any

from chesseval.optim import adamw
from chesseval.runtime.secrets import hidden


def _from_version_1(training: dict[str, Any]) -> dict[str, Any]:
    """There was one optimiser and no user's loss."""
    state, progress = training["state"], dict(training["progress"])
    validation = progress["validation"] = dict(progress.pop("yardstick"))
    if "loss" in validation:
        validation["loss"] = {"_target_": None, "arguments": {}, **validation["loss"]}
    optimiser = adamw.packed(state["mean"], state["square"], state["steps"])
    return {"progress": progress, "state": {"weights": state["weights"], "optimiser": optimiser}}


def _from_version_2(training: dict[str, Any]) -> dict[str, Any]:
    """Settings that were left out were None. What a stage gave up by stopping early was not recorded."""
    progress = dict(training["progress"])
    progress["stream"] = {"the sources' filters": None} | progress["stream"]
    progress["validation"] = {"labels": None} | progress["validation"] if progress["validation"] else {}
    forgone = None if len(progress.get("starts", ())) > 1 else 0
    return training | {"progress": progress | {"forgone": forgone, "is_saved": True}}


def upgraded(version: int, training: dict[str, Any] | None) -> dict[str, Any] | None:
    """A checkpoint's `training`."""
    for since, migrate in ((2, _from_version_1), (3, _from_version_2)):
        training = migrate(training) if training and version < since else training
    return training


def upgraded_provenance(provenance: dict[str, Any]) -> dict[str, Any]:
    """Before version 3, the name of a source could hold a URI's login or query."""
    names = provenance.get("data")
    if not isinstance(names, list):
        return provenance
    return hidden(provenance | {"data": [re.sub(r"^.*:.*@|\?.*=.*", "", str(name)) for name in names]})
