"""Range checks that name the option at fault."""

import difflib
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass
from numbers import Integral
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


def keys_in(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """The dotted name of each group and each key."""
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, Mapping):
            yield from keys_in(value, f"{prefix}{key}.")


def unknown_key(key: str, known: Collection[str]) -> ConfigError:
    close = difflib.get_close_matches(key, known, n=1)
    return ConfigError(f"unknown option {key}" + (f"; did you mean {close[0]}?" if close else ""))


def whole(key: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ConfigError(f"{key} must be a whole number, not {value!r}")
    within(key, value := int(value), low, high)
    return value


def plain_name(key: str, value: Any) -> str:
    """A name that is safe in a file, a table and generated source."""
    if not isinstance(value, str) or not re.fullmatch("[a-z][a-z0-9_]{0,39}", value):
        raise ConfigError(f"{key} must be a short word of small letters, digits and _, not {value!r}")
    return value


def build(kind: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """A dataclass from nested mappings, refusing keys that it lacks."""
    types = {field.name: field.type for field in fields(kind)}  # type: ignore[arg-type]
    built = {}
    for key, value in values.items():
        if key not in types:
            raise unknown_key(f"{prefix}{key}", [prefix + name for name in types])
        inner = types[key]
        nested = isinstance(inner, type) and is_dataclass(inner) and not isinstance(value, inner)
        built[key] = build(inner, value, f"{prefix}{key}.") if nested else value  # type: ignore[arg-type]
    return kind(**built)


def call(function: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Call a function with a user's options, refusing those that it lacks or needs."""
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **options)
    except TypeError as error:
        taken = ", ".join(list(signature.parameters)[len(arguments) :]) or "no options"
        raise ConfigError(f"{getattr(function, '__name__', function)}: {error}; it takes {taken}") from None
    return function(*arguments, **options)
