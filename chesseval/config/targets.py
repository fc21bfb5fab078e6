"""A user's own classes: naming them, building them, and when a stored name may be imported."""

import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from chesseval.config.checks import call
from chesseval.errors import ConfigError, TrustError
from chesseval.runtime.secrets import revealed


@dataclass(frozen=True, kw_only=True)
class Replaceable:
    """A group of options whose work a user's class can take over."""

    _target_: str | None = None  # a class of your own, in place of the built-in one
    arguments: dict[str, Any] = field(default_factory=dict)  # for that class: the keys of the group that the user set

    SHARED: ClassVar[tuple[str, ...]] = ()  # keys that still act without the class, so it need not take them

    def instantiate(self, *given: Any, **fixed: Any) -> Any:
        kind = resolve(str(self._target_))
        taken = inspect.signature(kind).parameters
        options = {key: value for key, value in self.arguments.items() if key in taken or key not in self.SHARED}
        return call(kind, *given, **instantiate(options) | fixed)


def resolve(name: str) -> Any:
    """Import the object with this dotted name. Modules are also looked for in the working folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        advice = "name it as module.Class, with the module in the working folder or on PYTHONPATH"
        raise ConfigError(f"cannot import {name}: {error}; {advice}") from None
    if not callable(found):
        raise ConfigError(f"{name} is not a class")
    return found


def instantiate(spec: Any) -> Any:
    """Replace each mapping in `spec` that has a `_target_` by that object, by Hydra's conventions."""
    if isinstance(spec, list):
        return [instantiate(item) for item in spec]
    if not isinstance(spec, Mapping):
        return revealed(spec) if isinstance(spec, str) else spec
    inner = instantiate if spec.get("_recursive_", True) else lambda value: value
    options = {key: inner(value) for key, value in spec.items() if key not in ("_recursive_", "_convert_")}
    if "_target_" not in options:
        return options
    kind, arguments = resolve(options.pop("_target_")), options.pop("_args_", ())
    if options.pop("_partial_", False):
        return partial(kind, *arguments, **options)
    try:
        return kind(*arguments, **options)
    except TypeError as error:
        raise ConfigError(f"cannot build {spec['_target_']}: {error}") from None


def targets_in(spec: Any) -> Iterator[str]:
    """Give every class that a config names, however deep."""
    if isinstance(spec, Mapping):
        if spec.get("_target_") is not None:
            yield str(spec["_target_"])
        spec = list(spec.values())
    if isinstance(spec, list | tuple):
        for item in spec:
            yield from targets_in(item)


def require_trust(origin: object, stored: Any, trust_code: bool) -> None:
    """Importing a module runs it, so a name that comes from a file needs the user's word."""
    if not trust_code and (names := list(dict.fromkeys(targets_in(stored)))):
        options = "trust_code=true in training, --trust-code in the other commands, or trust_code=True in Python"
        raise TrustError(f"{origin} needs the code of {', '.join(map(ascii, names))}; if you trust it, give {options}")
