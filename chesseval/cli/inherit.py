"""The keys that a run takes from an earlier one. `keys` are those named on the command line."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chesseval.config.model import ModelConfig
from chesseval.config.run import Config
from chesseval.errors import ConfigError
from chesseval.export.reading import open_net
from chesseval.play.pool import program_of
from chesseval.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def _resumed(given: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """The run's saved config, changed only where the command line says so."""
    saved = asdict(RunFolder(Path(given["resume"]).expanduser()).read_config())
    if "run_dir" in keys and Path(given["run_dir"]).resolve() != Path(given["resume"]).resolve():
        raise ConfigError("resume continues in the run's own folder; for a new folder, use init_from=")
    opponent = saved["elo"]["opponent"]
    if "elo.opponent" not in keys and opponent and program_of(str(opponent)):
        advice = f"if you trust it, add elo.opponent={opponent}"
        raise ConfigError(f"a program named in a run folder is never started; {advice}")
    if "train.epochs" in keys:
        saved["train"]["steps"] = None
    for group, *rest in (key.split(".") for key in keys if key not in ("resume", "run_dir")):
        inner = rest and isinstance(saved.get(group), dict)
        old, new, name = (saved[group], given[group], rest[0]) if inner else (saved, given, group)
        if name in new and old[name] != new[name]:
            log.info("%s was %s, and is now %s", f"{group}.{name}" if inner else name, old[name], new[name])
            old[name] = new[name]
    return saved | {"resume": given["resume"]}


def _with_model_of_net(given: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    named = {key.split(".")[1] for key in keys if key.startswith("model.")}
    defaults, model = asdict(ModelConfig()), asdict(open_net(Path(given["init_from"])).architecture.config)
    chosen = {name: value for name, value in given["model"].items() if name in named or value != defaults[name]}
    return given | {"model": model | chosen}


def inherited(given: dict[str, Any], keys: list[str]) -> Config:
    """`resume` supplies every key that is not given; `init_from` those of the model, unless a preset is chosen."""
    if given["resume"]:
        return Config.from_dict(_resumed(given, keys))
    return Config.from_dict(_with_model_of_net(given, keys) if given["init_from"] and "model" not in keys else given)
