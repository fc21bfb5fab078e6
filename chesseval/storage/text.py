"""A file's content as UTF-8 with line feeds, and in blocks of lines."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from chesseval.errors import DataError
from chesseval.storage.streams import (
    HEAD_BYTES,
    Block,
    errors_of,
    is_cut,
    loose_blocks,
    open_stream,
    sampled_blocks,
    stored_size,
)

TEXT_BLOCK_BYTES = 1 << 21
LOOSE_BYTES = 1 << 26  # A larger file of lines is not read until its rows are wanted.
MAX_LINE_BYTES = 1 << 23
MAX_EMPTY_LINES = 1 << 21  # twice the rows of a spreadsheet
_SHORTEST_LINE = 4  # bytes, on average


class _Recoded:
    """Recodes a stream to UTF-8 with line feeds. It reads only forwards, and keeps a byte order mark."""

    def __init__(self, inner: Any, encoding: str) -> None:
        self._text = io.TextIOWrapper(inner, encoding, errors="replace")
        self._ready = codecs.BOM_UTF8 if encoding in ("utf-8-sig", "utf-16", "utf-32") else b""
        self._position = 0

    def read(self, size: int) -> bytes:
        while len(self._ready) < size and (more := self._text.read(size)):
            self._ready += more.encode()
        out, self._ready = self._ready[:size], self._ready[size:]
        self._position += len(out)
        return out

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int) -> None:
        while self._position < offset and self.read(min(offset - self._position, TEXT_BLOCK_BYTES)):
            pass


def open_text(path: str, stack: ExitStack) -> tuple[Any, bool]:
    """Return a stream of the text in UTF-8, and whether it is cheap to read only from front to back."""
    stream, sequential = open_stream(path, stack)
    head = stream.read(4096)
    stream.seek(0)
    encoding = json.detect_encoding(head)  # works for any text that starts with a byte order mark or in ASCII
    if encoding.startswith("utf-8") and (b"\n" in head or b"\r" not in head):
        return stream, sequential
    return _Recoded(stream, encoding), True


def is_recoded(path: str) -> bool:
    with errors_of(path), ExitStack() as stack:
        return isinstance(open_text(path, stack)[0], _Recoded)


def read_text_head(path: str) -> tuple[bytes, bool]:
    with errors_of(path), ExitStack() as stack:
        stream, sequential = open_text(path, stack)
        return stream.read(HEAD_BYTES), sequential


def looks_like_text(head: bytes) -> bool:
    """Return whether bytes below 9 are rare. Every binary format here has many of them in each record."""
    return int(np.count_nonzero(np.frombuffer(head, np.uint8) < 9)) * 200 <= len(head)


def count_byte(data: bytes, byte: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))


def count_lines(data: bytes) -> int:
    return count_byte(data, b"\n") + (not data.endswith(b"\n"))


def after_last_line(data: bytes) -> int:
    return data.rfind(b"\n") + 1


def text_blocks(
    path: str,
    border: Callable[[bytes], int] = after_last_line,
    size: int = TEXT_BLOCK_BYTES,
    skip_lines: int = 0,
    skip_bytes: int = 0,
) -> Iterator[tuple[Block, bytes]]:
    """Yield a text file in blocks, each cut at `border(data)`. A block's `rows` is its number of lines."""
    with errors_of(path), ExitStack() as stack:
        stream = open_text(path, stack)[0]
        data = stream.read(max(size, HEAD_BYTES))
        start = skip_bytes or (len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0)
        for _ in range(skip_lines):
            start = data.find(b"\n", start) + 1 or len(data)
        data = data[start:]
        line = 1 + skip_lines
        while True:
            more = stream.read(size)
            cut = border(data) if more or is_cut(path) else len(data)
            if len(data) - cut > MAX_LINE_BYTES:
                raise DataError(f"{path}, line {line}: a line or record is longer than {MAX_LINE_BYTES >> 20} MiB")
            if cut:
                content = data[:cut]
                lines = count_lines(content)
                if line + lines > MAX_EMPTY_LINES + (start + cut) // _SHORTEST_LINE:
                    raise DataError(f"{path}, line {line}: the limit is {MAX_EMPTY_LINES:,} empty lines")
                yield Block(start, start + cut, line, lines), content
                start, line = start + cut, line + lines
            if not more:
                return
            data = data[cut:] + more


def lines_from(path: str, stream: Any, block: Block) -> tuple[Block, bytes]:
    """Read the lines that start in a loose block. Returns them with their exact range and number."""
    stream.seek(block.start - 1)
    start = block.start - 1 + len(stream.readline(MAX_LINE_BYTES))
    data = stream.read(max(block.end - start, 0))
    if data and not data.endswith(b"\n"):
        data += (rest := stream.readline(MAX_LINE_BYTES))
        if len(rest) == MAX_LINE_BYTES:
            place = f"{path}, line {line_at(path, block.end)}"
            raise DataError(f"{place}: a line or record is longer than {MAX_LINE_BYTES >> 20} MiB")
    data = data[: after_last_line(data)] if is_cut(path) else data
    return Block(start, start + len(data), 0, count_lines(data) if data else 0), data


def line_at(path: str, offset: int) -> int:
    """Return the number of the line that holds a byte. This reads all before it, so it is only for an error."""
    with errors_of(path), ExitStack() as stack:
        stream, starts = open_text(path, stack)[0], range(0, offset, TEXT_BLOCK_BYTES)
        return 1 + sum(count_byte(stream.read(min(TEXT_BLOCK_BYTES, offset - start)), b"\n") for start in starts)


def line_blocks(path: str, look_at: Callable[[Block, bytes], None], skip_lines: int = 0) -> list[Block]:
    """Return the blocks of a file with a row on each line. `look_at` sees each, or a sample of a large file's."""
    with errors_of(path), ExitStack() as stack:
        stream, sequential = open_text(path, stack)
        blocks, size = [], stored_size(path)
        for block, data in text_blocks(path, skip_lines=skip_lines):
            look_at(block, data)
            blocks.append(block)
            if size > LOOSE_BYTES and not sequential:
                loose = loose_blocks(block.end, size, TEXT_BLOCK_BYTES, block.rows / len(data))
                for sampled, lines in (lines_from(path, stream, each) for each in sampled_blocks(loose)):
                    if lines:
                        look_at(sampled, lines)
                return [block, *loose]
        return blocks
