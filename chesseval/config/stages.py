"""An item of `stages`, laid over the run's keys."""

from collections.abc import Collection, Mapping
from typing import Any

from chesseval.config.checks import one_of
from chesseval.config.data import FILTERS
from chesseval.config.presets import presets
from chesseval.errors import ConfigError

MAX_STAGES = 100
GROUPS = ("data", "filter", "loss", "optim", "schedule", "train")
_SINGLE_KEYS = ("val_filter", "share")
_OF_THE_RUN = {"data": ("workers",), "train": ("timeout", "dashboard", "progress_bar", "dry_run")}
LENGTHS = ("steps", "positions", "epochs")  # of `train`


def nested(item: Any) -> dict[str, Any]:
    """Return a stage with a mapping for each group, in place of a preset's name or of dotted keys."""
    if not isinstance(item, Mapping):
        raise ConfigError(f"a stage is a mapping, such as {{train:{{steps:100}}}}, not {item!r}")
    found: dict[str, Any] = {}
    for key, value in item.items():
        group, dotted, rest = str(key).partition(".")
        one_of("each key of a stage", key if group in _SINGLE_KEYS else group, (*GROUPS, *_SINGLE_KEYS))
        if group in GROUPS:
            keys = dict(value) if isinstance(value, Mapping) else {"preset": value}
            value = found.get(group, {}) | ({rest: value} if dotted else keys)
        found[group] = value
    return found


def _preset(group: str, name: Any) -> dict[str, Any]:
    known = {name: vars(rules) for name, rules in FILTERS.items()} if group == "filter" else presets(group)
    if not known:
        raise ConfigError(f"{group} has no presets, so it takes a mapping, not {name!r}")
    one_of(f"a preset of {group}", str(name), known)
    return known[name]


def other_lengths(named: Collection[str]) -> dict[str, None]:
    """A length that is named in one unit takes the place of an earlier one in any other."""
    return {key: None for key in LENGTHS if key not in named} if any(key in named for key in LENGTHS) else {}


def _group_over(group: str, below: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    given = dict(given)
    preset = _preset(group, given.pop("preset")) if "preset" in given else {}
    for key in given.keys() & _OF_THE_RUN.get(group, ()):
        raise ConfigError(f"{group}.{key} holds for the whole run")
    if preset and below.get("_target_"):
        preset = preset | {"_target_": None, "arguments": {}}
    values = below | preset | {key: value for key, value in given.items() if key in below}
    if not values.get("_target_"):
        return values | other_lengths(given) | given
    kept = below["arguments"] if values["_target_"] == below["_target_"] else {}
    return values | {"arguments": kept | {key: value for key, value in given.items() if key != "_target_"}}


def laid_over(run: dict[str, Any], stage: dict[str, Any], last: bool) -> dict[str, Any]:
    """Lay a stage's keys over the run's. Only the last stage settles, unless another says so."""
    run = run | {"stages": []} | ({} if last else {"schedule": run["schedule"] | {"settle": 0.0}})
    changed = {group: _group_over(group, run[group], stage[group]) for group in GROUPS if group in stage}
    return run | changed | {"val_filter": stage.get("val_filter", run["val_filter"])}
