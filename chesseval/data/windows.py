"""Making a shuffled window out of pieces of blocks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from chesseval.board.positions import Positions
from chesseval.board.reflect import mirror_files
from chesseval.runtime.jit import Array, kernel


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
        to = places[row]
        for word in range(4):
            to_boards[to, word] = boards[row, word]
        to_cp[to], to_result[to], to_game[to], to_source[to] = cp[row], result[row], game[row], source[row]


class HostShuffler:
    join = staticmethod(Positions.concat)

    def kept(self) -> Mapping[int, Any]:
        return {}

    def window(self, pieces: Sequence[Piece], order: Array, mirrored: Array | None) -> Positions:
        places, done = np.empty(len(order), np.uint32), 0
        _invert(order, places)
        window = Positions(*(np.empty((len(order), *x.shape[1:]), x.dtype) for x in Positions.blank(0).columns()))
        for _, rows, start, stop in pieces:
            _put(places[done : done + stop - start], rows[start:stop].columns(), window.columns())
            done += stop - start
        if mirrored is not None:
            mirror_files(window, mirrored[order])
        return window
