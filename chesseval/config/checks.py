"""Range checks that name the option at fault."""

import inspect
import os
import re
import reprlib
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, MutableSequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

import yaml

from chesseval.config.suggestions import meant_key
from chesseval.errors import ConfigError

T = TypeVar("T")
AUTO = "auto"
OrAuto = Any  # a number, or `AUTO` until the plan of a run has chosen one
INF = float("inf")
LARGEST = 2**63 - 1
MAX_VALUES = 200_000
MAX_YAML_BYTES = 2 << 20
# What passes for each type that a field may declare, and its name in a message.
_TYPES: dict[Any, tuple[Any, str]] = {
    bool: (Integral, "true or false"),
    int: (Real, "a number"),
    float: (Real, "a number"),
    str: ((str, os.PathLike), "a text"),
    list: ((list, tuple, range, MutableSequence), "a list"),
    dict: (Mapping, "a mapping"),
    NoneType: (NoneType, "null"),
}


def _fits(value: Any) -> bool:
    """Say whether this is a finite float, or an integer that compiled code can take."""
    return value < INF if isinstance(value, float) else isinstance(value, int) and value <= LARGEST


def within(key: str, value: float | None, low: float, high: float = INF) -> None:
    """Require `low <= value <= high`, and finite. None passes."""
    if value is None:
        return
    if isinstance(value, bool) or not _fits(value) or not low <= value <= high:
        span = f"at least {low:,}" if high == INF else f"between {low:,} and {high:,}"
        if high == INF and isinstance(value, int) and value > LARGEST:
            span += ", and below 2**63"
        raise ConfigError(f"{key} must be {span}, not {reprlib.repr(value)}")


def positive(key: str, value: float | None) -> None:
    if value is not None and not (_fits(value) and value > 0):
        raise ConfigError(f"{key} must be above 0, and below 2**63, not {reprlib.repr(value)}")


def one_of(key: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and not (isinstance(value, Hashable) and value in choices):
        raise ConfigError(f"{key} must be one of {', '.join(choices)}, not {value!r}")


def fill_in(group: object, **values: Any) -> None:
    """Set fields of a frozen dataclass. Only its own `__post_init__` may call this."""
    vars(group).update(values)


def number_or_auto(group: object, key: str, kind: type[int] | type[float]) -> Any:
    """Make a field of `OrAuto` a number, as Hydra does for a typed one. Returns that number, or None for `AUTO`."""
    name = key.rpartition(".")[2]
    if (value := getattr(group, name)) == AUTO:
        return None
    if isinstance(value, str):  # as from an environment variable
        with suppress(ValueError):
            value = kind(value)
    passing, number = {int: (Integral, "a whole number"), float: (Real, "a number")}[kind]
    if isinstance(value, bool) or not isinstance(value, passing):
        raise ConfigError(f"{key} must be {number} or {AUTO}, not {reprlib.repr(value)}")
    with suppress(OverflowError):  # The check of its range refuses it.
        value = kind(value)  # type: ignore[call-overload]
    fill_in(group, **{name: value})
    return value


def keys_in(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Give the dotted name of each group and each key."""
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, Mapping):
            yield from keys_in(value, f"{prefix}{key}.")


def value_at(values: Any, key: str) -> Any:
    """Look up a dotted key. A number in it is a place in a list."""
    for name in key.split("."):
        values = values[int(name) if isinstance(values, list) else name]
    return values


def unknown_key(key: str, known: Collection[str]) -> ConfigError:
    meant = meant_key(key, known)
    return ConfigError(f"unknown option {key}" + (f"; did you mean {meant}?" if meant else ""))


def integer(key: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ConfigError(f"{key} must be a whole number, not {value!r}")
    within(key, value := int(value), low, high)
    return value


def plain_name(key: str, value: Any) -> str:
    """Require a name that is safe in a file, a table and generated source."""
    if not isinstance(value, str) or not re.fullmatch("[a-z][a-z0-9_]{0,39}", value):
        raise ConfigError(f"{key} must be a short word of small letters, digits and _, not {value!r}")
    return value


def check_type(key: str, value: Any, declared: Any) -> None:
    """Check a value loosely, by `_TYPES`. A declared type that is not listed there takes any value."""
    choices = get_args(declared) if isinstance(declared, UnionType) else (declared,)
    kinds = [_TYPES.get(get_origin(choice) or choice, (object, "")) for choice in choices]
    if not any(isinstance(value, passing) for passing, _ in kinds):
        raise ConfigError(f"{key} must be {' or '.join(name for _, name in kinds)}, not {reprlib.repr(value)}")
    for choice in choices:
        if get_origin(choice) is list and isinstance(value, list):
            for item in value:
                check_type(f"each of {key}", item, get_args(choice)[0])


def check_size(root: Any) -> None:
    """YAML and pickle can name a list or mapping many times, and so make a huge value in a few bytes."""
    waiting, count = [root], 0
    while waiting:
        if isinstance(value := waiting.pop(), Mapping | list | tuple | set):
            if (count := count + len(value)) > MAX_VALUES:
                raise ConfigError(f"it holds more than {MAX_VALUES:,} values, which is the limit")
            waiting += [*value, *value.values()] if isinstance(value, Mapping) else value
        elif isinstance(value, yaml.Node):
            waiting.append(value.value)


def check_yaml(path: Path) -> None:
    """Refuse a file that is too large, or whose aliases would make it so."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise ConfigError(f"the limit is {MAX_YAML_BYTES >> 20} MiB")
        check_size(yaml.compose(path.read_bytes(), yaml.SafeLoader))
    except RecursionError:
        raise ConfigError(f"{path}: it is nested too deeply") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def build(kind: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Make a dataclass from nested mappings, refusing keys that it lacks and values of another type."""
    check_type(prefix.rstrip(".") or kind.__name__, values, dict)
    types = {field.name: field.type for field in fields(kind)}  # type: ignore[arg-type]
    built = {}
    for key, value in values.items():
        if key not in types:
            raise unknown_key(f"{prefix}{key}", [prefix + name for name in types])
        inner = types[key]
        check_type(f"{prefix}{key}", value, inner)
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
