"""From overrides, presets and a stored run to one `Config`, which nothing changes afterwards.

Throughout, `given` is the config that Hydra has composed, as plain values, and `keys` are those that the user named.
"""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chesseval.config.checks import AUTO, keys_in, unknown_key, value_at
from chesseval.config.model import ModelConfig
from chesseval.config.presets import preset
from chesseval.config.run import Config
from chesseval.config.stages import LENGTHS, other_lengths
from chesseval.runtime.secrets import is_uri

log = logging.getLogger(__name__)

REPLACEABLE = ("model.head", "model", "loss", "optim")  # the groups that can name a user's class
DATA_PATHS = ("train", "val", "test", "predict", "teacher")
_NEVER_INHERITED = ("resume", "run_dir", "trust_code")


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _merged(below.get(key), value) for key, value in above.items()}


def with_arguments(given: dict[str, Any], keys: list[str], chosen: Mapping[str, str]) -> dict[str, Any]:
    """Put the keys that the user set for a class into its group's `arguments`, and move new keys there.

    A key is set if it is among `keys`, or differs from the defaults and from the shipped preset that was `chosen`.
    A stored run may supply the class later, so with `resume` or `init_from` only `checked` refuses new keys.
    """
    defaults = asdict(Config())
    unset = _merged(defaults, {group: preset(group, chosen.get(group, "")) for group in ("model", "loss", "optim")})
    for name in REPLACEABLE:
        group, known, before = (value_at(each, name) for each in (given, defaults, unset))
        new = {key: group.pop(key) for key in list(group) if key not in known}
        if group["_target_"]:
            named = {key.removeprefix(f"{name}.").split(".")[0] for key in keys if key.startswith(f"{name}.")}
            changed = [key for key in known if key in named or group[key] != before[key]]
            new |= {key: group[key] for key in changed if key not in ("_target_", "arguments")}
        elif new and not (given["resume"] or given["init_from"]):
            raise unknown_key(f"{name}.{next(iter(new))}", list(keys_in(defaults)))
        group["arguments"] = group["arguments"] | new
    return given


def _take_over(stored: dict[str, Any], given: dict[str, Any], keys: Iterable[str], prefix: str = "") -> None:
    """Set these keys of `stored` to their values in `given`, and hand them to the class of their group.

    A value that is a mapping is taken whole, so that no stored `_target_` lives on beside what the user gave.
    """
    parts = [key.partition(".") for key in keys]
    groups = {key.rpartition(".")[0] for key in keys_in(asdict(Config()))}
    if ("_target_", "", "") in parts and stored["_target_"] != given["_target_"]:
        stored["arguments"] = dict(given["arguments"])
    for name in dict.fromkeys(name for name, _, _ in parts):
        inner = [rest for first, _, rest in parts if first == name]
        if name in given.get("arguments", ()) and name not in given:  # a new key, for a class
            stored["arguments"][name] = given["arguments"][name]
        elif all(inner) and prefix + name in groups:
            _take_over(stored[name], given[name], inner, f"{prefix}{name}.")
        elif name in given and stored[name] != given[name]:
            log.info("%s%s was %s, and is now %s", prefix, name, stored[name], given[name])
            stored[name] = given[name]
            if stored.get("_target_") and name not in ("_target_", "arguments"):
                stored["arguments"][name] = given[name]


def lengths_replaced(given: dict[str, Any], keys: list[str]) -> dict[str, None]:
    """A length that the user names takes the place of one in another unit, from a preset or a stored run."""
    return other_lengths([key for key in LENGTHS if f"train.{key}" in keys and given["train"][key] is not None])


def over_stored_run(stored: Config, given: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return a stored run's values, changed only where the user has named a key."""
    values = asdict(stored)
    values["train"] |= lengths_replaced(given, keys)
    _take_over(values, given, [key for key in keys if key not in _NEVER_INHERITED])
    return values | {key: given[key] for key in _NEVER_INHERITED}


def over_stored_model(model: dict[str, Any], given: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return `given` with a stored net's `model` keys, except those that the user has named or changed."""
    named = [key.removeprefix("model.") for key in keys if key.startswith("model.")]
    covered = {"arguments", *(key.split(".")[0] for key in named)}
    defaults = asdict(Config().model)
    changed = [name for name in defaults if name not in covered and given["model"][name] != defaults[name]]
    _take_over(model, given["model"], [*named, *changed], "model.")
    return given | {"model": model}


def with_embedded_width(given: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """The width follows the embedded data. On the user's own it stays the usual one, which their engine expects."""
    is_open = "model.hidden" not in keys and given["model"]["hidden"] == ModelConfig.hidden
    is_embedded = given["data"]["train"] is None and not (given["resume"] or given["init_from"])
    return given | {"model": given["model"] | {"hidden": AUTO}} if is_open and is_embedded else given


def checked(values: dict[str, Any]) -> Config:
    for name in REPLACEABLE:
        group = value_at(values, name)
        if group["arguments"] and not group["_target_"]:
            raise unknown_key(f"{name}.{next(iter(group['arguments']))}", list(keys_in(asdict(Config()))))
    return Config.from_dict(values)


def absolute(spec: Any) -> Any:
    """Make a path absolute, or the paths of sources. None and URIs stay as they are."""
    if isinstance(spec, list):
        return [absolute(item) for item in spec]
    if isinstance(spec, dict):
        return spec | {"path": absolute(spec["path"])}
    return spec if spec is None or is_uri(str(spec)) else str(Path(os.path.expanduser(str(spec))).absolute())  # noqa: PTH111


def with_absolute_paths(config: Config) -> Config:
    """A run stores absolute paths, so that it can be resumed from any folder."""
    values = asdict(config)
    for data in (values["data"], *(stage.get("data", {}) for stage in values["stages"])):
        data.update({key: absolute(data[key]) for key in data.keys() & DATA_PATHS})
        if data.get("syzygy"):
            data["syzygy"] = os.pathsep.join(absolute(data["syzygy"].split(os.pathsep)))
    values["init_from"] = absolute(config.init_from)
    values["elo"]["book"] = absolute(config.elo.book)
    if config.elo.opponent and Path(config.elo.opponent).expanduser().exists():
        values["elo"]["opponent"] = absolute(config.elo.opponent)
    return Config.from_dict(values)
