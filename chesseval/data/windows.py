"""Making a shuffled window out of spans of pieces."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from chesseval.board.positions import Positions
from chesseval.board.reflect import mirror_board
from chesseval.runtime.arrays import Recycler
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import item, prefetch

_AHEAD = 12


class Span(NamedTuple):
    piece: int
    rows: Any  # all of the piece's rows: `Positions`, or the form in which a shuffler has `kept` them
    start: int
    stop: int


class Shuffler(Protocol):
    """Makes shuffled windows. A window may be of any type that has a length and can be sliced."""

    def kept(self) -> Mapping[int, Any]:
        """Return the pieces that are kept in memory, and so need not be read again."""

    def window(self, spans: Sequence[Span], order: Array, mirrored: Array | None) -> Any:
        """Lay the spans' rows end to end, mirror those that `mirrored` marks, and put them all in `order`."""

    def join(self, parts: Sequence[Any]) -> Any: ...


@kernel
def _invert(order: Array, places: Array) -> None:
    for i in range(len(order)):
        places[order[i]] = i


@kernel
def _put(places: Array, mirrored: Array, columns: tuple[Array, ...], into: tuple[Array, ...]) -> None:
    """Copy rows to `places`, in one loop so that cache misses overlap. `mirrored` and `to_source` may be empty."""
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
    """Shuffles windows in main memory. It is thread-safe."""

    join = staticmethod(Positions.concat)

    def __init__(self, rows: int = 0, room: int = 0) -> None:
        """Pieces are kept if the estimated `rows` all fit in a `room` of so many rows."""
        self._kept: dict[int, Positions] = {}
        self._room = room if rows <= room else 0
        self._lock = threading.Lock()
        self._memory = Recycler(room=1)  # One window is made while one is in use.

    def kept(self) -> Mapping[int, Any]:
        with self._lock:
            return dict(self._kept)

    def _keep(self, piece: int, rows: Positions) -> None:
        with self._lock:
            if piece not in self._kept and self._room > 0:
                self._kept[piece] = rows
                self._room -= len(rows)

    def window(self, spans: Sequence[Span], order: Array, mirrored: Array | None) -> Positions:
        """Training has no use for the rows' games, so they are left at 0."""
        count = len(order)
        boards, labels, places = np.split(self._memory.take(44 * count), [32 * count, 40 * count])
        places, (cp, result) = places.view(np.uint32), labels.view(np.float32).reshape(2, count)
        _invert(order, places)
        window = Positions(
            boards.view(np.int64).reshape(count, 4), cp, result, np.zeros(count, "i8"), np.zeros(count, "i4")
        )
        mirrored = np.zeros(0, bool) if mirrored is None else mirrored
        done = 0
        for piece, rows, start, stop in spans:
            self._keep(piece, rows)
            taken, share = rows[start:stop], slice(done, done + stop - start)
            done = share.stop
            into = window.boards, window.cp, window.result, window.source if taken.source.any() else window.source[:0]
            _put(places[share], mirrored[share], (taken.boards, taken.cp, taken.result, taken.source), into)
        return window
