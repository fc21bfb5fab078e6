"""Range checks that name the option at fault."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from chesseval.errors import ConfigError

T = TypeVar("T")
INF = float("inf")


def within(key: str, value: float | None, low: float, high: float = INF) -> None:
    """Require `low <= value <= high`, and finite. None passes."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high or value == INF:
        span = f"at least {low:,}" if high == INF else f"between {low:,} and {high:,}"
        raise ConfigError(f"{key} must be {span}, not {value!r}")


def positive(key: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < INF):
        raise ConfigError(f"{key} must be above 0, not {value!r}")


def one_of(key: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise ConfigError(f"{key} must be one of {', '.join(choices)}, not {value!r}")


def unknown_key(key: str, known: Collection[str]) -> ConfigError:
    close = difflib.get_close_matches(key, known, n=1)
    return ConfigError(f"unknown option {key}" + (f"; did you mean {close[0]}?" if close else ""))


def build(kind: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """A dataclass from a mapping, refusing keys that it lacks."""
    known = [prefix + field.name for field in fields(kind)]  # type: ignore[arg-type]
    for key in values:
        if f"{prefix}{key}" not in known:
            raise unknown_key(f"{prefix}{key}", known)
    return kind(**values)
