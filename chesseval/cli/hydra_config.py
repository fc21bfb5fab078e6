"""From Hydra's overrides to a checked `Config`."""

import json
import os
import re
import sys
import textwrap
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from chesseval.config import presets
from chesseval.config.checks import keys_in, unknown_key, value_at
from chesseval.config.data import FILTERS
from chesseval.config.descriptions import described_keys
from chesseval.config.resolve import DATA_PATHS, REPLACEABLE, lengths_replaced, with_arguments
from chesseval.config.run import Config
from chesseval.errors import ConfigError
from chesseval.runtime.secrets import hidden

CONF = str(presets.CONF)
_FULL_ERROR = "HYDRA_FULL_ERROR"  # errors come to us, instead of being printed with a traceback
OWN_KEYS = "own_keys"  # in Hydra's store: the keys of the file that `--config-name` names
GROUPS = ("model", "filter", "loss", "optim", "schedule", "recipe")
_PATH_KEYS = [f"data.{key}" for key in (*DATA_PATHS, "syzygy")]
_PATH_KEYS += ["run_dir", "resume", "init_from", "elo.opponent", "elo.book"]
# Any key may follow one of these, since its value is a mapping or a list of the user's.
_OPEN_KEYS = ["stages", "hydra", "optim.tensors", "val_filter", "test_filter", "predict_filter"]
_OPEN_KEYS += [f"data.{key}" for key in ("train", "val", "test", "predict")]
_OPEN_KEYS += [f"model.{key}" for key in ("features", "inputs", "file", "head.ops", "head.within", "limits", "engine")]


def _writable(node: DictConfig) -> DictConfig:
    """OmegaConf makes the schema of a frozen dataclass read-only, and then Hydra could not override its keys."""
    OmegaConf.set_readonly(node, None)
    for group in node.values():
        if isinstance(group, DictConfig):
            _writable(group)
    return node


def _keys_for_help(*, _root_: DictConfig) -> str:
    """List each key with its value and its description. Hydra's template would take a `$` for a name."""
    values, lines, group = OmegaConf.to_container(_root_), [], None
    for name, _, description in sorted(described_keys(Config()), key=lambda key: "." in key.name):
        value = value_at(values, name)
        text = textwrap.shorten(value if isinstance(value, str) else json.dumps(value), 40, placeholder="...")
        if group != (group := name.partition(".")[0] if "." in name else ""):
            lines.append("")
        lines.append(f"  {f'{name}={text}':<38} {description}")
    return hidden("\n".join(lines)).replace("$", "$$")


@contextmanager
def registered() -> Iterator[None]:
    """Register the schema and the filters' presets with Hydra. A calling application's configs are kept apart."""
    store = ConfigStore.instance()
    theirs = store.repo
    store.repo = {name: entry for name, entry in theirs.items() if name in ("hydra", "_dummy_empty_config_.yaml")}
    OmegaConf.register_new_resolver("chesseval.keys", _keys_for_help, replace=True)
    store.store("schema", _writable(OmegaConf.structured(Config)))
    store.store("presets_alone", {"defaults": [{group: None} for group in GROUPS]})
    for name, rules in FILTERS.items():
        store.store(name, asdict(rules), group="filter")
    try:
        yield
    finally:
        ConfigStore.instance().repo = theirs


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def tidy(override: str, sweeping: bool = False) -> str:
    """Refuse an unknown key, which `+` would let through, and quote a path that Hydra's grammar would trip over."""
    override = re.sub(r"^\+*hydra\.(?:run|sweep)\.dir=", "run_dir=", hidden(override))
    key, (left, assigned, value) = key_of(override), override.partition("=")
    known = list(keys_in(asdict(Config())))
    if not assigned and not override.startswith("~"):
        advice = "several paths are written [a,b], and one with spaces needs quotes"
        raise ConfigError(f"an override is key=value, not {override!r}; {advice}")
    open_keys = (*_OPEN_KEYS, *(REPLACEABLE if left.startswith("+") else ()))  # `with_arguments` checks the latter
    is_open = any(key.startswith((f"{name}.", f"{name}/")) for name in open_keys)
    if key not in [*known, "experiment", "recipe"] and not is_open:
        raise unknown_key(key, known)
    structured = value.startswith(("[", "{", "'", '"')) or "${" in value or (sweeping and "," in value)
    if key in _PATH_KEYS and value not in ("", "null") and not structured:
        return "{}='{}'".format(left, re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + "\\'" * len(m[2]), value))
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        raise ConfigError(f"cannot parse {override}; quote values that hold special characters") from None
    return override


