"""Noticing that a file changes while it is being read."""

import zlib
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from chesseval.errors import DataError
from chesseval.runtime.jit import Array
from chesseval.storage.streams import Stamp, stamp_of


class FileChangeGuard:
    def __init__(self, paths: Sequence[str], stamps: Sequence[Stamp], block_file: Array) -> None:
        self._paths, self._stamps, self._block_file = paths, stamps, block_file
        self._checksums = np.full(len(block_file), -1, np.int64)

    def check_unchanged(self, number: int, data: bytes) -> None:
        """Check a block after a read. Its file may be touched, copied or grow if the block is known to be the same."""
        file, known = self._block_file[number], self._checksums[number]
        now, before = stamp_of(self._paths[file]), self._stamps[file]
        if now != before and (zlib.crc32(data) != known if data and known >= 0 else now[:2] != before[:2]):
            raise DataError(f"{self._paths[file]}: the file changed while it was being read") from None
        if data and known < 0:
            self._checksums[number] = zlib.crc32(data)

    def untouched(self, numbers: Iterable[int]) -> list[int]:
        """Return those of these blocks whose files still have the stamp that they were opened with."""
        same = cache(lambda file: stamp_of(self._paths[file]) == self._stamps[file])
        return [number for number in numbers if same(self._block_file[number])]
