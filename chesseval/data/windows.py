"""Making a shuffled window out of pieces of blocks."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from chesseval.board.positions import Positions
from chesseval.board.reflect import mirror_files
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import prefetch

_AHEAD = 24


class Piece(NamedTuple):
    block: int
    rows: Any  # all of the block's: `Positions`, or what a shuffler has `kept` of them
    start: int
    stop: int


class Shuffler(Protocol):
    """Its rows have a length and can be sliced."""

    def kept(self) -> Mapping[int, Any]:
        """The blocks that need not be read again."""

    def window(self, pieces: Sequence[Piece], order: Array, mirrored: Array | None) -> Any:
        """Of the pieces' rows end to end, those that `mirrored` marks are mirrored, and then all are put in `order`."""

    def join(self, parts: Sequence[Any]) -> Any: ...


@kernel
def _invert(order: Array, places: Array) -> None:
    for i in range(len(order)):
        places[order[i]] = i


@kernel
def _put(places: Array, columns: tuple[Array, ...], into: tuple[Array, ...]) -> None:
    """All columns in one loop, so that the cache misses overlap."""
    boards, cp, result, game, source = columns
    to_boards, to_cp, to_result, to_game, to_source = into
    for row in range(len(places)):
        to, coming = places[row], places[min(row + _AHEAD, len(places) - 1)]
        prefetch(to_boards, 4 * coming)
        prefetch(to_cp, coming)
        prefetch(to_result, coming)
        prefetch(to_game, coming)
        prefetch(to_source, coming)
        for word in range(4):
            to_boards[to, word] = boards[row, word]
        to_cp[to], to_result[to], to_game[to], to_source[to] = cp[row], result[row], game[row], source[row]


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

    def window(self, pieces: Sequence[Piece], order: Array, mirrored: Array | None) -> Positions:
        places, done = np.empty(len(order), np.uint32), 0
        _invert(order, places)
        window = Positions(*(np.empty((len(order), *x.shape[1:]), x.dtype) for x in Positions.blank(0).columns()))
        for block, rows, start, stop in pieces:
            self._keep(block, rows)
            _put(places[done : done + stop - start], rows[start:stop].columns(), window.columns())
            done += stop - start
        if mirrored is not None:
            mirror_files(window, mirrored[order])
        return window
