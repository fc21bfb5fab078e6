"""An engine's file, as `model.file` declares it. One writer and one reader serve all layouts.

A net that declares none has bullet's: its tensors end to end, padded to a multiple of 64 bytes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from chesseval.config.checks import integer
from chesseval.config.model import MAX_HIDDEN, MAX_WEIGHTS
from chesseval.errors import ConfigError, NetError
from chesseval.inference.quantised import Quantised
from chesseval.model.architecture import Architecture
from chesseval.model.widths import columns_in
from chesseval.netfile.declaration import FileConfig, parts_of
from chesseval.netfile.parts import Contents, Cursor, Draft, Leb128, Text, Values, Zstd
from chesseval.runtime.jit import Array


class Layout:
    def __init__(self, architecture: Architecture) -> None:
        architecture.require_built_in()
        self.architecture, self.config = architecture, FileConfig.of(architecture.config.file)
        hidden = architecture.config.hidden
        width = integer("model.file.width", self.config.width or hidden, hidden, MAX_HIDDEN)
        self.wide = architecture if width == hidden else at_width(architecture, width)
        self.parts = list(parts_of(self.wide, self.config.parts or list(architecture.layers)))
        nested = (part.tensors if isinstance(part, Leb128) else [part] for part in self.parts)
        self.tensors = [part for parts in nested for part in parts if isinstance(part, Values)]
        shares = Counter[str]()
        for tensor in self.tensors:
            shares[tensor.layer] += architecture.config.output_buckets if tensor.bucket is None else 1
        if wrong := [name for name in architecture.layers if shares[name] != architecture.config.output_buckets]:
            raise ConfigError(f"model.file.parts must hold each tensor once, and does not so hold {wrong[0]}")
        if sum(isinstance(part, Zstd) for part in self.parts) > 1:
            raise ConfigError("model.file.parts may have one zstd")
        others = (part for part in self.parts if not isinstance(part, Values))
        if sum(part.size or 0 for part in (*self.tensors, *others)) > 4 * MAX_WEIGHTS:
            raise ConfigError(f"model.file would have more than {4 * MAX_WEIGHTS:,} bytes")

    @property
    def compressed(self) -> bool:
        return any(isinstance(part, Zstd) and part.always for part in self.parts)

    def sizes(self) -> tuple[int, ...]:
        """Return the file's size without its padding and with it, or nothing if the size depends on the net."""
        sizes = [part.size for part in self.parts if part.size is not None]
        return (sum(sizes), sum(sizes) + -sum(sizes) % self.config.align) if len(sizes) == len(self.parts) else ()

    @cached_property
    def columns(self) -> dict[str, Array]:
        """Return, for each tensor that is padded, where the net's entries lie on its last axis."""
        return {} if self.wide is self.architecture else columns_in(self.architecture, self.wide)

    def widened(self, arrays: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
        """Return the named arrays at the file's width."""
        wide = {name: arrays[name] for name in names}
        for name in wide.keys() & self.columns.keys():
            wide[name] = np.zeros(self.wide.layers[name].shape, arrays[name].dtype)
            wide[name][..., self.columns[name]] = arrays[name]
        return wide

    def draft(self, net: Quantised, provenance: Mapping[str, Any]) -> Draft:
        keys = (part.key for part in self.parts if isinstance(part, Text))
        texts = {key: str(provenance[key]) for key in keys if key in provenance}
        contents = Contents(self.widened(net.arrays, net.arrays), texts)
        draft = Draft()
        for part in self.parts:
            part.write(draft, contents)
        draft.pieces.append(bytes(-draft.size % self.config.align))
        return draft

    def _read(self, content: bytes) -> Contents:
        engine = self.config.engine
        offset = 0
        for constant in self.config.header():
            if constant.checked and offset + constant.size <= len(content) and not constant.stands_at(content, offset):
                raise NetError(f"is not a {engine} net; other versions have other architectures")
            offset += constant.size
        if (sizes := self.sizes()) and len(content) not in sizes:
            raise NetError(f"has {len(content):,} bytes, but {self._size_advice(len(content), sizes[1])}")
        cursor = Cursor(memoryview(content))
        contents = Contents({name: np.empty(layer.shape, layer.dtype) for name, layer in self.wide.layers.items()})
        for part in self.parts:
            part.read(cursor, contents)
        if len(cursor.rest) not in (0, -cursor.at % self.config.align):
            extra = len(cursor.rest)
            raise NetError(f"goes on for {extra:,} bytes after a {engine} net: it is damaged, or another net")
        return contents

    def decode(self, path: Path, content: bytes) -> tuple[Quantised, dict[str, str]]:
        """Return the net, at the architecture's width, and the file's texts."""
        try:
            contents = self._read(content)
        except NetError as error:
            raise NetError(f"{path} {error}") from None
        for name, used in self.columns.items():
            stored = contents.arrays[name]
            contents.arrays[name] = stored.take(used, axis=-1)
            if np.count_nonzero(contents.arrays[name]) != np.count_nonzero(stored):
                hidden = self.architecture.config.hidden
                raise NetError(f"{path} is wider than {hidden}; model.hidden={self.config.width} would fit")
        return Quantised(self.architecture, contents.arrays), contents.texts

    def _size_advice(self, size: int, needed: int) -> str:
        if self.config.width:
            cause = "truncated, or another engine's" if size < needed else "another engine's"
            return f"a {self.config.engine} net has {needed:,}: it is {cause}"
        given = self.architecture.config.output_buckets
        fitting = []
        for buckets in dict.fromkeys([given, 1, 2, 4, 8, 16]):
            if other := fitting_width(self.architecture, size, output_buckets=buckets):
                keys = f"model.hidden={other.config.hidden}"
                fitting.append(keys if buckets == given else f"{keys} model.output_buckets={buckets}")
        return f"{self.architecture} has {needed:,}; {fitting_advice(fitting)}"


def at_width(architecture: Architecture, hidden: int, **changes: Any) -> Architecture:
    return Architecture.with_inputs(replace(architecture.config, hidden=hidden, **changes), architecture.inputs)


def file_sizes(architecture: Architecture, raw: bool) -> tuple[int, ...]:
    """Return the sizes in bytes that the engine's file may have, or that of bullet's `raw.bin`."""
    architecture.require_built_in()
    return (4 * architecture.weight_count,) if raw else Layout(architecture).sizes()


def fitting_advice(keys: list[str]) -> str:
    return f"{' or '.join(keys)} would fit" if keys else "no width fits these inputs; check model.king_buckets"


def fitting_width(architecture: Architecture, size: int, raw: bool = False, **changes: int) -> Architecture | None:
    """Return the architecture, with `changes`, at the width that gives a file of `size` bytes, if there is one."""
    try:
        two, four = (file_sizes(at_width(architecture, hidden, **changes), raw)[0] for hidden in (2, 4))
        found = at_width(architecture, 2 + 2 * (size - two) // (four - two), **changes)
        return found if size in file_sizes(found, raw) else None
    except ConfigError:
        return None
