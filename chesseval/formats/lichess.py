"""Lichess's evaluation database: a JSON object on each line. The label is the first line of the deepest search."""

import re

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_JSON
from chesseval.config.data import Reading
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.lines import drop_non_rows, read_lines
from chesseval.storage.streams import Block, text_blocks

_LINE = pl.Struct({"cp": pl.Float64, "mate": pl.Float64, "line": pl.String})
_RECORD = pl.Struct({"fen": pl.String, "evals": pl.List(pl.Struct({"pvs": pl.List(_LINE), "depth": pl.Int64}))})


def _parse(lines: pl.Series) -> pl.Series:
    """Null for a line that is no such record. polars does not say which line it refuses, so halve until it shows."""
    try:
        records = lines.str.json_decode(_RECORD)
        if len(records) == len(lines):
            return records
    except pl.exceptions.PolarsError:
        pass
    if len(lines) == 1:
        return pl.Series(lines.name, [None], _RECORD)
    return pl.concat([_parse(lines[: len(lines) // 2]), _parse(lines[len(lines) // 2 :])])


def decode(file: DataFile, _block: Block, data: bytes) -> Decoded:
    lines = read_lines(data).str.strip_chars()
    records = _parse(lines.set(~lines.str.starts_with("{"), None)).struct.unnest()
    evals = pl.col("evals")
    deepest = evals.list.get(evals.list.eval(pl.element().struct["depth"]).list.arg_max(), null_on_oob=True)
    cells = records.select("fen", best=deepest.struct["pvs"].list.first()).unnest("best").rename({"line": "move"})
    decoded = decode_cells(cells, file)
    scoreless = (cells["cp"].is_null() & cells["mate"].is_null()).to_numpy()
    decoded.faults = np.where(scoreless, BAD_JSON, decoded.faults)
    return drop_non_rows(decoded, data)


def recognise(head: bytes) -> bool:
    return bool(re.match(rb'\s*\{\s*"', head))


def scan(path: str, _reading: Reading) -> Scan:
    return Scan([block for block, _ in text_blocks(path)], joinable=True)


FORMAT = Format("lichess", "line", Labels(), recognise, scan, decode, uses_polars=True)
