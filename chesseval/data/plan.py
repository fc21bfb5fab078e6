"""Which rows a replica reads in an epoch, and in what order: a pure function of sizes, seed, epoch and replicas.

The blocks are shuffled and laid end to end, and the rows are cut into one equal stretch for each replica. So every
row is read once however many replicas there are, and only a block on a border is opened by two of them.
"""

from dataclasses import dataclass

import numpy as np

from chesseval.data.corpus import Corpus
from chesseval.runtime.jit import Array

LANES = 8  # compressed files that are read side by side


@dataclass(frozen=True)
class Spans:
    """Each span is rows `low` to `high` of a block, out of the number of rows that the block is assumed to hold."""

    block: Array
    low: Array
    high: Array
    run: Array  # spans of one run must be read in order: they are one pass through a compressed file

    def __getitem__(self, which: Array | slice) -> "Spans":
        return Spans(self.block[which], self.low[which], self.high[which], self.run[which])

    @property
    def rows(self) -> Array:
        return self.high - self.low

    def stretch(self, start: int, stop: int) -> "Spans":
        """Return rows `start` to `stop` of all the spans laid end to end."""
        offset = np.cumsum(self.rows) - self.high
        cut = Spans(self.block, np.maximum(self.low, start - offset), np.minimum(self.high, stop - offset), self.run)
        return cut[cut.rows > 0]


def _shuffle_runs(spans: Spans, rng: np.random.Generator) -> Spans:
    runs, run_of_span = np.unique(spans.run, return_inverse=True)
    return spans[np.argsort(rng.permutation(len(runs))[run_of_span], kind="stable")]


def source_rows(corpus: Corpus, sizes: Array) -> Array:
    """Count the rows that an epoch takes from each source: all its rows, or with weights its share of the total."""
    held = np.bincount(corpus.block_source, sizes, len(corpus.sources)).astype(np.int64)
    if not any(source.weight for source in corpus.sources) or not held.any():
        return held
    weights = np.array([source.weight or 1.0 for source in corpus.sources]) * (held > 0)
    return np.diff(np.rint(np.cumsum(weights) / weights.sum() * held.sum()), prepend=0).astype(np.int64)


def _weighted(all_spans: Spans, corpus: Corpus, sizes: Array, rng: np.random.Generator | None) -> Spans:
    """Repeat or cut each source to its share. A cut starts at random, so that every row gets its turn."""
    parts = [all_spans[:0]]
    for source, wanted in enumerate(source_rows(corpus, sizes)):
        source_spans = all_spans[corpus.block_source[all_spans.block] == source]
        source_spans = _shuffle_runs(source_spans, rng) if rng else source_spans
        total = int(source_spans.rows.sum())
        start = int(rng.integers(total)) if rng and total and wanted % total else 0
        for lap in range(-(-(start + wanted) // max(total, 1))):
            part = source_spans.stretch(start - lap * total, start + wanted - lap * total)
            parts.append(Spans(part.block, part.low, part.high, part.run + lap * len(sizes)))
    return Spans(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(all_spans)))


def _interleave(spans: Spans, corpus: Corpus, rng: np.random.Generator) -> Spans:
    """Spread each lane evenly over the epoch. Compressed files fill `LANES` lanes, and the rest one per weight."""
    weights = np.array([source.weight or 0.0 for source in corpus.sources])
    group = np.where(weights > 0, np.arange(len(weights)) + 1, 0)[corpus.block_source[spans.block]]
    in_order = corpus.block_sequential[spans.block]
    file_number = np.cumsum(in_order & (np.diff(spans.run, prepend=-1) != 0))
    lane = group * (LANES + 1) + np.where(in_order, 1 + file_number % LANES, 0)
    time = np.empty(len(lane))
    for in_lane in (np.flatnonzero(lane == number) for number in np.unique(lane)):
        rows = spans.rows[in_lane]
        time[in_lane] = (np.cumsum(rows) - rows * rng.random(len(in_lane))) / rows.sum()
    return spans[np.argsort(time, kind="stable")]


def plan_epoch(
    corpus: Corpus, sizes: Array, seed: int | None, epoch: int, replica: int, replicas: int, unit: int
) -> Spans:
    """Return one replica's spans, which start at a multiple of `unit` rows. A seed of None keeps the files' order."""
    rng = None if seed is None else np.random.default_rng([seed, epoch])
    numbers = np.arange(len(sizes))
    run = np.where(corpus.block_sequential, np.searchsorted(corpus.block_file, corpus.block_file), numbers)
    spans = Spans(numbers, np.zeros_like(sizes), sizes, run)[sizes > 0]
    if any(source.weight for source in corpus.sources):
        spans = _weighted(spans, corpus, sizes, rng)
    if rng:
        spans = _shuffle_runs(spans, rng)
    units = -(-int(spans.rows.sum()) // unit)
    spans = spans.stretch(*(unit * -(-units * r // replicas) for r in (replica, replica + 1)))
    return _interleave(spans, corpus, rng) if rng else spans
