"""A user's own config files: `--config-dir`, `--config-path` and `--config-name`."""

import os
import re
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from chesseval.cli.hydra_config import GROUPS, OWN_KEYS, key_of, leaf_keys
from chesseval.config.checks import check_yaml
from chesseval.config.migrations import upgraded_config
from chesseval.errors import ConfigError

_OVER_DEFAULTS = "own_keys_over_defaults"  # a name in Hydra's store


class OwnConfig(NamedTuple):
    flags: list[str]  # for Hydra, in place of the user's
    named: list[str]  # what the file sets: dotted keys, and items such as model=buckets
    file: str = ""  # the one that `--config-name` names


def _check_folder(folder: Path) -> None:
    """Hydra would expand every alias of a file, however long that takes. Its other faults Hydra reports itself."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if name.endswith(".yaml")):
            with suppress(OSError, yaml.YAMLError):
                if b"*" in path.read_bytes():
                    check_yaml(path)


def _lay_over_defaults(values: dict[str, Any]) -> list[str]:
    """Store a config that is ours with these values on top. Returns what they name."""
    presets = {group: values.pop(group) for group in GROUPS if isinstance(values.get(group), str)}
    included = []
    for item in values.pop("defaults", ()):
        name, choice = next(iter(item.items())) if isinstance(item, dict) and item else (item, None)
        name = str(name).removeprefix("override ").removeprefix("/")
        if name in GROUPS or name.startswith("hydra/"):
            presets.setdefault(name, choice)
        elif name not in ("_self_", "config", "schema"):
            included.append(item)
    overridden = [{f"override {group}": choice} for group, choice in presets.items()]
    ConfigStore.instance().store(OWN_KEYS, values, package="_global_")
    ConfigStore.instance().store(_OVER_DEFAULTS, {"defaults": ["config", *included, OWN_KEYS, *overridden]})
    return [*leaf_keys(values), *(f"{group}={name}" for group, name in presets.items() if group in GROUPS and name)]


def check_experiment(flags: list[str], overrides: list[str]) -> None:
    """An experiment is a file of the user's, and Hydra has to be told its folder."""
    names = [text.partition("=")[2] for text in overrides if key_of(text) == "experiment"]
    if names and not any(re.match("--config-|-c[dpn]", flag) for flag in flags):
        file = Path("experiment", f"{names[0]}.yaml")
        folder = next((each for each in [Path(), *Path().iterdir()] if os.path.isfile(each / file)), "FOLDER")  # noqa: PTH113
        raise ConfigError(f"+experiment={names[0]} needs --config-dir {folder}, the folder that holds {file}")


def own_config(flags: list[str]) -> OwnConfig:
    """Check the user's files, and lay the one that `--config-name` names over the defaults."""
    parser = ArgumentParser(prog="chesseval train", add_help=False, allow_abbrev=False)
    for name in ("dir", "path", "name"):
        parser.add_argument(f"--config-{name}", f"-c{name[0]}", dest=name)
    parser.add_argument("-c")  # or it would pass for the start of those
    given, others = parser.parse_known_args(flags)
    others += ["-c", given.c] if given.c else []
    if given.dir and given.path:
        raise ConfigError("give --config-dir or --config-path, not both")
    if not (given.dir or given.path or given.name):
        return OwnConfig(flags, [])

    named_file = Path(given.path or given.dir or ".", given.name or "config").expanduser().absolute()
    folder = Path(given.path or given.dir).expanduser().absolute() if given.path or given.dir else named_file.parent
    _check_folder(folder)
    path = named_file if named_file.suffix in (".yaml", ".yml") else Path(f"{named_file}.yaml")
    if not (given.name or given.path) or (path.name == "config.yaml" and not path.exists()):
        return OwnConfig([*others, f"--config-dir={folder}"], [])

    check_yaml(path)
    values: Any = OmegaConf.to_container(OmegaConf.load(path))
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must be a mapping of keys, such as model: {{hidden: 256}}")
    if given.path and "schema" in values.get("defaults", ()):  # a changed copy of our whole folder
        return OwnConfig([*others, f"--config-path={folder}", f"--config-name={path.name}"], [])
    is_of_a_run = "format_version" in values or (path.parent / "checkpoints").is_dir()
    named = _lay_over_defaults(upgraded_config(values) | {"run_dir": None} if is_of_a_run else values)
    return OwnConfig([*others, f"--config-dir={folder}", f"--config-name={_OVER_DEFAULTS}"], named, str(path))
