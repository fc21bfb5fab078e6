"""Blocks cut into pieces, so that a shuffle window has rows from hundreds of places, and not from a few blocks.

A block's pieces come in turn, in different windows. Meanwhile the block waits in memory as rows, and they are dealt
out like cards, which spreads each game over the windows. If there is no room for that, and the format can be decoded
piece by piece, the block waits as stored bytes, and a piece is some whole games.
Data that fits into one window has one piece for each block.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from chesseval.board.positions import Positions
from chesseval.data.corpus import JOINED_ROWS, Corpus
from chesseval.data.selection import KnownMasks
from chesseval.formats.base import PADDING, Piece
from chesseval.formats.reader import decode_pieces
from chesseval.formats.registry import FORMATS
from chesseval.runtime.jit import Array
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.threads import ordered_map

PLACES = 256
LEAST_ROWS = 4096  # of a piece
WAITING_WINDOWS = 4  # The blocks that wait as rows may hold so many windows' worth.


class _Request(NamedTuple):
    piece: int
    block: int
    number: int  # of the piece in its block
    shares: int
    visit: int  # The requests that one reading of the block serves have the same.
    is_first: bool  # of its visit
    is_last: bool


class Pieces:
    def __init__(self, corpus: Corpus, window_rows: int | None) -> None:
        """Without `window_rows`, nothing is shuffled, and nothing is cut."""
        self.corpus, self.places = corpus, 1
        self._masks = KnownMasks()
        rows = np.array([block.rows for block in corpus.blocks], np.int64)
        has_decoder = np.array([bool(FORMATS[file.format].decode_pieces) for file in corpus.files])[corpus.block_file]
        self._shares = np.ones_like(rows)
        if window_rows and rows.sum() > window_rows >= 2 * LEAST_ROWS:
            self.places = min(PLACES, window_rows // LEAST_ROWS)
            room = WAITING_WINDOWS * window_rows
            has_decoder &= rows.sum() > room
            waiting = rows[~has_decoder].astype(float)
            if waiting.sum() > room:
                self.places = int(np.clip(room * rows.sum() / (waiting @ waiting), 2, self.places))
            self._shares = np.maximum(np.rint(rows * min(self.places, 2 * len(rows)) / window_rows), 1).astype(np.int64)
        self.block = np.repeat(np.arange(len(rows)), self._shares)  # of each piece
        self._number = np.arange(len(self.block)) - np.searchsorted(self.block, self.block)
        self._waits_as_bytes = (has_decoder & (self._shares > 1))[self.block]

    def estimated_sizes(self, block_sizes: Array) -> Array:
        """No piece of a block that has rows is taken for empty, or it would never be read."""
        return (-(-block_sizes // self._shares))[self.block]

    def exact_sizes(self) -> Array:
        if not self._waits_as_bytes.any():
            sizes, shares = self.corpus.sizes(exact=True)[self.block], self._shares[self.block]
            return (sizes - self._number + shares - 1) // shares
        read = self.read(np.arange(len(self.block)), self.block, 0)
        return np.array(list(map(len, progress_bar("piece", read, total=len(self.block), desc="counting rows"))))

    def _requests(self, pieces: Array, visits: Array) -> Iterator[_Request]:
        is_first, is_last = np.zeros((2, len(pieces)), bool)
        is_first[np.unique(visits, return_index=True)[1]] = True
        is_last[::-1][np.unique(visits[::-1], return_index=True)[1]] = True
        blocks = self.block[pieces]
        columns = np.stack([pieces, blocks, self._number[pieces], self._shares[blocks], visits, is_first, is_last], 1)
        return (_Request(*row.tolist()) for row in columns)

    def _first_blocks(self, pieces: Array, visits: Array) -> Array:
        return self.block[pieces[np.sort(np.unique(visits, return_index=True)[1])]]

    def _from_rows(self, pieces: Array, visits: Array, epoch: int) -> Generator[Positions]:
        waiting: dict[int, Positions] = {}
        with closing(self.corpus.read(self._first_blocks(pieces, visits), epoch, games=False)) as blocks:
            for request in self._requests(pieces, visits):
                rows = next(blocks) if request.is_first else waiting.pop(request.visit)
                if not request.is_last:
                    waiting[request.visit] = rows
                yield rows[request.number :: request.shares]

    def _groups(self, pieces: Array, visits: Array) -> Generator[list[tuple[_Request, Piece]]]:
        """Yield the pieces with their bytes, in groups that can be decoded together."""
        corpus, waiting = self.corpus, dict[int, Piece]()
        group: list[tuple[_Request, Piece]] = []
        rows, kind = 0, None
        with closing(corpus.fetch(self._first_blocks(pieces, visits))) as fetched:
            for request in self._requests(pieces, visits):
                if request.is_first:
                    data = next(fetched)[1][2]
                    corpus.change_guard.check_unchanged(request.block, data)
                    waiting[request.visit] = Piece(data + bytes(PADDING), 0, request.shares, {})
                whole = waiting.pop(request.visit) if request.is_last else waiting[request.visit]
                kind, kind_before = corpus.kind_of(request.block), kind
                if group and (kind != kind_before or rows >= JOINED_ROWS):
                    yield group
                    group, rows = [], 0
                group.append((request, whole._replace(number=request.number)))
                rows += corpus.blocks[request.block].rows // request.shares
        if group:
            yield group

    def _decoded(self, group: list[tuple[_Request, Piece]], epoch: int) -> list[Positions]:
        corpus, blocks = self.corpus, [request.block for request, _ in group]
        names = [len(corpus.blocks) + request.piece for request, _ in group]
        games = corpus.needs_games(names, self._masks)
        positions, lengths, bad = decode_pieces(corpus.file_of(blocks[0]), [piece for _, piece in group], games)
        if any(bad):  # Reading the whole block names the row, and stops unless bad rows are skipped.
            list(corpus.unfiltered().read(np.array(blocks)[np.array(bad) > 0]))
        selected, dropped = corpus.selected(positions, blocks, names, lengths, epoch, games, self._masks)
        corpus.drops.note_pieces(blocks, names, {"bad_rows": bad, **dropped})
        return selected

    def _from_bytes(self, pieces: Array, visits: Array, epoch: int) -> Generator[Positions]:
        with (
            closing(self._groups(pieces, visits)) as groups,
            closing(ordered_map(lambda group: self._decoded(group, epoch), groups, self.corpus.threads)) as decoded,
        ):
            for rows in decoded:
                yield from rows

    def read(self, pieces: Array, runs: Array, epoch: int) -> Generator[Positions]:
        """Yield the selected rows of these pieces, in order. A block is read once for each of the `runs` it is in."""
        visits, as_bytes = runs * len(self._shares) + self.block[pieces], self._waits_as_bytes[pieces]
        with (
            closing(self._from_bytes(pieces[as_bytes], visits[as_bytes], epoch)) as from_bytes,
            closing(self._from_rows(pieces[~as_bytes], visits[~as_bytes], epoch)) as from_rows,
        ):
            for is_from_bytes in as_bytes.tolist():
                yield next(from_bytes if is_from_bytes else from_rows)
