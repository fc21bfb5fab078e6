"""The interface between a format and the reader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from chesseval.board.positions import Positions
from chesseval.config.data import Reading
from chesseval.runtime.jit import Array
from chesseval.storage.streams import Block


@dataclass(frozen=True)
class Labels:
    """What stored labels mean. A field that is None is inferred from the content."""

    score_pov: str = "white"
    result_pov: str = "white"
    pawn_units: float | None = 100
    result_coding: str | None = "unit"
    mates_are_flags: bool = False  # a table's mate column flags mate scores, instead of counting the moves to mate


INFERRED_LABELS = Labels(pawn_units=None, result_coding=None)


@dataclass
class Scan:
    """What one pass over a file found. It is plain data, so that a run can store it."""

    blocks: list[Block]
    layout: dict[str, Any] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    joinable: bool = False  # a block has at most its `rows`, and they do not depend on their neighbours
    stated: dict[str, Any] = field(default_factory=dict)  # the fields of `Labels` that the file settles for itself
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DataFile:
    """A file that is ready to be read, block by block."""

    path: str
    format: str
    sequential: bool  # compressed or transcoded, so cheap to read only from front to back
    scan: Scan
    labels: Labels
    skip_bad_rows: bool
    head_checksum: int  # tells a file from another of the same name and size
    assumes_unit: bool = False  # the unit is the format's default: neither the file nor the user has stated it


@dataclass
class Decoded:
    """A block's rows, with their labels as stored."""

    positions: Positions
    faults: Array  # uint8 [n], from `board.faults`
    places: Array | None = None  # each row's line or record, counted from the block's first; None if consecutive
    starts: Array | None = None  # bool [n]: the row opens a game
    white_result: Array | None = None  # results that were spelt out (1-0) and need no convention; else NaN
    white_cp: Array | None = None  # scores that state their point of view and unit; else NaN
    doubts: dict[str, tuple[int, str]] = field(default_factory=dict)  # by topic: the place, and a warning
    mated: Array = field(init=False)  # bool [n]: the score says that the side to move is mated

    def __post_init__(self) -> None:
        self.mated = np.zeros(len(self.faults), bool)

    def fault(self, rows: Array, cause: int) -> None:
        """Mark the rows of this mask as bad. A row keeps its first fault."""
        self.faults[rows & (self.faults == 0)] = cause

    def only(self, keep: Array) -> "Decoded":
        places = np.arange(len(keep)) if self.places is None else self.places
        columns = self.starts, self.white_result, self.white_cp
        starts, results, scores = (None if column is None else column[keep] for column in columns)
        kept = Decoded(self.positions[keep], self.faults[keep], places[keep], starts, results, scores, self.doubts)
        kept.mated = self.mated[keep]
        return kept


PADDING = 24  # zero bytes after a block: more than one record can read past its end


class Piece(NamedTuple):
    """The games that start in one of the equal shares of a block's bytes."""

    data: bytes  # all of the block, and `PADDING`
    number: int
    shares: int
    starts: dict[int, int]  # the byte at which each piece starts, as far as decoding has found that


@dataclass(frozen=True)
class Format:
    name: str
    counts_in: str  # what error messages count: "line" for text
    labels: Labels
    recognise: Callable[[bytes], bool]  # from the first bytes of the content
    scan: Callable[[str, Reading], Scan]
    decode: Callable[[DataFile, Block, bytes], Decoded]
    # Decodes files of one layout as one block. Set it if blocks are not byte ranges; `decode` then gets no bytes.
    decode_files: Callable[[Sequence[DataFile]], Decoded] | None = None
    uses_polars: bool = False
    is_text: bool = False
    # If the score unit is only a convention, it is checked on this many bytes of the first block.
    unit_sample: int = 0
    # Reads a loose block from the path's open stream, if the scan lays out such blocks.
    read_loose: Callable[[str, Any, Block], tuple[Block, bytes]] | None = None
    # Decodes a piece of each of some blocks, if they are too large to wait in memory. Returns each piece's rows too.
    decode_pieces: Callable[[Sequence[Piece]], tuple[Decoded, list[int]]] | None = None
    # Returns the `id` of each line or record of a block, or an empty list if the file has none.
    ids: Callable[[DataFile, Block, bytes], list[str | None]] | None = None

    @property
    def reads_itself(self) -> bool:
        return self.decode_files is not None
