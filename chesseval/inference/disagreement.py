"""The positions on which two nets disagree most.

Scores are compared as expected results, as in the loss: +100 against +300 matters, and +1,100 against +1,300 does not.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from chesseval.model.scorecard import cp_errors, expected_result
from chesseval.runtime.jit import Array

Record = dict[str, Any]


class Disagreements:
    def __init__(self, count: int) -> None:
        self._count = count
        self._largest: dict[str, Record] = {}  # by the FEN without its move counters, so that no position comes twice
        self.positions = 0
        self._errors = 0.0
        self._sizes = np.zeros(2)

    def add(self, first: Array, second: Array, record_of: Callable[[int], Record]) -> None:
        """Take both nets' centipawns for some rows. `record_of` describes a row, and is called for few of them."""
        self.positions += len(first)
        self._errors += float(cp_errors(first, second).sum())
        self._sizes += [cp_errors(cp, np.zeros(1)).sum() for cp in (first, second)]
        gaps, seen = np.abs(expected_result(first) - expected_result(second)), set[str]()
        least = min((x["gap"] for x in self.largest), default=0) if len(self._largest) >= self._count else -1
        for row in np.argsort(-gaps, kind="stable").tolist():
            if len(seen) == self._count or gaps[row] <= least:
                break
            record: Record = record_of(row) | {"gap": float(gaps[row])}
            seen.add(position := " ".join(record["fen"].split()[:4]))
            self._largest.setdefault(position, record)
        self._largest = dict(sorted(self._largest.items(), key=lambda item: -item[1]["gap"])[: self._count])

    @property
    def largest(self) -> list[Record]:
        return list(self._largest.values())

    @property
    def mean_difference(self) -> float:
        return self._errors / max(self.positions, 1)

    @property
    def size_ratio(self) -> float:
        """The mean size of the second net's scores, over that of the first net's."""
        return float(self._sizes[1] / max(self._sizes[0], 1e-9))
