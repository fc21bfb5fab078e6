"""Making a shuffled window out of spans of blocks."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from chesseval.board.positions import Positions
from chesseval.board.reflect import mirror_board
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import item, prefetch

_AHEAD = 12


class Span(NamedTuple):
    block: int
    rows: Any  # all of the block's: `Positions`, or what a shuffler has `kept` of them
    start: int
    stop: int


class Shuffler(Protocol):
    """Its rows have a length and can be sliced."""

    def kept(self) -> Mapping[int, Any]:
        """The blocks that need not be read again."""

    def window(self, spans: Sequence[Span], order: Array, mirrored: Array | None) -> Any:
        """Of the spans' rows end to end, those that `mirrored` marks are mirrored, and then all are put in `order`."""

    def join(self, parts: Sequence[Any]) -> Any: ...


@kernel
def _invert(order: Array, places: Array) -> None:
    for i in range(len(order)):
        places[order[i]] = i


@kernel
def _put(places: Array, mirrored: Array, columns: tuple[Array, ...], into: tuple[Array, ...]) -> None:
    """All in one loop, so that the cache misses overlap. `mirrored`, and the window's sources, may be empty."""
    boards, cp, result, source = columns
    to_boards, to_cp, to_result, to_source = into
    for row in range(len(places)):
        to, coming = places[row], item(places, min(row + _AHEAD, len(places) - 1))
        prefetch(to_boards, 4 * coming)
        prefetch(to_cp, coming)
        prefetch(to_result, coming)
        if len(to_source):
            prefetch(to_source, coming)
            to_source[to] = source[row]
        for word in range(4):
            to_boards[to, word] = boards[row, word]
        to_cp[to], to_result[to] = cp[row], result[row]
        if len(mirrored) and mirrored[row]:
            mirror_board(boards[row], to_boards[to])


class HostShuffler:
    """Several threads may use it."""

    join = staticmethod(Positions.concat)

    def __init__(self, rows: int = 0, room: int = 0) -> None:
        """Blocks are kept if all of about `rows` rows are within `room` rows."""
        self._kept: dict[int, Positions] = {}
        self._room, self._lock = room if rows <= room else 0, threading.Lock()

    def kept(self) -> Mapping[int, Any]:
        with self._lock:
            return dict(self._kept)

    def _keep(self, block: int, rows: Positions) -> None:
        with self._lock:
            if block not in self._kept and self._room > 0:
                self._kept[block], self._room = rows, self._room - len(rows)

    def window(self, spans: Sequence[Span], order: Array, mirrored: Array | None) -> Positions:
        """Training has no use for the rows' games, so they are left at 0."""
        places, done = np.empty(len(order), np.uint32), 0
        _invert(order, places)
        window = Positions.of(aligned((len(order), 4), np.int64))  # so that no board lies across two cache lines
        mirrored = np.zeros(0, bool) if mirrored is None else mirrored
        for block, rows, start, stop in spans:
            self._keep(block, rows)
            taken, share = rows[start:stop], slice(done, done := done + stop - start)
            into = window.boards, window.cp, window.result, window.source[: len(order) * bool(taken.source.any())]
            _put(places[share], mirrored[share], (taken.boards, taken.cp, taken.result, taken.source), into)
        return window
