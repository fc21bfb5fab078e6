"""Each key's description, which is the comment on its field. `--help` and docs/keys.md both show these."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, NamedTuple

_source_of = cache(inspect.getsource)


class Key(NamedTuple):
    name: str  # dotted
    default: Any
    description: str


def _description(kind: type, name: str) -> str:
    """Return the comment after a field, or else the one above it."""
    owner = next(each for each in kind.__mro__ if name in inspect.get_annotations(each))
    found = re.search(rf"(?m)(?:^    # (.*)\n)?^    {name}: .*?(?:  # (.*))?$", _source_of(owner))
    assert found and any(found.groups()), f"{kind.__name__}.{name} needs a comment"
    return (found[2] or found[1]).replace("None", "null")


def described_keys(group: Any, prefix: str = "") -> Iterator[Key]:
    """Yield the keys of a config or of one of its groups, in the order of their fields."""
    for field in fields(group):
        if is_dataclass(value := getattr(group, field.name)):
            yield from described_keys(value, f"{prefix}{field.name}.")
        else:
            yield Key(prefix + field.name, value, _description(type(group), field.name))
