"""The parts that an engine's file is made of. Each can say its size, write itself and read itself."""

import math
import struct
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from chesseval.errors import NetError
from chesseval.runtime.jit import Array

_WORD = struct.Struct("<I")
DEFAULT_TEXT = "Trained with chesseval"


class Segment(NamedTuple):
    """Where an array lies in a file, for the sidecar and for generated source."""

    layer: str
    offset: int
    dtype: str
    shape: tuple[int, ...]
    bucket: int | None = None  # for a layer that is stored a bucket at a time


@dataclass
class Contents:
    arrays: dict[str, Array]  # at the file's width
    texts: dict[str, str] = field(default_factory=dict)  # by their key in a checkpoint's provenance


class Part(Protocol):
    def size(self, content: bytes, offset: int) -> int:
        """If it starts at `offset` of a file, which may be too short."""

    def encode(self, contents: Contents) -> bytes: ...

    def decode(self, content: bytes, offset: int, contents: Contents) -> None: ...


class Word(NamedTuple):
    """A 32-bit constant: a version, or a hash of the architecture."""

    value: int

    def size(self, content: bytes, offset: int) -> int:
        return _WORD.size

    def encode(self, contents: Contents) -> bytes:
        return _WORD.pack(self.value)

    def stands_at(self, content: bytes, offset: int) -> bool:
        return content.startswith(_WORD.pack(self.value), offset)

    def decode(self, content: bytes, offset: int, contents: Contents) -> None:
        if not self.stands_at(content, offset):
            raise NetError(f"is damaged: the version or hash at byte {offset:,} is wrong")


class Text(NamedTuple):
    """A 32-bit length, and that many bytes of free text."""

    key: str

    def size(self, content: bytes, offset: int) -> int:
        return _WORD.size + int.from_bytes(content[offset : offset + _WORD.size], "little")

    def encode(self, contents: Contents) -> bytes:
        text = contents.texts.get(self.key, DEFAULT_TEXT).encode("latin-1", "replace")
        return _WORD.pack(len(text)) + text

    def decode(self, content: bytes, offset: int, contents: Contents) -> None:
        contents.texts[self.key] = content[offset + _WORD.size : offset + self.size(content, offset)].decode("latin-1")


class Values(NamedTuple):
    """A tensor, or one bucket of it, with the last index fastest. Rows longer than the tensor's end in zeros."""

    layer: str
    dtype: str
    shape: tuple[int, ...]
    bucket: int | None

    def size(self, content: bytes, offset: int) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def _of(self, contents: Contents) -> Array:
        """A view, with an axis at least."""
        values = contents.arrays[self.layer]
        return values if self.bucket is None else values[self.bucket : self.bucket + 1]

    def encode(self, contents: Contents) -> bytes:
        values = self._of(contents)
        spare = (1, *self.shape)[-1] - values.shape[-1]
        return (np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spare)]) if spare else values).tobytes()

    def decode(self, content: bytes, offset: int, contents: Contents) -> None:
        values, stored = self._of(contents), np.frombuffer(content, self.dtype, math.prod(self.shape), offset)
        values[:] = stored.reshape(*values.shape[:-1], -1)[..., : values.shape[-1]]
