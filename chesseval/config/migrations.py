"""A stored run's config in today's keys, so that the run goes on as it began."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from chesseval.config.presets import preset
from chesseval.errors import ConfigError
from chesseval.runtime.machine import bundled

FORMAT_VERSION = 3  # Configs before version 3 do not state theirs.
_SWITCHES = ("engine_units", "find_games", "embedded_openings")


def _was_played(source: Any) -> bool:
    """Say whether a source is a folder of datagen's games, or lies in one."""
    path = Path(str(source["path"] if isinstance(source, dict) else source))
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        manifest = (path if path.is_dir() else path.parent) / ".datagen.json"
        return json.loads(manifest.read_bytes())["settings"]["relabels"] is None
    return False


def _data_from_version_2(data: dict[str, Any], family: str) -> dict[str, Any]:
    """Three switches are gone, games were found only in datagen's tables, and no assumed unit was checked."""
    data = dict(data)
    engine_units, find_games, openings = (data.pop(key, False) for key in _SWITCHES)
    if data.get("train") is None and not openings:
        embedded = bundled("default_data", "data")
        data |= {"train": str(embedded / "train"), "val": data.get("val") or str(embedded / "val")}
    sources = data["train"] if isinstance(data.get("train"), list) else [data.get("train")]
    data["holdout_by"] = "game" if find_games and any(map(_was_played, sources)) else "position"
    has_own_units = engine_units and preset("model", family).get("engine", {}).get("own_formats")
    if data.get("pawn_units") is None and not has_own_units:
        data["pawn_units"] = dict.fromkeys(["binpack", "plain", "sfbin"], 208)
    return data


def _from_version_2(values: dict[str, Any]) -> dict[str, Any]:
    family, data = str(values.get("model", {}).get("family")), values.get("data", {})
    upgraded = _data_from_version_2(data, family)
    stages = []
    for stage in values.get("stages", ()):
        own = _data_from_version_2(data | stage.get("data", {}), family)
        keys = {key: value for key, value in own.items() if key in stage.get("data", {}) or value != upgraded.get(key)}
        stages.append(stage | {"data": keys} if "data" in stage else stage)
    optim = {"output_lr": 1.0, "output_decay": 1.0} | values.get("optim", {})  # Version 1 had no such keys.
    head = values.get("model", {}).get("head", {})
    if head.get("_target_") and head.get("lr", 1) != 1:  # That key did not reach the tensors of a user's head.
        optim["tensors"] = {"head.*": {"lr": 1.0}} | (optim.get("tensors") or {})
    return values | {"data": upgraded, "optim": optim, "stages": stages}


def upgraded_config(stored: dict[str, Any]) -> dict[str, Any]:
    values = dict(stored)
    version = values.pop("format_version", 2)
    if version > FORMAT_VERSION:
        problem = f"format version {version} is newer than this chesseval's {FORMAT_VERSION}"
        raise ConfigError(f"{problem}; upgrade chesseval")
    return _from_version_2(values) if version < 3 else values
