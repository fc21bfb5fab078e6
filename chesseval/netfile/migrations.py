"""What earlier format versions stored, in today's form. A model's keys need none: absent ones take their defaults."""

from typing import Any

from chesseval.optim import adamw


def _from_version_1(training: dict[str, Any]) -> dict[str, Any]:
    """There was one optimiser and no user's loss."""
    state, progress = training["state"], dict(training["progress"])
    validation = progress["validation"] = dict(progress.pop("yardstick"))
    if "loss" in validation:
        validation["loss"] = {"_target_": None, "arguments": {}, **validation["loss"]}
    optimiser = adamw.packed(state["mean"], state["square"], state["steps"])
    return {"progress": progress, "state": {"weights": state["weights"], "optimiser": optimiser}}


def upgraded(version: int, training: dict[str, Any] | None) -> dict[str, Any] | None:
    """A checkpoint's `training`."""
    return _from_version_1(training) if training and version < 2 else training
