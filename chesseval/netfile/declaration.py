"""From `model.file`, as the user writes it, to the parts of a file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chesseval.config.checks import build, call, integer, one_of, plain_name
from chesseval.errors import ConfigError
from chesseval.model.architecture import Architecture
from chesseval.model.tensors import DTYPES
from chesseval.netfile.parts import Constant, FilePart, Leb128, Text, Values, Zstd

MAX_PARTS = 1000
AXES = ("bucket", "output", "input")
_INTEGERS = {"u8": 1, "u16": 2, "word": 4}
_KINDS = ("tensor", *_INTEGERS, "ascii", "zeros", "text", "leb128", "zstd", "each_bucket")


def _kind(item: Any) -> tuple[str, Any, dict[str, Any]]:
    """Return a declared part's kind, its value and its options."""
    options = dict(item) if isinstance(item, Mapping) else {"tensor": item}
    kinds = [kind for kind in _KINDS if kind in options]
    if len(kinds) != 1:
        raise ConfigError(f"a part of model.file has one of the keys {', '.join(_KINDS)}, unlike {str(item)[:80]}")
    return kinds[0], options.pop(kinds[0]), options


def _ascii(text: Any) -> bytes:
    if not isinstance(text, str) or not text.isascii():
        raise ConfigError(f"an ascii or a tag of model.file must be ASCII text, not {text!r}")
    return text.encode()


def _constant(kind: str, value: Any, checked: bool = True, also: Any = ()) -> Constant:
    def packed(value: Any) -> bytes:
        if kind in _INTEGERS:
            size = _INTEGERS[kind]
            return integer(f"a {kind} of model.file", value, 0, 256**size - 1).to_bytes(size, "little")
        return _ascii(value) if kind == "ascii" else bytes(integer("the zeros of model.file", value, 1, 1 << 20))

    others = also if isinstance(also, list | tuple) else [also]
    return Constant(packed(value), bool(checked) and kind != "zeros", tuple(map(packed, others)))


@dataclass(frozen=True)
class FileConfig:
    engine: str = "this layout"  # for messages
    ending: str = ".bin"
    width: int | None = None  # the engine's width; a narrower net is padded with units that are all zeros
    align: int = 1  # zeros follow, up to a multiple of so many bytes
    other_versions: list[int] = field(default_factory=list)  # first words of the same engine's other nets
    parts: list[Any] | None = None  # None: the tensors in their order

    def __post_init__(self) -> None:
        integer("model.file.align", self.align, 1, 1 << 20)
        taken = (".pt", ".json", ".safetensors", ".onnx")
        if not re.fullmatch(r"\.[a-z0-9]{1,10}", str(self.ending)) or self.ending in taken:
            raise ConfigError(f"model.file.ending must be an ending of its own, such as .bin, not {self.ending!r}")

    @classmethod
    def of(cls, declared: Any) -> "FileConfig":
        if not isinstance(declared, Mapping | None):
            raise ConfigError(f"model.file must be a mapping, not {declared!r}")
        return cls(align=64) if declared is None else build(cls, declared, "model.file.")

    def header(self) -> list[Constant]:
        """Return the constants that a file starts with."""
        found = []
        for kind, value, options in map(_kind, self.parts or ()):
            if kind not in (*_INTEGERS, "ascii"):
                break
            found.append(call(_constant, kind, value, **options))
        return found

    def reading_key(self, content: bytes) -> int:
        """Return 2 if a file starts as this engine's do, 1 if as those of its other versions, and otherwise 0."""
        if not (header := self.header()):
            return 0
        if header[0].stands_at(content, 0):
            return 1 + all(second.stands_at(content, header[0].size) for second in header[1:2])
        return int(any(_constant("word", version).stands_at(content, 0) for version in self.other_versions))


def _values(
    architecture: Architecture,
    bucket: int | None,
    name: Any,
    columns: int | None = None,
    type: str | None = None,
    order: Any = None,
    group: int = 1,
) -> Values:
    one_of("a tensor of model.file", str(name), architecture.layers if bucket is None else architecture.head.layers)
    layer = architecture.layers[name]
    one_of(f"the type of {name}", type, [kind for kind, dtype in DTYPES.items() if np.can_cast(layer.dtype, dtype)])
    shape = layer.shape if bucket is None else layer.shape[1:]
    dtype = DTYPES[type] if type else layer.dtype
    if (columns, order, group) == (None, None, 1):
        return Values(name, dtype, shape, bucket, shape, tuple(range(len(shape))))

    denses = {dense.weight: dense for dense in architecture.head.dense}
    one_of("a tensor with columns, an order or a group", name, denses)
    inputs = shape[-1] if columns is None else integer(f"the columns of {name}", columns, shape[-1], 1 << 20)
    order = AXES if order is None else order
    group = integer(f"the group of {name}", group, 1, inputs)
    if not isinstance(order, list | tuple) or sorted(map(str, order)) != sorted(AXES) or inputs % group:
        raise ConfigError(f"the order of {name} must list {', '.join(AXES)}, and its group must divide {inputs}")
    split = layer.shape[0] if bucket is None else 1, denses[name].width, inputs // group, group
    return Values(name, dtype, (*shape[:-1], inputs), bucket, split, (*map(AXES.index, order), 3))


def _compressed(architecture: Architecture, bucket: int | None, items: Any, tag: Any = "") -> Leb128:
    parts = list(parts_of(architecture, items, bucket))
    tensors = [part for part in parts if isinstance(part, Values)]
    if not parts or len(tensors) < len(parts):
        raise ConfigError("a leb128 of model.file lists tensors, and nothing else")
    return Leb128(tensors, _ascii(tag))


def parts_of(architecture: Architecture, items: Any, bucket: int | None = None) -> Iterator[FilePart]:
    """Yield the parts that `items` declares. `architecture` must be at the file's width."""
    if not isinstance(items, list) or len(items) > MAX_PARTS:
        raise ConfigError(f"model.file.parts, leb128 and each_bucket are lists of up to {MAX_PARTS:,} parts")
    for kind, value, options in map(_kind, items):
        if kind == "tensor":
            yield call(_values, architecture, bucket, value, **options)
        elif kind == "leb128":
            yield call(_compressed, architecture, bucket, value, **options)
        elif kind in (*_INTEGERS, "ascii", "zeros"):
            yield call(_constant, kind, value, **options)
        elif options or (kind != "text" and bucket is not None):
            raise ConfigError(f"a {kind} of model.file has no options, and only a text may stand in each_bucket")
        elif kind == "text":
            yield Text(plain_name("a text of model.file", value))
        elif kind == "zstd":
            one_of("a zstd of model.file", str(value), ("always", "optional"))
            yield Zstd(value == "always")
        else:
            for number in range(architecture.config.output_buckets):
                yield from parts_of(architecture, value, number)
