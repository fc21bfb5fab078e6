"""From Hydra's overrides to a checked `Config`."""

import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from chesseval.config.checks import unknown_key
from chesseval.config.data import FILTERS
from chesseval.config.model import STOCKFISH, STOCKFISH_HIDDEN, ModelConfig
from chesseval.config.run import Config
from chesseval.errors import ConfigError
from chesseval.runtime.machine import bundled

CONF = str(bundled("conf", "conf"))
_PATH_KEYS = (
    "data.train",
    "data.val",
    "data.test",
    "data.predict",
    "run_dir",
    "resume",
    "init_from",
    "elo.opponent",
    "elo.book",
)
_OPEN_KEYS = (*_PATH_KEYS[:4], "model.features", "val_filter", "test_filter", "predict_filter", "hydra")


def register() -> None:
    """The schema, and the presets that other commands need too and that therefore live in Python."""
    store = ConfigStore.instance()
    store.store("schema", Config)
    store.store("stockfish15_shape", STOCKFISH | {"hidden": STOCKFISH_HIDDEN})
    for name, rules in FILTERS.items():
        store.store(name, asdict(rules), group="filter")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def tidy(override: str, sweeping: bool = False) -> str:
    """Refuse an unknown key, which `+` would let through, and quote a path that Hydra's grammar would trip over."""
    key, (left, assigned, value) = key_of(override), override.partition("=")
    defaults = asdict(Config())
    known = [
        *defaults,
        *(f"{group}.{name}" for group, own in defaults.items() if isinstance(own, dict) for name in own),
    ]
    if not assigned and not override.startswith("~"):
        advice = "several paths are written [a,b], and one with spaces needs quotes"
        raise ConfigError(f"an override is key=value, not {override!r}; {advice}")
    if key not in [*known, "experiment"] and not any(
        re.match(rf"{re.escape(open_key)}[./]", key) for open_key in _OPEN_KEYS
    ):
        raise unknown_key(key, known)
    structured = value.startswith(("[", "{", "'", '"')) or "${" in value or (sweeping and "," in value)
    if key in _PATH_KEYS and value not in ("", "null") and not structured:
        return "{}='{}'".format(left, re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + "\\'" * len(m[2]), value))
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        raise ConfigError(f"cannot parse {override}; quote values that hold special characters") from None
    return override


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Hydra's complaints as `ConfigError`, without its advice to add the key with `+`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        lines = [
            line
            for text in (error, error.__cause__ or "")
            for line in str(text).split("Config search path")[0].splitlines()
        ]
        kept = [
            line.strip()
            for line in lines
            if line.strip() and not re.match(r"\s*(To append|object_type|reference_type)", line)
        ]
        raise ConfigError(" ".join(kept)) from None


@contextmanager
def command_line(words: list[str]) -> Iterator[None]:
    """What `hydra.main` is to parse. Python 3.14 checks that help texts are strings, and one of Hydra 1.3's is not."""
    with (
        patch.object(sys, "argv", ["chesseval train", *words]),
        patch.object(ArgumentParser, "_check_help", lambda *_: None, create=True),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # errors come to us, instead of being printed with a traceback
    ):
        yield


def plain(composed: DictConfig) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    return values


def compose_config(overrides: Sequence[str]) -> Config:
    register()
    with hydra_errors(), hydra.initialize_config_dir(CONF, version_base="1.3"):
        return Config.from_dict(plain(hydra.compose("config", [tidy(override) for override in overrides])))


def custom_features(model: ModelConfig) -> Any:
    """Build `model.features._target_`. Only for a config that the user gave, never for one read from a file."""
    if isinstance(model.features, str | None):
        return None
    if not isinstance(model.features, dict) or "_target_" not in model.features:
        raise ConfigError("model.features is a feature set's name, or a mapping with a _target_")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with hydra_errors():
        return hydra.utils.instantiate(model.features, _convert_="all")
