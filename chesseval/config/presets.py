"""The presets that ship with the package, read as plain YAML."""

from functools import cache
from typing import Any

import yaml

from chesseval.runtime.machine import bundled

CONF = bundled("conf", "conf")


@cache
def names(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@cache
def preset(group: str, name: str) -> dict[str, Any]:
    """An unknown name gives an empty mapping. The result is shared, so do not change it."""
    return yaml.safe_load((CONF / group / f"{name}.yaml").read_bytes()) if name in names(group) else {}


def presets(group: str) -> dict[str, dict[str, Any]]:
    return {name: preset(group, name) for name in names(group)}


def families() -> dict[str, dict[str, Any]]:
    """Return the model presets that are an engine's net. Each names itself as its `family`."""
    return {name: keys for name, keys in presets("model").items() if keys.get("family") == name}
