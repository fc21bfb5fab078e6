"""The keys that a run takes from an earlier one. `keys` are those named on the command line."""

import logging
import shlex
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chesseval.cli.custom_classes import REPLACEABLE, group_in
from chesseval.config.checks import keys_in, unknown_key
from chesseval.config.model import ModelConfig
from chesseval.config.run import Config
from chesseval.config.targets import require_trust
from chesseval.errors import ConfigError
from chesseval.netfile.reading import open_net
from chesseval.play.pool import program_of
from chesseval.training.run_data import anchored
from chesseval.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def _take_over(stored: dict[str, Any], given: dict[str, Any], keys: Iterable[str], prefix: str = "") -> None:
    """Set these keys of `stored` to their values in `given`, and hand them to the class of their group.

    A value that is a mapping is taken whole, so that no stored `_target_` lives on beside what the user gave.
    """
    parts, groups = [key.partition(".") for key in keys], {key.rpartition(".")[0] for key in keys_in(asdict(Config()))}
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


def _resumed(given: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """The run's saved config, changed only where the command line says so."""
    folder = RunFolder.holding(given["resume"])[0]
    saved = asdict(folder.read_config())
    opponent = saved["elo"]["opponent"]
    if "elo.opponent" not in keys and opponent and any(map(program_of, (opponent, anchored(opponent)))):
        advice = f"if you trust it, add elo.opponent={shlex.quote(opponent)}"
        raise ConfigError(f"a program named in a run folder is never started; {advice}")
    if "train.epochs" in keys and "train.steps" not in keys:
        saved["train"]["steps"] = None
    code = deepcopy({group: saved[group] for group in ("model", "loss", "optim", "stages")})
    if folder.newest_checkpoint().exists():  # which has the table of `model.features`
        code["model"]["features"] = None
    for group in ("loss", "optim"):
        if f"{group}._target_" in keys and given[group]["_target_"] != saved[group]["_target_"]:
            del code[group]  # replaced
    if "stages" in keys:
        del code["stages"]
    require_trust(folder.config, code, given["trust_code"])
    _take_over(saved, given, [key for key in keys if key not in ("resume", "run_dir", "trust_code")])
    return saved | {key: given[key] for key in ("resume", "run_dir", "trust_code")}


def _with_model_of_net(given: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    model = asdict(open_net(Path(given["init_from"]), given["trust_code"]).architecture.config)
    named = [key.removeprefix("model.") for key in keys if key.startswith("model.")]
    defaults, covered = asdict(ModelConfig()), {"arguments", *(key.split(".")[0] for key in named)}
    changed = [name for name in defaults if name not in covered and given["model"][name] != defaults[name]]
    _take_over(model, given["model"], [*named, *changed], "model.")
    return given | {"model": model}


def inherited(given: dict[str, Any], keys: list[str]) -> Config:
    """`resume` supplies every key that is not given; `init_from` those of the model, unless a preset is chosen."""
    if given["resume"]:
        values = _resumed(given, keys)
    else:
        values = _with_model_of_net(given, keys) if given["init_from"] and "model" not in keys else given
    for name in REPLACEABLE:
        if not (group := group_in(values, name))["_target_"] and group["arguments"]:
            raise unknown_key(f"{name}.{next(iter(group['arguments']))}", list(keys_in(asdict(Config()))))
    return Config.from_dict(values)
