"""Data as a person reads it: games whole, and other rows with their ids."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from chesseval.board.positions import Positions
from chesseval.data.corpus import Corpus
from chesseval.formats.pgn import whole_games
from chesseval.formats.reader import row_ids
from chesseval.formats.registry import FORMATS

JOINED_ROWS = 1 << 15


class Excerpt(NamedTuple):
    """Either one game of a PGN file, or some rows of any other."""

    positions: Positions
    ids: list[str | None]  # for each row
    pgn: bytes | None = None  # the game's text
    fens: list[str] | None = None  # as they were typed, if they come from no file


def _by_block(corpus: Corpus) -> Iterator[Excerpt]:
    """The corpus reads each block first, and so reports any fault in it."""
    wants_text = [FORMATS[file.format].ids or file.format == "pgn" for file in corpus.files]
    numbers = [number for number in range(len(corpus.blocks)) if wants_text[corpus.block_file[number]]]
    with closing(corpus.fetch(numbers)) as fetched, closing(corpus.read()) as blocks:
        for number, rows in enumerate(blocks):
            if not wants_text[corpus.block_file[number]]:
                yield Excerpt(rows, [None] * len(rows))
                continue
            file, block, data = next(fetched)[1]
            if file.format == "pgn":
                for text, positions in whole_games(file, data):
                    yield Excerpt(positions, [None] * len(positions), text)
            else:
                yield Excerpt(rows, row_ids(file, block, data) or [None] * len(rows))


def excerpts_of(corpus: Corpus) -> Iterator[Excerpt]:
    """Yield all of an unfiltered corpus in order. Small blocks of rows are joined, since each costs time to score."""
    for are_games, excerpts in itertools.groupby(_by_block(corpus), lambda excerpt: excerpt.pgn is not None):
        if are_games:
            yield from excerpts
            continue
        blocks: list[Positions] = []
        ids: list[str | None] = []
        for excerpt in excerpts:
            blocks.append(excerpt.positions)
            ids += excerpt.ids
            if len(ids) >= JOINED_ROWS:
                yield Excerpt(Positions.concat(blocks), ids)
                blocks, ids = [], []
        if ids:
            yield Excerpt(Positions.concat(blocks), ids)
