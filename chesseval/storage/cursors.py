"""Reading the blocks of many files."""

import io
from contextlib import ExitStack
from typing import Any, NamedTuple

from chesseval.errors import DataError
from chesseval.storage.streams import Block, errors_of, open_stream
from chesseval.storage.text import open_text

MAX_OPEN_STREAMS = 64


class _Cursor(NamedTuple):
    path: str
    stream: Any
    sequential: bool
    stack: ExitStack


class Cursors:
    """Keeps compressed files open where the last block ended. Only one thread may use an instance at a time."""

    def __init__(self) -> None:
        self._open: list[_Cursor] = []

    def read(self, path: str, block: Block, text: bool, last: bool) -> bytes:
        """Return a block's bytes. `last` says that no block follows, so the file can be closed."""
        with errors_of(path):
            cursor = self._take(path, block.start, text)
            self._open.append(cursor)
            cursor.stream.seek(block.start)
            data = cursor.stream.read(block.end - block.start)
        if last or not cursor.sequential:
            self._open.pop().stack.close()
        elif len(self._open) > MAX_OPEN_STREAMS:
            self._open.pop(0).stack.close()
        if len(data) != block.end - block.start:
            raise DataError(f"{path}: the file became shorter while it was being read")
        return data

    def _take(self, path: str, start: int, text: bool) -> _Cursor:
        if behind := [each for each in self._open if each.path == path and each.stream.tell() <= start]:
            nearest = max(behind, key=lambda each: each.stream.tell())
            self._open.remove(nearest)
            return nearest
        with ExitStack() as stack:
            stream, sequential = (open_text if text else open_stream)(path, stack)
            is_unpacked = isinstance(stream, io.BufferedReader)  # A packed file's copy in the cache.
            return _Cursor(path, stream, sequential and not is_unpacked, stack.pop_all())

    def close(self) -> None:
        while self._open:
            self._open.pop().stack.close()
