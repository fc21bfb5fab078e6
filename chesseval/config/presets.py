"""The presets that ship with the package, read as plain YAML."""

from functools import cache
from typing import Any

import yaml

from chesseval.runtime.machine import bundled

CONF = bundled("conf", "conf")


@cache
def presets(group: str) -> dict[str, dict[str, Any]]:
    """By name. The result is shared: do not change it."""
    return {path.stem: yaml.safe_load(path.read_bytes()) for path in sorted((CONF / group).glob("*.yaml"))}


def families() -> dict[str, dict[str, Any]]:
    """The model presets that are an engine's net. Each names itself as its `family`."""
    return {name: preset for name, preset in presets("model").items() if preset.get("family") == name}
