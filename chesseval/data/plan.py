"""Which rows a replica reads in an epoch, and in what order: a pure function of sizes, seed, epoch and replicas.

The blocks are shuffled and laid end to end, and the rows are cut into one equal stretch for each replica. So every
row is read once however many replicas there are, and only a block on a border is opened by two of them.
A replica then deals its blocks into lanes, which it reads side by side, a piece at a time.
"""

from dataclasses import dataclass

import numpy as np

from chesseval.data.corpus import Corpus
from chesseval.data.pieces import Pieces
from chesseval.runtime.jit import Array
from chesseval.storage.cursors import MAX_OPEN_STREAMS

LEAST_PACKED_LANES = 8


@dataclass(frozen=True)
class Spans:
    """Each span is rows `low` to `high` of a piece, out of the number of rows that the piece is assumed to hold."""

    piece: Array
    low: Array
    high: Array
    run: Array  # spans of one run must be read in order: they are one pass through a block or a compressed file

    def __getitem__(self, which: Array | slice) -> "Spans":
        return Spans(self.piece[which], self.low[which], self.high[which], self.run[which])

    @property
    def rows(self) -> Array:
        return self.high - self.low

    def stretch(self, start: int, stop: int) -> "Spans":
        """Return rows `start` to `stop` of all the spans laid end to end."""
        offset = np.cumsum(self.rows) - self.high
        cut = Spans(self.piece, np.maximum(self.low, start - offset), np.minimum(self.high, stop - offset), self.run)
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


def _weighted(all_spans: Spans, pieces: Pieces, sizes: Array, rng: np.random.Generator | None) -> Spans:
    """Repeat or cut each source to its share. A cut starts at random, so that every row gets its turn."""
    corpus, parts = pieces.corpus, [all_spans[:0]]
    for source, wanted in enumerate(source_rows(corpus, np.bincount(pieces.block, sizes))):
        source_spans = all_spans[corpus.block_source[pieces.block[all_spans.piece]] == source]
        source_spans = _shuffle_runs(source_spans, rng) if rng else source_spans
        total = int(source_spans.rows.sum())
        start = int(rng.integers(total)) if rng and total and wanted % total else 0
        for lap in range(-(-(start + wanted) // max(total, 1))):
            part = source_spans.stretch(start - lap * total, start + wanted - lap * total)
            parts.append(Spans(part.piece, part.low, part.high, part.run + lap * len(sizes)))
    return Spans(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(all_spans)))


def _lanes(spans: Spans, pieces: Pieces) -> Array:
    """Deal the runs into lanes. A source with a weight has lanes of its own, and so have its compressed files.

    The other lanes each take an equal stretch of the files, so that every part of the data is always being read.
    """
    corpus, starts_run = pieces.corpus, np.diff(spans.run, prepend=-1) != 0
    blocks, run_of_span = pieces.block[spans.piece[starts_run]], np.cumsum(starts_run) - 1
    rows, is_packed = np.bincount(run_of_span, spans.rows, len(blocks)), corpus.block_sequential[blocks]
    weights = np.array([source.weight or 0.0 for source in corpus.sources])
    group = np.where(weights > 0, np.arange(len(weights)) + 1, 0)[corpus.block_source[blocks]]

    free_rows, as_stored, before = rows * ~is_packed, np.argsort(blocks, kind="stable"), np.empty(len(blocks))
    before[as_stored] = np.cumsum(free_rows[as_stored]) - free_rows[as_stored]
    free = (pieces.places * before / max(free_rows.sum(), 1)).astype(int)
    share = (np.bincount(group, rows) / max(rows.sum(), 1))[group]
    packed_lanes = np.maximum(share * min(pieces.places, MAX_OPEN_STREAMS), LEAST_PACKED_LANES).astype(int)
    lane = np.where(is_packed, pieces.places + np.cumsum(is_packed) % packed_lanes, free)
    return (group * (pieces.places + MAX_OPEN_STREAMS) + lane)[run_of_span]


def _interleave(spans: Spans, pieces: Pieces, rng: np.random.Generator) -> Spans:
    """Spread each lane evenly over the epoch. Runs have paces of their own, so that the lanes move on at odd times."""
    lane, lengths = _lanes(spans, pieces), spans.rows
    if pieces.places > 1:
        lengths = lengths * rng.uniform(0.5, 1.5, len(lane))[np.cumsum(np.diff(spans.run, prepend=-1) != 0) - 1]
    time, by_lane = np.empty(len(lane)), np.argsort(lane, kind="stable")
    for in_lane in np.split(by_lane, np.flatnonzero(np.diff(lane[by_lane])) + 1):
        own = lengths[in_lane]
        time[in_lane] = (np.cumsum(own) - own * rng.random(len(own))) / own.sum()
    return spans[np.argsort(time, kind="stable")]


def plan_epoch(
    pieces: Pieces, sizes: Array, seed: int | None, epoch: int, replica: int, replicas: int, unit: int
) -> Spans:
    """Return one replica's spans, which start at a multiple of `unit` rows. A seed of None keeps the files' order."""
    corpus, rng = pieces.corpus, None if seed is None else np.random.default_rng([seed, epoch])
    firsts = np.searchsorted(corpus.block_file, corpus.block_file)
    run = np.where(corpus.block_sequential, firsts, np.arange(len(firsts)))[pieces.block]
    spans = Spans(np.arange(len(sizes)), np.zeros_like(sizes), sizes, run)[sizes > 0]
    if any(source.weight for source in corpus.sources):
        spans = _weighted(spans, pieces, sizes, rng)
    if rng:
        spans = _shuffle_runs(spans, rng)
    units = -(-int(spans.rows.sum()) // unit)
    spans = spans.stretch(*(unit * -(-units * r // replicas) for r in (replica, replica + 1)))
    return _interleave(spans, pieces, rng) if rng else spans
