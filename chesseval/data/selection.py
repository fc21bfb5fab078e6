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

KNOWN_ROWS = 1 << 30  # rows whose masks are remembered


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

    def kept(
        self, positions: Positions, numbers: Sequence[int], lengths: Sequence[int], epoch: int
    ) -> tuple[Array, dict[str, Array]]:
        """Return a mask of the rows to keep, and how many each block drops for each reason. Blocks lie end to end."""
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
        return keep, dropped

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


class KnownMasks:
    """The rows that each block keeps, as bits, so that later epochs need not filter them or find their games again."""

    def __init__(self) -> None:
        self._masks: dict[int, tuple[int, Array]] = {}  # by name: the block's length, and its bits
        self._rows = 0

    def has(self, names: Sequence[int]) -> bool:
        return all(name in self._masks for name in names)

    def note(self, names: Sequence[int], lengths: Sequence[int], keep: Array) -> None:
        if self._rows < KNOWN_ROWS:
            self._rows += len(keep)
            for name, mask in zip(names, np.split(keep, np.cumsum(lengths[:-1], dtype=int)), strict=True):
                self._masks[name] = len(mask), np.packbits(mask)

    def mask(self, names: Sequence[int]) -> Array:
        masks = map(self._masks.__getitem__, names)
        return np.concatenate([np.unpackbits(bits, count=length) for length, bits in masks]).view(bool)


def cut_into_blocks(positions: Positions, keep: Array, lengths: Sequence[int]) -> list[Positions]:
    """Return the rows that each block keeps. `positions` may be changed."""
    bounds = np.cumsum([0, *lengths])
    if not keep.all():
        rows = np.flatnonzero(keep)
        bounds = np.searchsorted(rows, bounds)
        # A copy costs more, but frees the memory of the dropped rows.
        positions = positions.compacted(rows) if 3 * len(rows) > 2 * len(keep) else positions[rows]
    return [positions[start:end] for start, end in itertools.pairwise(bounds.tolist())]
