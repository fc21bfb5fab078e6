"""Stockfish's plain text: lines `fen`, `move`, `score`, `ply` and `result`, closed by a line `e`."""

import re

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_RECORD
from chesseval.config.data import Reading
from chesseval.formats.base import DataFile, Decoded, Format, Scan
from chesseval.formats.stockfish import LABELS, follow_games
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.lines import read_lines
from chesseval.storage.streams import Block
from chesseval.storage.text import text_blocks

_REQUIRED = {"fen": "fen", "cp": "score", "result": "result"}


def decode(file: DataFile, _block: Block, data: bytes) -> Decoded:
    words = read_lines(data).str.strip_chars().str.splitn(" ", 2).struct.rename_fields(["key", "value"]).struct.unnest()
    key, value = pl.col("key"), pl.col("value")
    cells = (
        words.with_row_index("place")
        .filter(key != "")
        .group_by((key == "e").shift(fill_value=False).cum_sum().alias("record"), maintain_order=True)
        .agg(
            pl.col("place").first(),
            *(value.filter(key == word).first().alias(role) for role, word in _REQUIRED.items()),
            *(value.filter(key == word).first().alias(word) for word in ("move", "ply")),
            complete=pl.all_horizontal((key == word).sum() == 1 for word in (*_REQUIRED.values(), "e")),
        )
    )
    decoded = decode_cells(cells, file)
    decoded.faults[~cells["complete"].to_numpy()] = BAD_RECORD
    decoded.places = cells["place"].to_numpy()
    ply = cells["ply"].cast(pl.UInt16, strict=False).cast(pl.Int32).fill_null(-1).to_numpy()
    decoded.positions.fullmove[:] = np.where(ply >= 0, ply // 2 + 1, decoded.positions.fullmove)
    return follow_games(decoded)


def _after_last_record(data: bytes) -> int:
    end = max(data.rfind(b"\ne\n"), data.rfind(b"\ne\r\n"))
    return 0 if end < 0 else data.index(b"\n", end + 1) + 1


def scan(path: str, _reading: Reading) -> Scan:
    return Scan([block._replace(rows=block.rows // 6 + 1) for block, _ in text_blocks(path, _after_last_record)])


def recognise(head: bytes) -> bool:
    return all(re.search(pattern, head[:1024], re.MULTILINE) for pattern in (rb"^fen \S+/", rb"^(score|move) "))


FORMAT = Format("plain", "line", LABELS, recognise, scan, decode, uses_polars=True, is_text=True, unit_sample=1 << 21)
