"""Reporting the bad rows that readers skip, and their other warnings."""

import logging

import numpy as np

from chesseval.errors import DataError
from chesseval.formats.reader import BlockReport
from chesseval.runtime.jit import Array

log = logging.getLogger(__name__)

NAMED_BLOCKS = 20  # Only this many blocks have their first bad row named in the log.


class BadRowLog:
    """All the selections from one corpus share one log, so that each warning is given once."""

    def __init__(self, block_source: Array) -> None:
        self._block_source = block_source
        self._is_empty = np.zeros(len(block_source), bool)  # the blocks that were read and gave no row
        self._faults: dict[int, str] = {}  # each block's first bad row
        self.doubts: dict[tuple[int, str], str] = {}  # the readers' warnings, by source and topic

    def note(self, number: int, found: BlockReport) -> None:
        """Log what reading block `number` found. Raise an error if every row of its source has proved bad."""
        source = int(self._block_source[number])
        for topic, text in found.doubts.items():
            if self.doubts.setdefault((source, topic), text) is text:
                log.warning("%s", text)
        if found.skipped and self._faults.setdefault(number, found.first_fault) is found.first_fault:
            if len(self._faults) <= NAMED_BLOCKS:
                others = f", with {found.skipped - 1:,} more bad row(s) in its block" if found.skipped > 1 else ""
                log.warning("%s; skipped%s", found.first_fault, others)
            elif len(self._faults) == NAMED_BLOCKS + 1:
                log.warning("further bad rows are skipped and counted, but not named")
        self._is_empty[number] = not found.rows
        if not found.rows and self._is_empty[self._block_source == source].all():
            faulty = [block for block in list(self._faults) if self._block_source[block] == source]
            if faulty:
                raise DataError(f"every row is bad; the first is {self._faults[min(faulty)]}")
