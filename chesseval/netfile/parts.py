"""The parts that an engine's file is made of. Each can write itself and read itself."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from chesseval.errors import NetError
from chesseval.netfile import leb128
from chesseval.runtime.jit import Array
from chesseval.storage.streams import zstd

DEFAULT_TEXT = "Trained with chesseval"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@dataclass
class Contents:
    arrays: dict[str, Array]  # at the file's width
    texts: dict[str, str] = field(default_factory=dict)  # by their key in a checkpoint's provenance


@dataclass
class Draft:
    """A file that is being written."""

    pieces: list[bytes] = field(default_factory=list)
    segments: list[dict[str, Any]] = field(default_factory=list)  # where each array lies before any zstd
    compressed_from: int | None = None  # the index of the first piece that zstd compresses

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))

    def content(self) -> bytes:
        if self.compressed_from is None:
            return b"".join(self.pieces)
        plain, rest = b"".join(self.pieces[: self.compressed_from]), b"".join(self.pieces[self.compressed_from :])
        return plain + zstd.compress(rest, options={zstd.CompressionParameter.checksum_flag: 1})


@dataclass
class Cursor:
    """A file that is being read. Its parts raise messages that are to follow the file's name."""

    content: memoryview
    at: int = 0

    @property
    def rest(self) -> memoryview:
        return self.content[self.at :]

    def cut_short(self, what: str) -> NetError:
        return NetError(f"is truncated: it ends at byte {len(self.content):,}, within {what}")

    def take(self, size: int, what: str) -> memoryview:
        if size > len(self.rest):
            raise self.cut_short(what)
        self.at += size
        return self.content[self.at - size : self.at]

    def length(self, what: str) -> int:
        return int.from_bytes(self.take(4, what), "little")


class FilePart(Protocol):
    @property
    def size(self) -> int | None:
        """Return the size in bytes, or None if that depends on the net."""

    def write(self, draft: Draft, contents: Contents) -> None: ...

    def read(self, cursor: Cursor, contents: Contents) -> None: ...


class Constant(NamedTuple):
    """A version, a hash of the architecture, another field of a header, or padding."""

    value: bytes
    checked: bool = True
    also: tuple[bytes, ...] = ()  # other values that a reader accepts

    @property
    def size(self) -> int:
        return len(self.value)

    def stands_at(self, content: bytes | memoryview, offset: int) -> bool:
        return bytes(content[offset : offset + self.size]) in (self.value, *self.also)

    def write(self, draft: Draft, contents: Contents) -> None:
        draft.pieces.append(self.value)

    def read(self, cursor: Cursor, contents: Contents) -> None:
        if not self.stands_at(cursor.take(self.size, "a header or padding"), 0) and self.checked:
            raise NetError(f"is damaged: the version or hash at byte {cursor.at - self.size:,} is wrong")


@dataclass(frozen=True)
class Text:
    """A 32-bit length, and that many bytes of free text."""

    key: str
    size = None

    def write(self, draft: Draft, contents: Contents) -> None:
        text = contents.texts.get(self.key, DEFAULT_TEXT).encode("latin-1", "replace")
        draft.pieces.append(len(text).to_bytes(4, "little") + text)

    def read(self, cursor: Cursor, contents: Contents) -> None:
        contents.texts[self.key] = str(cursor.take(cursor.length("its text"), "its text"), "latin-1")


