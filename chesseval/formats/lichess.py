"""Lichess's evaluation database: a JSON object on each line. The label is the first line of the deepest search."""

import re

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_JSON
from chesseval.config.data import Reading
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.json_records import parse_objects
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.lines import drop_non_rows, read_lines
from chesseval.storage.streams import Block
from chesseval.storage.text import line_blocks, lines_from

_LINE = pl.Struct({"cp": pl.Float64, "mate": pl.Float64, "line": pl.String})
_RECORD = pl.Struct({"fen": pl.String, "evals": pl.List(pl.Struct({"pvs": pl.List(_LINE), "depth": pl.Int64}))})


def decode(file: DataFile, _block: Block, data: bytes) -> Decoded:
    records = parse_objects(read_lines(data), _RECORD).struct.unnest()
    evals = pl.col("evals")
    deepest = evals.list.get(evals.list.eval(pl.element().struct["depth"]).list.arg_max(), null_on_oob=True)
    cells = records.select("fen", best=deepest.struct["pvs"].list.first()).unnest("best").rename({"line": "move"})
    decoded = decode_cells(cells, file)
    scoreless = (cells["cp"].is_null() & cells["mate"].is_null()).to_numpy()
    decoded.faults = np.where(scoreless, BAD_JSON, decoded.faults)
    return drop_non_rows(decoded, data)


def recognise(head: bytes) -> bool:
    return bool(re.match(rb'\s*\{\s*"', head) and re.search(rb'"(?:evals"\s*:\s*\[|pvs")', head[:4096]))


def scan(path: str, _reading: Reading) -> Scan:
    return Scan(line_blocks(path, lambda _block, _data: None), joinable=True)


FORMAT = Format(
    "lichess", "line", Labels(), recognise, scan, decode, uses_polars=True, is_text=True, read_loose=lines_from
)