def _unknown_in_file(error: Exception, own_file: str) -> ConfigError | None:
    """Reword Hydra's error for a file's unknown key. It calls the file that `--config-name` names by another name."""
    key = re.search(r"(?s)Key '.*' (?:not in|is not in struct).*full_key: (\S+)", str(error))
    if not key:
        return None
    found = re.match("In '(.*?)'", str(error))
    file = f"{found[1]}.yaml" if found and found[1] != OWN_KEYS else own_file
    if key[1] == "experiment":
        return ConfigError(f"{file} needs this as its first line: # @package _global_")
    return ConfigError(f"{file}: {unknown_key(key[1], list(keys_in(asdict(Config()))))}") if file else None


@contextmanager
def hydra_errors(own_file: str = "") -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ConfigError("the config is nested too deeply") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        reworded = _unknown_in_file(error, own_file)
        raise reworded or ConfigError(hidden(f"{error}\n{error.__cause__ or ''}".strip())) from None


@contextmanager
def command_line(words: list[str]) -> Iterator[None]:
    """Give `hydra.main` these words. Python 3.14 requires help texts to be strings, and one of Hydra's is not."""
    argv, shown, check = sys.argv, os.environ.get(_FULL_ERROR), vars(ArgumentParser).get("_check_help")
    sys.argv, os.environ[_FULL_ERROR] = ["chesseval train", *words], "1"
    if check:
        ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        sys.argv = argv
        del os.environ[_FULL_ERROR]
        os.environ.update({} if shown is None else {_FULL_ERROR: shown})
        if check:
            ArgumentParser._check_help = check  # type: ignore[attr-defined]


@contextmanager
def _our_hydra() -> Iterator[None]:
    """Hydra has one global instance, which may belong to the application that calls us."""
    theirs, version = GlobalHydra.instance().hydra, VersionBase.instance().version_base
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(CONF, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra, VersionBase.instance().version_base = theirs, version


def leaf_keys(values: dict[str, Any]) -> list[str]:
    """List the dotted names of all that these values set, apart from Hydra's own keys."""
    keys = list(keys_in({key: value for key, value in values.items() if key != "hydra"}))
    return [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]


def _keys_of_presets(overrides: Sequence[str]) -> list[str]:
    """List the keys that the chosen presets and experiments set. A model's preset sets all of `model`."""
    chosen = [override for override in overrides if key_of(override) in (*GROUPS, "experiment")]
    alone = hydra.compose("presets_alone", chosen, return_hydra_config=True)
    values: Any = OmegaConf.to_container(alone)
    return leaf_keys(values) + (["model"] if alone.hydra.runtime.choices.get("model") else [])


def given_values(composed: DictConfig, overrides: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the config as plain values, and the keys that the overrides name. Hydra must still be set up."""
    keys = [key_of(override) for override in overrides]
    chosen = {key: override.partition("=")[2] for key, override in zip(keys, overrides, strict=True)}
    values = with_arguments(hidden(OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)), keys, chosen)
    values["train"] |= lengths_replaced(values, keys)
    if any(key in (*GROUPS, "experiment") for key in keys):
        keys = [key for key in keys if key not in (*GROUPS, "experiment")] + _keys_of_presets(overrides)
    return values, keys


def compose_values(overrides: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    with hydra_errors(), registered(), _our_hydra():
        tidied = [tidy(override) for override in overrides]
        return given_values(hydra.compose("config", tidied), tidied)


def compose_config(overrides: Sequence[str]) -> Config:
    return Config.from_dict(compose_values(overrides)[0])
