"""A file's content as bytes: decompressed, and for text in UTF-8 with line feeds."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from chesseval.errors import DataError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 1 << 18
TEXT_BLOCK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 23
MAX_OPEN_STREAMS = 64
_ENCODING_BYTES = 4096

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # pzstd opens with a skippable frame
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}


class Block(NamedTuple):
    """A part of a file that decodes on its own."""

    start: int  # in bytes of the decompressed content; in rows for Parquet
    end: int
    first: int  # the number of its first line or record, from 1
    rows: int  # exact or estimated


class _Recoded(io.RawIOBase):
    """Text in another encoding or with bare carriage returns, read as UTF-8 with line feeds."""

    def __init__(self, inner: BinaryIO, encoding: str) -> None:
        self._text = io.TextIOWrapper(inner, encoding, errors="replace")
        self._ready = b""
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        while len(self._ready) < size and (more := self._text.read(size)):
            self._ready += more.encode()
        out, self._ready = self._ready[:size], self._ready[size:]
        self._position += len(out)
        return out

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        while self._position < offset and self.read(min(offset - self._position, TEXT_BLOCK_BYTES)):
            pass
        return self._position

    def close(self) -> None:
        self._text.close()


def _foreign_encoding(head: bytes) -> str | None:
    """The encoding of text that needs `_Recoded`. Binary records can start like a BOM, so the rest must fit too."""
    even = head[: len(head) & ~1]
    for bom, encoding in ((codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")):
        text = even.decode(encoding, "replace")
        if "/" in text and (head.startswith(bom) or text.isascii()) and looks_like_text(text.encode()):
            return encoding
    return "utf-8" if b"\r" in head and b"\n" not in head and looks_like_text(head) else None


def looks_like_text(head: bytes) -> bool:
    """Every binary format here has many bytes below 9 in each record."""
    return int(np.count_nonzero(np.frombuffer(head, np.uint8) < 9)) * 200 <= len(head)


@contextmanager
def errors_of(path: str) -> Iterator[None]:
    """Turn the errors of the system and of decompressors into ones that name the file."""
    try:
        yield
    except EOFError:
        raise DataError(f"{path}: the compressed file is truncated") from None
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise DataError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def open_stream(path: str) -> Any:
    with Path(path).open("rb") as file:
        head = file.read(_ENCODING_BYTES)
    opener = next((opener for start, opener in _OPENERS.items() if head.startswith(start)), open)
    if opener is not open:
        with opener(path, "rb") as stream:
            head = stream.read(_ENCODING_BYTES)
    encoding = _foreign_encoding(head)
    return _Recoded(opener(path, "rb"), encoding) if encoding else opener(path, "rb")


def read_head(path: str) -> tuple[bytes, bool]:
    """The first bytes of the content, and whether it can only be read from front to back."""
    with errors_of(path), open_stream(path) as stream:
        return stream.read(HEAD_BYTES), not isinstance(stream, io.BufferedReader)


def content_size(path: str) -> int:
    with errors_of(path), open_stream(path) as stream:
        return stream.seek(0, io.SEEK_END)


def count_byte(data: bytes, byte: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))


def after_last_line(data: bytes) -> int:
    return data.rfind(b"\n") + 1


def text_blocks(
    path: str, border: Callable[[bytes], int] = after_last_line, size: int = TEXT_BLOCK_BYTES, skip_lines: int = 0
) -> Iterator[tuple[Block, bytes]]:
    """A text file in blocks, each cut at `border(data)`. A block's `rows` is its number of lines."""
    with errors_of(path), open_stream(path) as stream:
        data = stream.read(max(size, HEAD_BYTES))
        start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        for _ in range(skip_lines):
            start = data.find(b"\n", start) + 1 or len(data)
        data, line = data[start:], 1 + skip_lines
        while True:
            more = stream.read(size)
            cut = border(data) if more else len(data)
            if len(data) - cut > MAX_LINE_BYTES:
                raise DataError(f"{path}, line {line}: a line or record is longer than {MAX_LINE_BYTES >> 20} MiB")
            if cut:
                whole = data[:cut]
                lines = count_byte(whole, b"\n") + (not whole.endswith(b"\n"))
                yield Block(start, start + cut, line, lines), whole
                start, line = start + cut, line + lines
            if not more:
                return
            data = data[cut:] + more


class Cursors:
    """Reads blocks, keeping compressed files open where the last block ended. For one thread at a time."""

    def __init__(self) -> None:
        self._open: list[tuple[str, Any]] = []

    def read(self, path: str, block: Block, sequential: bool, last: bool) -> bytes:
        """`sequential`: the file is cheap to read only from front to back. `last`: no block follows this one."""
        with errors_of(path):
            stream = self._take(path, block.start) if sequential else Path(path).open("rb")  # noqa: SIM115
            self._open.append((path, stream))
            stream.seek(block.start)
            data = stream.read(block.end - block.start)
        if not sequential or last:
            self._open.pop()[1].close()
        elif len(self._open) > MAX_OPEN_STREAMS:
            self._open.pop(0)[1].close()
        if len(data) != block.end - block.start:
            raise DataError(f"{path}: the file became shorter while it was being read")
        return data

    def _take(self, path: str, start: int) -> Any:
        behind = [entry for entry in self._open if entry[0] == path and entry[1].tell() <= start]
        if not behind:
            return open_stream(path)
        nearest = max(behind, key=lambda entry: entry[1].tell())
        self._open.remove(nearest)
        return nearest[1]

    def close(self) -> None:
        while self._open:
            self._open.pop()[1].close()
