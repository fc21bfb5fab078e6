"""An engine's file, as `model.file` declares it. One writer and one reader serve all layouts.

A net that declares none has bullet's: its tensors end to end, padded to a multiple of 64 bytes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from chesseval.config.checks import build, call, one_of, plain_name, whole
from chesseval.config.model import MAX_HIDDEN, MAX_WEIGHTS
from chesseval.errors import ConfigError, NetError
from chesseval.inference.quantised import Quantised
from chesseval.model.architecture import Architecture
from chesseval.model.widths import columns_in
from chesseval.netfile.parts import Contents, Part, Segment, Text, Values, Word

MAX_PARTS = 1000


@dataclass(frozen=True)
class FileConfig:
    engine: str = "this layout"  # for messages
    ending: str = ".bin"
    width: int | None = None  # the engine's own; a narrower net is padded with units that are all zeros
    align: int = 1  # zeros follow, up to a multiple of so many bytes
    other_versions: list[int] = field(default_factory=list)  # first words of the same engine's other nets
    parts: list[Any] | None = None  # None: the tensors in their order

    def __post_init__(self) -> None:
        whole("model.file.align", self.align, 1, 1 << 20)
        if not re.fullmatch(r"\.[a-z0-9]{1,10}", str(self.ending)) or self.ending in (".pt", ".json", ".safetensors"):
            raise ConfigError(f"model.file.ending must be an ending of its own, such as .bin, not {self.ending!r}")

    @classmethod
    def of(cls, declared: Any) -> "FileConfig":
        if not isinstance(declared, Mapping | None):
            raise ConfigError(f"model.file must be a mapping, not {declared!r}")
        return cls(align=64) if declared is None else build(cls, declared, "model.file.")

    def claims(self, content: bytes) -> bool:
        """Whether a file starts as this engine's do, in any of its versions."""
        first = self.parts[0] if self.parts else None
        versions = [first["word"], *self.other_versions] if isinstance(first, Mapping) and "word" in first else []
        return any(Word(version).stands_at(content, 0) for version in versions)


