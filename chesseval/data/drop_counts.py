"""How many rows were dropped, and why. Rows that are read twice count once."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from chesseval.runtime.jit import Array

Counts = Mapping[str, Array | Sequence[int]]  # by reason

_COUNTING = threading.Lock()


class DropCounts:
    def __init__(self, blocks: int) -> None:
        self._counts: dict[str, Array] = {}  # by reason: a count for each block
        self._is_whole = np.zeros(blocks, bool)
        self._pieces: set[int] = set()

    def _of(self, reason: str) -> Array:
        if reason not in self._counts:
            self._counts[reason] = np.zeros(len(self._is_whole), np.int64)
        return self._counts[reason]

    def note_blocks(self, blocks: Sequence[int], counts: Counts) -> None:
        with _COUNTING:
            self._is_whole[blocks] = True
            for reason, each in counts.items():
                self._of(reason)[blocks] = each

    def note_pieces(self, blocks: Sequence[int], pieces: Sequence[int], counts: Counts) -> None:
        with _COUNTING:
            is_new = ~self._is_whole[blocks] & [piece not in self._pieces for piece in pieces]
            self._pieces.update(pieces)
            for reason, each in counts.items():
                np.add.at(self._of(reason), blocks, is_new * each)

    def totals(self) -> Counter[str]:
        with _COUNTING:
            return Counter({reason: int(counts.sum()) for reason, counts in self._counts.items() if counts.any()})
