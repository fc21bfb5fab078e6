"""Which keys a user's class gets: those of its group that the user set."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import reduce
from operator import getitem
from typing import Any

from chesseval.config.checks import keys_in, unknown_key
from chesseval.config.presets import preset
from chesseval.config.run import Config

REPLACEABLE = ("model.head", "model", "loss", "optim")


def group_in(values: Mapping[str, Any], name: str) -> Any:
    return reduce(getitem, name.split("."), values)


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _merged(below.get(key), value) for key, value in above.items()}


def with_arguments(values: dict[str, Any], keys: list[str], chosen: Mapping[str, str]) -> dict[str, Any]:
    """Fill each group's `arguments`, and move new keys there.

    A key is set if it is among `keys`, or differs from the defaults and from the shipped preset that was `chosen`.
    A stored run may supply the class later, so with `resume` or `init_from` new keys are left to `inherit`.
    """
    defaults = asdict(Config())
    unset = _merged(defaults, {group: preset(group, chosen.get(group, "")) for group in ("model", "loss", "optim")})
    for name in REPLACEABLE:
        group, known, before = (group_in(each, name) for each in (values, defaults, unset))
        new = {key: group.pop(key) for key in list(group) if key not in known}
        if group["_target_"]:
            named = {key.removeprefix(f"{name}.").split(".")[0] for key in keys if key.startswith(f"{name}.")}
            changed = [key for key in known if key in named or group[key] != before[key]]
            new |= {key: group[key] for key in changed if key not in ("_target_", "arguments")}
        elif new and not (values["resume"] or values["init_from"]):
            raise unknown_key(f"{name}.{next(iter(new))}", list(keys_in(defaults)))
        group["arguments"] = group["arguments"] | new
    return values