class Layout:
    def __init__(self, architecture: Architecture) -> None:
        architecture.require_description()
        self.architecture, self.config = architecture, FileConfig.of(architecture.config.file)
        hidden = architecture.config.hidden
        width = whole("model.file.width", self.config.width or hidden, hidden, MAX_HIDDEN)
        self.wide = architecture if width == hidden else at_width(architecture, width)
        self.parts = list(self._parts(self.config.parts or list(architecture.layers), None))
        shares = Counter[str]()
        for part in (part for part in self.parts if isinstance(part, Values)):
            shares[part.layer] += architecture.config.output_buckets if part.bucket is None else 1
        if wrong := [name for name in architecture.layers if shares[name] != architecture.config.output_buckets]:
            raise ConfigError(f"model.file.parts must hold each tensor once, and does not so hold {wrong[0]}")
        if self._end(b"") > 4 * MAX_WEIGHTS:
            raise ConfigError(f"model.file would have more than {4 * MAX_WEIGHTS:,} bytes")

    def _parts(self, items: Any, bucket: int | None) -> Iterator[Part]:
        if not isinstance(items, list) or len(items) > MAX_PARTS:
            raise ConfigError(f"model.file.parts and each_bucket are lists of up to {MAX_PARTS:,} parts")
        for item in items:
            match item if isinstance(item, Mapping) else {"tensor": item}:
                case {"word": value, **rest} if not rest:
                    yield Word(whole("a word of model.file", value, 0, 2**32 - 1))
                case {"text": key, **rest} if not rest:
                    yield Text(plain_name("a text of model.file", key))
                case {"each_bucket": inner, **rest} if not rest and bucket is None:
                    for number in range(self.architecture.config.output_buckets):
                        yield from self._parts(inner, number)
                case {"tensor": _, **_rest} as options:
                    yield call(self._values, bucket, **options)
                case _:
                    raise ConfigError(f"a part of model.file is a tensor, a word, a text or each_bucket, not {item!r}")

    def _values(self, bucket: int | None, tensor: str, columns: int | None = None) -> Values:
        one_of("a tensor of model.file", str(tensor), self.wide.layers if bucket is None else self.wide.head.layers)
        layer = self.wide.layers[tensor]
        shape = layer.shape if bucket is None else layer.shape[1:]
        if columns is not None:
            one_of("a tensor with columns", tensor, [dense.weight for dense in self.wide.head.dense])
            shape = (*shape[:-1], whole(f"the columns of {tensor}", columns, shape[-1], 1 << 20))
        return Values(tensor, layer.dtype, shape, bucket)

    def _placed(self, content: bytes) -> Iterator[tuple[Part, int, int]]:
        end = 0
        for part in self.parts:
            start, end = end, end + part.size(content, end)
            yield part, start, end

    def _end(self, content: bytes) -> int:
        return list(self._placed(content))[-1][2]

    def sizes(self, content: bytes = b"") -> tuple[int, int]:
        """Of a whole file that starts like this: without its padding, and with it."""
        end = self._end(content)
        return end, end + -end % self.config.align

    def segments(self, content: bytes) -> list[Segment]:
        placed = ((part, start) for part, start, _ in self._placed(content))
        return [Segment(x.layer, start, x.dtype, x.shape, x.bucket) for x, start in placed if isinstance(x, Values)]

    @cached_property
    def _columns(self) -> dict[str, Any]:
        return {} if self.wide is self.architecture else columns_in(self.architecture, self.wide)

    def widened(self, net: Quantised) -> Quantised:
        arrays = dict(net.arrays)
        for name, used in self._columns.items():
            arrays[name] = np.zeros(self.wide.layers[name].shape, net.arrays[name].dtype)
            arrays[name][..., used] = net.arrays[name]
        return Quantised(self.wide, arrays)

    def encode(self, net: Quantised, provenance: Mapping[str, Any]) -> bytes:
        texts = {
            part.key: str(provenance[part.key])
            for part in self.parts
            if isinstance(part, Text) and part.key in provenance
        }
        contents = Contents(self.widened(net).arrays, texts)
        pieces = [part.encode(contents) for part in self.parts]
        return b"".join([*pieces, bytes(-sum(map(len, pieces)) % self.config.align)])

    def decode(self, path: Path, content: bytes) -> tuple[Quantised, dict[str, str]]:
        """The net, at the architecture's width, and the file's texts."""
        for part, start, _ in self._placed(content):
            if not isinstance(part, Word):
                break
            if not part.stands_at(content, start):
                raise NetError(f"{path} is not a {self.config.engine} net; other versions have other architectures")
        if len(content) not in (sizes := self.sizes(content)):
            raise NetError(f"{path} has {len(content):,} bytes, but {self._size_advice(len(content), sizes[1])}")
        contents = Contents({name: np.empty(layer.shape, layer.dtype) for name, layer in self.wide.layers.items()})
        try:
            for part, start, _ in self._placed(content):
                part.decode(content, start, contents)
        except NetError as error:
            raise NetError(f"{path} {error}") from None
        for name, used in self._columns.items():
            stored, contents.arrays[name] = contents.arrays[name], contents.arrays[name].take(used, axis=-1)
            if np.count_nonzero(contents.arrays[name]) != np.count_nonzero(stored):
                widths = self.architecture.config.hidden, self.config.width
                raise NetError("{} is wider than {}; model.hidden={} would fit".format(path, *widths))
        return Quantised(self.architecture, contents.arrays), contents.texts

    def _size_advice(self, size: int, needed: int) -> str:
        if self.config.width:
            return f"a {self.config.engine} net has {needed:,}"
        given, fitting = self.architecture.config.output_buckets, []
        for buckets in dict.fromkeys([given, 1, 2, 4, 8, 16]):
            if other := fitting_width(self.architecture, size, output_buckets=buckets):
                fitting.append(
                    f"model.hidden={other.config.hidden}" + f" model.output_buckets={buckets}" * (buckets != given)
                )
        advice = (
            f"{' or '.join(fitting)} would fit" if fitting else "no width fits these inputs; check model.king_buckets"
        )
        return f"{self.architecture} has {needed:,}; {advice}"


def at_width(architecture: Architecture, hidden: int, **changes: Any) -> Architecture:
    return Architecture(replace(architecture.config, hidden=hidden, **changes), architecture.inputs)


def fitting_width(architecture: Architecture, size: int, **changes: int) -> Architecture | None:
    """The same architecture, with `changes`, at the width that gives a file of this size."""
    try:
        two, four = (Layout(at_width(architecture, hidden, **changes)).sizes()[0] for hidden in (2, 4))
        found = at_width(architecture, 2 + 2 * (size - two) // (four - two), **changes)
        return found if size in Layout(found).sizes() else None
    except ConfigError:
        return None
