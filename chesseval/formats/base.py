"""What a format provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chesseval.board.positions import Positions
from chesseval.config.data import Reading
from chesseval.runtime.jit import Array
from chesseval.storage.streams import Block


@dataclass(frozen=True)
class Labels:
    """What stored labels mean. None: to be inferred from the content."""

    score_pov: str = "white"
    result_pov: str = "white"
    pawn_units: float | None = 100
    result_coding: str | None = "unit"


@dataclass
class Scan:
    """What one pass over a file found. It is plain data, so that a run can store it."""

    blocks: list[Block]
    layout: dict[str, Any] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    joinable: bool = False  # a block has at most its `rows`, and they do not depend on their neighbours
    views: dict[str, str] = field(default_factory=dict)  # score_pov and result_pov, where the file says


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


@dataclass
class Decoded:
    """A block's rows, with their labels as stored."""

    positions: Positions
    faults: Array  # uint8 [n], from `board.faults`
    places: Array | None = None  # each row's line or record, counted from the block's first; None if consecutive
    starts: Array | None = None  # bool [n]: the row opens a game
    white_result: Array | None = None  # results that were spelt out (1-0), so need no convention; else NaN
    mated: Array | None = None  # bool [n]: the score says that the side to move is mated
    white_cp: Array | None = None  # scores that came with their view and unit; else NaN
    doubts: dict[str, tuple[int, str]] = field(default_factory=dict)  # by topic: the place, and a warning

    def only(self, keep: Array) -> "Decoded":
        places = np.arange(len(keep)) if self.places is None else self.places
        columns = self.starts, self.white_result, self.mated, self.white_cp
        starts, results, mated, scores = (None if column is None else column[keep] for column in columns)
        return Decoded(
            self.positions[keep], self.faults[keep], places[keep], starts, results, mated, scores, self.doubts
        )


@dataclass(frozen=True)
class Format:
    name: str
    unit: str  # what errors count in: "line" for text
    labels: Labels
    recognise: Callable[[bytes], bool]  # from the first bytes of the content
    scan: Callable[[str, Reading], Scan]
    decode: Callable[[DataFile, Block, bytes], Decoded]
    # For a format whose blocks are no byte ranges, so that `decode` gets no bytes: whole files, alike, as one block.
    decode_files: Callable[[Sequence[DataFile]], Decoded] | None = None
    uses_polars: bool = False
    is_text: bool = False

    @property
    def reads_itself(self) -> bool:
        return self.decode_files is not None
