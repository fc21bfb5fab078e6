"""The row stream: an epoch's pieces are read a window at a time, shuffled within it, and cut into batches."""

import itertools
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chesseval.board.positions import Positions
from chesseval.board.reflect import mirror_files
from chesseval.data.corpus import Corpus
from chesseval.data.filters import describe_drops
from chesseval.data.plan import plan_epoch
from chesseval.data.shuffling import permutation
from chesseval.errors import DataError
from chesseval.runtime.jit import Array
from chesseval.runtime.threads import prefetched

MAX_EMPTY_EPOCHS = 20


class Place(NamedTuple):
    """Where a stream stands. With the stream's settings, this is all that resuming needs."""

    epoch: int = 0
    window: int = 0
    row: int = 0


class _Window(NamedTuple):
    start: Place
    rows: Positions
    order: Array


@dataclass(frozen=True)
class Stream:
    corpus: Corpus
    sizes: Array  # from `Corpus.sizes`
    batch_size: int
    window_rows: int
    seed: int | None  # None: in the order of the files
    replica: int = 0
    replicas: int = 1
    mirror: float = 0.0  # the share of rows to swap left and right in, once the first epoch is over

    def _windows(self, epoch: int, first: int, unit: int, closed: threading.Event) -> Iterator[_Window]:
        pieces = plan_epoch(self.corpus, self.sizes, self.seed, epoch, self.replica, self.replicas, unit)
        total = int(pieces.rows.sum())
        count = -(-total // self.window_rows)  # of equal size, so that the last is as well mixed as the others
        window_of = (np.cumsum(pieces.rows) - pieces.rows) * count // max(total, 1)
        with closing(self.corpus.read(pieces.block[window_of >= first], epoch)) as blocks:
            for number in np.unique(window_of[window_of >= first]).tolist():
                in_window, parts = pieces[window_of == number], []
                for size, low, high, rows in zip(
                    self.sizes[in_window.block], in_window.low, in_window.high, blocks, strict=False
                ):
                    if closed.is_set():
                        return
                    parts.append(rows[len(rows) * low // size : len(rows) * high // size])
                rows = Positions.concat(parts)
                del parts
                if self.seed is None:
                    order = np.arange(len(rows))
                else:
                    order = permutation(len(rows), [self.seed, epoch, self.replica, number])
                if self.mirror and epoch:
                    rng = np.random.default_rng([self.seed or 0, epoch, self.replica, number, 1])
                    mirror_files(rows, rng.random(len(rows), np.float32) < self.mirror)
                yield _Window(Place(epoch, number), rows, order)

    def _cut(self, windows: Iterable[_Window], start: Place) -> Generator[tuple[Positions, Place]]:
        parts, missing, place = [], self.batch_size, start
        for window in windows:
            row = start.row if window.start[:2] == start[:2] else 0
            while row < len(window.order):
                parts.append(window.rows[window.order[row : row + missing]])
                row, missing = row + len(parts[-1]), missing - len(parts[-1])
                place = window.start._replace(row=row)
                if not missing:
                    yield Positions.concat(parts), place
                    parts, missing = [], self.batch_size
            del window
        if parts:
            yield Positions.concat(parts), place

    def epoch(self, start: Place, unit: int) -> Generator[tuple[Positions, Place]]:
        """The rest of an epoch's batches, each with the place after it.

        Replicas get multiples of `unit` rows, except the one with the last rows.
        """
        return self._cut(self._windows(start.epoch, start.window, unit, threading.Event()), start)

    def endless(self, start: Place) -> Generator[tuple[Positions, Place]]:
        """Full batches from `start` on, across epochs, each with the place after it."""
        closed = threading.Event()

        def windows() -> Iterator[_Window]:
            empty_epochs = 0
            for epoch in itertools.count(start.epoch):
                empty_epochs += 1
                for window in self._windows(epoch, start.window if epoch == start.epoch else 0, 1, closed):
                    empty_epochs *= not len(window.order)
                    yield window
                if closed.is_set():
                    return
                if empty_epochs > (MAX_EMPTY_EPOCHS if self.replicas > 1 else 1):
                    raise DataError(f"no rows are left to train on; dropped: {describe_drops(self.corpus.dropped)}")

        with closing(prefetched(windows()) if self.corpus.threads else (window for window in windows())) as coming:
            try:
                yield from self._cut(coming, start)
            finally:
                closed.set()
