"""The row stream: an epoch's spans are read a window at a time, shuffled within it, and cut into batches."""

import itertools
import math
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from chesseval.data.filters import describe_drops
from chesseval.data.pieces import Pieces
from chesseval.data.plan import plan_epoch
from chesseval.data.shuffling import permutation
from chesseval.data.windows import HostShuffler, Shuffler, Span
from chesseval.errors import DataError
from chesseval.runtime.jit import Array
from chesseval.runtime.threads import prefetched

MAX_EMPTY_EPOCHS = 20
READERS_PER_WINDOW, MAX_WINDOWS_AT_ONCE = 4, 4  # shuffling a row takes less than a quarter as long as reading it


class StreamPosition(NamedTuple):
    """Where a stream stands. With the stream's settings, this is all that resuming needs."""

    epoch: int = 0
    window: int = 0
    row: int = 0


_Unshuffled = tuple[StreamPosition, list[Span]]  # a window's start, and its spans
_Window = tuple[StreamPosition, Any]  # a window's start, and the rows that the shuffler made of it


@dataclass(frozen=True)
class Stream:
    """Gives batches as `Positions`, or in whatever other form the `shuffler` makes."""

    pieces: Pieces
    sizes: Array  # of the pieces
    batch_size: int
    window_rows: int
    seed: int | None  # None: in the order of the files
    replica: int = 0
    replicas: int = 1
    mirror: float = 0.0  # the share of rows to swap left and right in, once the first epoch is over
    shuffler: Shuffler = field(default_factory=HostShuffler)

    def _read(self, start: StreamPosition, unit: int, closed: threading.Event) -> Iterator[_Unshuffled]:
        """Yield the spans of each window from `start` to the end of its epoch."""
        plan = plan_epoch(self.pieces, self.sizes, self.seed, start.epoch, self.replica, self.replicas, unit)
        kept, block_of = self.shuffler.kept(), self.pieces.block
        untouched = set(self.pieces.corpus.change_guard.untouched(block_of[list(kept)].tolist()))
        kept = {piece: rows for piece, rows in kept.items() if block_of[piece] in untouched}
        total = int(plan.rows.sum())
        count = -(-total // self.window_rows)  # windows of equal size, so that the last is as well mixed as the others
        window_of = (np.cumsum(plan.rows) - plan.rows) * count // max(total, 1)
        unread = plan[(window_of >= start.window) & ~np.isin(plan.piece, list(kept))]
        with closing(self.pieces.read(unread.piece, unread.run, start.epoch)) as read:
            for number in np.unique(window_of[window_of >= start.window]).tolist():
                in_window, spans = plan[slice(*np.searchsorted(window_of, [number, number + 1]))], []
                columns = in_window.piece, self.sizes[in_window.piece], in_window.low, in_window.high
                for piece, size, low, high in np.stack(columns, axis=1).tolist():
                    if closed.is_set():
                        return
                    rows = kept[piece] if piece in kept else next(read)
                    spans.append(Span(piece, rows, len(rows) * low // size, len(rows) * high // size))
                yield StreamPosition(start.epoch, number), spans

    def _shuffled(self, start: StreamPosition, spans: list[Span]) -> _Window:
        """Shuffle one window. This empties `spans`, so that the blocks' memory is free at once."""
        count = sum(span.stop - span.start for span in spans)
        seed = [start.epoch, self.replica, start.window]
        order = np.arange(count, dtype=np.int32) if self.seed is None else permutation(count, [self.seed, *seed])
        mirrored = None
        if self.mirror and start.epoch:
            mirrored = np.random.default_rng([self.seed or 0, *seed, 1]).random(count, np.float32) < self.mirror
        rows = self.shuffler.window(spans, order, mirrored)
        spans.clear()
        return start, rows

    def _cut(self, windows: Iterable[_Window], start: StreamPosition) -> Generator[tuple[Any, StreamPosition]]:
        parts, missing, position = [], self.batch_size, start
        for (epoch, window, _), rows in windows:
            row = start.row if (epoch, window) == (start.epoch, start.window) else 0
            while row < len(rows):
                taken = min(missing, len(rows) - row)
                parts.append(rows[row : row + taken])
                row, missing = row + taken, missing - taken
                position = StreamPosition(epoch, window, row)
                if not missing:
                    yield self.shuffler.join(parts), position
                    parts, missing = [], self.batch_size
            del rows  # so that their memory is free while the next window is made
        if parts:
            yield self.shuffler.join(parts), position

    def epoch(self, start: StreamPosition, unit: int) -> Generator[tuple[Any, StreamPosition]]:
        """Yield the rest of an epoch's batches, each with the position after it.

        Replicas get multiples of `unit` rows, except the one with the last rows.
        """
        return self._cut(itertools.starmap(self._shuffled, self._read(start, unit, threading.Event())), start)

    def _read_on(self, start: StreamPosition, rows: float, closed: threading.Event) -> Generator[_Unshuffled]:
        empty_epochs, missing, skipped = 0, rows, start.row
        while not closed.is_set():
            if empty_epochs > (MAX_EMPTY_EPOCHS if self.replicas > 1 else 1):
                dropped = describe_drops(self.pieces.corpus.dropped)
                raise DataError(f"no rows are left to train on; dropped: {dropped}")
            empty_epochs += 1
            for position, spans in self._read(start, 1, closed):
                if found := sum(span.stop - span.start for span in spans):
                    empty_epochs, missing = 0, missing - max(found - skipped, 0)
                skipped = 0
                yield position, spans
                if missing <= 0:
                    return
            start = StreamPosition(start.epoch + 1)

    def endless(self, start: StreamPosition, wanted: float = math.inf) -> Generator[tuple[Any, StreamPosition]]:
        """Yield full batches from `start` on, across epochs, each with the position after it.

        No window is read beyond that of the last `wanted` batch, since a teacher's work on it would be lost.
        """
        closed = threading.Event()
        at_once = min(-(-self.pieces.corpus.threads // READERS_PER_WINDOW), MAX_WINDOWS_AT_ONCE)
        with (
            closing(self._read_on(start, wanted * self.batch_size, closed)) as read,
            closing(prefetched(lambda window: self._shuffled(*window), read, at_once)) as windows,
        ):
            try:
                yield from self._cut(windows, start)
            finally:
                closed.set()
