"""Selecting a corpus's rows, by the filter's rules and the holdout."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from chesseval.board.keys import input_keys, unit_interval
from chesseval.board.positions import Positions
from chesseval.config.data import Filter
from chesseval.data.filters import broken_rules
from chesseval.data.thinning import keep_chances, sample_mask
from chesseval.runtime.jit import Array, kernel


@kernel
def _drop(broken: Array, bounds: Array, keep: Array, counts: Array) -> None:
    """Clear the `broken` rows from `keep`, and count for each block the rows that this newly drops."""
    for block in range(len(counts)):
        count = 0
        for row in range(np.uint64(bounds[block]), np.uint64(bounds[block + 1])):
            count += keep[row] & broken[row]
            keep[row] &= not broken[row]
        counts[block] = count


@dataclass(frozen=True)
class Selection:
    """Selects the rows that pass `rules` and whose hash, by game where known, is in [`low`, `high`)."""

    rules: Filter = field(default_factory=Filter)
    low: float = 0.0
    high: float = 1.0
    seed: int = 0
    steady: bool = False  # leave out the rules that skip at random, a source's own too

    @property
    def holds_out(self) -> bool:
        return (self.low, self.high) != (0, 1)

    def apply(
        self, positions: Positions, numbers: Sequence[int], lengths: Sequence[int], epoch: int
    ) -> tuple[list[Positions], dict[str, Array]]:
        """Return the rows that each block keeps, and how many it drops for each reason. The blocks lie end to end."""
        bounds = np.cumsum([0, *lengths])
        keep = np.ones(len(positions), bool)
        dropped: dict[str, Array] = {}
        reasons = list(broken_rules(positions, self.rules))
        if self.holds_out:
            hashes = unit_interval(input_keys(positions, by_game=True))
            reasons.append(("held_out", (hashes < self.low) | (hashes >= self.high)))
        for reason, broken in reasons:
            _drop(broken, bounds, keep, dropped.setdefault(reason, np.empty(len(lengths), np.int64)))
        if self.rules.skip_disagreeing or self.rules.balance_pieces:
            spans = zip(numbers, itertools.pairwise(bounds.tolist()), strict=True)
            dropped["thinned"] = np.array([self._thin(positions[a:b], keep[a:b], n, epoch) for n, (a, b) in spans])
        if self.rules.random_skip:
            blocks = zip(numbers, np.split(keep, bounds[1:-1]), strict=True)
            dropped["random_skip"] = np.array([self._skip(mask, number, epoch) for number, mask in blocks])
        if not keep.all():
            rows = np.flatnonzero(keep)
            positions, bounds = positions[rows], np.searchsorted(rows, bounds)
        return [positions[start:end] for start, end in itertools.pairwise(bounds.tolist())], dropped

    def _thin(self, positions: Positions, keep: Array, number: int, epoch: int) -> int:
        rows = np.flatnonzero(keep)
        rng = np.random.default_rng([self.seed, epoch, number, 1])
        keep[rows] = sample_mask(keep_chances(positions[rows], self.rules), rng)
        return len(rows) - int(keep.sum())

    def _skip(self, keep: Array, number: int, epoch: int) -> int:
        """Skip other rows in each epoch, but always as many, so that an epoch's length is known. Return how many."""
        rows = np.random.default_rng([self.seed, epoch, number]).permutation(np.flatnonzero(keep))
        skipped = rows[: round(self.rules.random_skip * len(rows))]
        keep[skipped] = False
        return len(skipped)