class Values(NamedTuple):
    """A tensor, or one bucket of it. Rows longer than the tensor's end in zeros.

    It is stored with the last index fastest, once `shape` has been seen as `split` and its `axes` put in that order.
    """

    layer: str
    dtype: str
    shape: tuple[int, ...]
    bucket: int | None
    split: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.length * np.dtype(self.dtype).itemsize

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.split[axis] for axis in self.axes)

    def _of(self, contents: Contents) -> Array:
        """Return a view of this part's tensor or bucket, with at least one axis."""
        values = contents.arrays[self.layer]
        return values if self.bucket is None else values[self.bucket : self.bucket + 1]

    def stored(self, contents: Contents) -> Array:
        values = self._of(contents)
        if spare := (1, *self.shape)[-1] - values.shape[-1]:
            values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spare)])
        return np.ascontiguousarray(values.reshape(self.split).transpose(self.axes), self.dtype)

    def fill(self, stored: Array, contents: Contents) -> None:
        values = self._of(contents)
        in_order = stored.reshape(self.stored_shape).transpose(np.argsort(self.axes))
        values[:] = wanted = in_order.reshape(*values.shape[:-1], -1)[..., : values.shape[-1]]
        if values.dtype != wanted.dtype and (values != wanted).any():
            raise NetError(f"is damaged, or another engine's: {self.layer} has a value that is no {values.dtype}")

    def segment(self, offset: int) -> dict[str, Any]:
        place = {"layer": self.layer, "offset": offset, "dtype": np.dtype(self.dtype).name}
        transposed = {"stored_shape": self.stored_shape} if self.axes != tuple(sorted(self.axes)) else {}
        return place | {"shape": self.shape, "bucket": self.bucket} | transposed

    def write(self, draft: Draft, contents: Contents) -> None:
        draft.segments.append(self.segment(draft.size))
        draft.pieces.append(self.stored(contents).tobytes())

    def read(self, cursor: Cursor, contents: Contents) -> None:
        self.fill(np.frombuffer(cursor.take(self.size, self.layer), self.dtype), contents)


@dataclass(frozen=True)
class Leb128:
    """Tensors in LEB128, end to end. If there is a `tag`, it comes first, and then a 32-bit count of their bytes."""

    tensors: list[Values]
    tag: bytes
    size = None

    def write(self, draft: Draft, contents: Contents) -> None:
        pieces = [leb128.encode(tensor.stored(contents)) for tensor in self.tensors]
        if self.tag:
            draft.pieces += [self.tag, sum(map(len, pieces)).to_bytes(4, "little")]
        for tensor, piece in zip(self.tensors, pieces, strict=True):
            draft.segments.append(tensor.segment(draft.size) | {"encoding": "leb128"})
            draft.pieces.append(piece)

    def read(self, cursor: Cursor, contents: Contents) -> None:
        name = self.tensors[0].layer
        if cursor.take(len(self.tag), name) != self.tag:
            raise NetError(f"is damaged: {name} lacks its tag, at byte {cursor.at - len(self.tag):,}")
        end = cursor.length(name) + cursor.at if self.tag else None
        for tensor in self.tensors:
            stored = np.empty(tensor.length, tensor.dtype)
            taken = leb128.decode(cursor.rest, stored)
            if taken == leb128.TRUNCATED:
                raise cursor.cut_short(tensor.layer)
            if taken == leb128.TOO_LARGE:
                raise NetError(f"is damaged, or another engine's: {tensor.layer} has a value that is no {stored.dtype}")
            cursor.at += taken
            tensor.fill(stored, contents)
        if end not in (None, cursor.at):
            raise NetError(f"is damaged: the compressed block of {name} does not have the length that it states")


@dataclass(frozen=True)
class Zstd:
    """Compresses all that follows. Unless `always` is set, the rest is written uncompressed and read either way."""

    always: bool
    size = None

    def write(self, draft: Draft, contents: Contents) -> None:
        draft.compressed_from = len(draft.pieces) if self.always else None

    def read(self, cursor: Cursor, contents: Contents) -> None:
        if cursor.rest[:4] != ZSTD_MAGIC:
            if self.always:
                raise NetError("is not compressed with zstd, so it is another engine's, or has been unpacked")
            return
        unpacker = zstd.ZstdDecompressor()
        try:
            unpacked = unpacker.decompress(cursor.rest, 2 * sum(x.nbytes for x in contents.arrays.values()) + (1 << 21))
        except zstd.ZstdError as error:
            raise NetError(f"is damaged: {error}") from None
        if unpacker.needs_input:
            raise cursor.cut_short("its zstd stream")
        if not unpacker.eof or unpacker.unused_data:
            raise NetError("holds more than such a net does, so it is damaged or another engine's")
        cursor.content = memoryview(bytes(cursor.content[: cursor.at]) + unpacked)
