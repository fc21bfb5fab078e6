"""What is watched over while a corpus is read: that its files stay the same, and what their readers had to say."""

import logging
import zlib
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from chesseval.errors import DataError
from chesseval.formats.reader import Yield
from chesseval.runtime.jit import Array
from chesseval.storage.streams import Stamp, stamp_of

log = logging.getLogger(__name__)

NAMED_BLOCKS = 20  # with bad rows


class Vigil:
    """All the selections from one corpus share it, so that each thing is said once."""

    def __init__(self, paths: Sequence[str], stamps: Sequence[Stamp], block_file: Array, block_source: Array) -> None:
        self._paths, self._stamps, self._block_file, self._block_source = paths, stamps, block_file, block_source
        self._checksums = np.full(len(block_file), -1, np.int64)
        self._barren = np.zeros(len(block_file), bool)
        self._faults: dict[int, str] = {}
        self.doubts: dict[tuple[int, str], str] = {}

    def check_unchanged(self, number: int, data: bytes) -> None:
        """Call it after a read. A file may be touched, copied or grow, if the block is known to be as it was."""
        file, known = self._block_file[number], self._checksums[number]
        now, before = stamp_of(self._paths[file]), self._stamps[file]
        if now != before and (zlib.crc32(data) != known if data and known >= 0 else now[:2] != before[:2]):
            raise DataError(f"{self._paths[file]}: the file changed while it was being read") from None
        if data and known < 0:
            self._checksums[number] = zlib.crc32(data)

    def untouched(self, numbers: Iterable[int]) -> list[int]:
        """Those of these blocks whose files need no second look."""
        same = cache(lambda file: stamp_of(self._paths[file]) == self._stamps[file])
        return [number for number in numbers if same(self._block_file[number])]

    def note(self, number: int, found: Yield) -> None:
        source = int(self._block_source[number])
        for topic, text in found.doubts.items():
            if self.doubts.setdefault((source, topic), text) is text:
                log.warning("%s", text)
        if found.skipped and self._faults.setdefault(number, found.first_fault) is found.first_fault:
            if len(self._faults) <= NAMED_BLOCKS:
                others = f", with {found.skipped - 1:,} more bad row(s) in its block" * (found.skipped > 1)
                log.warning("%s; skipped%s", found.first_fault, others)
            elif len(self._faults) == NAMED_BLOCKS + 1:
                log.warning("further bad rows are skipped and counted, but not named")
        self._barren[number] = not found.rows
        if not found.rows and self._barren[self._block_source == source].all():
            for block in sorted(block for block in list(self._faults) if self._block_source[block] == source):
                raise DataError(f"every row is bad; the first is {self._faults[block]}")
