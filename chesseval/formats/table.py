"""Text with a position on each line: CSV and its relatives, bullet's text, and `FEN [result]` books."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_COLUMNS, BAD_QUOTES, OK
from chesseval.board.fen import parse_fen_spans
from chesseval.board.positions import Positions
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import INFERRED_LABELS, DataFile, Decoded, Format, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.evidence import ENOUGH_ROWS, EVIDENCE_ROLES, add_evidence, add_label_evidence
from chesseval.formats.tables.lines import drop_non_rows, read_lines
from chesseval.formats.tables.names import id_among, role_of_name
from chesseval.formats.tables.quick import split_quickly
from chesseval.formats.tables.sniff import SPACED_CELL, SPACED_CLOCKS, SPACED_FEN, sniff, split
from chesseval.runtime.jit import Array, kernel
from chesseval.storage.streams import Block
from chesseval.storage.text import (
    count_byte,
    count_lines,
    line_at,
    line_blocks,
    lines_from,
    looks_like_text,
    read_text_head,
)

_UNIT_SEPARATOR = 0x1F


@kernel
def _mark_fields(text: Array, separator: int, width: int, faults: Array) -> None:
    """Put `_UNIT_SEPARATOR` between the fields and spaces for the quotes, and check each line's width.

    polars would pad a short line with nulls, and let a stray quote swallow the lines after it.
    """
    line = used = 0
    fields, quoted = 1, False
    for at in range(len(text)):
        byte = text[at]
        if byte == ord("\n"):
            if quoted:
                faults[line] = BAD_QUOTES
            else:
                faults[line] = OK if used <= width <= fields else BAD_COLUMNS
            line += 1
            used, fields, quoted = 0, 1, False
        elif byte == separator and not quoted:
            text[at] = _UNIT_SEPARATOR if fields <= width else ord(" ")
            fields += 1
        elif byte == ord('"') or byte == _UNIT_SEPARATOR:
            text[at] = ord(" ")
            quoted ^= byte == ord('"')
        elif byte > ord(" "):
            used = fields


def _read_csv(data: bytes, separator: str, layout: dict[str, Any], roles: list[str], **options: Any) -> pl.DataFrame:
    schema = {str(index): pl.String for index in range(layout["width"])}
    cells = pl.scan_csv(data, has_header=False, separator=separator, quote_char=None, schema=schema, **options)
    return cells.select(pl.col(str(layout["roles"][role])).alias(role) for role in roles).collect()


def _split_delimited(data: bytes, layout: dict[str, Any], roles: list[str]) -> tuple[pl.DataFrame, Array]:
    separator = layout["separator"]
    faults = np.zeros(count_lines(data), np.uint8)
    marks = [count_byte(part, separator.encode()) for part in (data, data.partition(b"\n")[0])]
    if marks == [len(faults) * (layout["width"] - 1), layout["width"] - 1] and b'"' not in data:
        with suppress(pl.exceptions.PolarsError):
            # polars refuses a long line only when it reads the last column; then none can be short either.
            last = {**layout, "roles": {**layout["roles"], "last": layout["width"] - 1}}
            return _read_csv(data, separator, last, [*roles, "last"]).drop("last"), faults
    text = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8).copy()
    _mark_fields(text, ord(separator), layout["width"], faults)
    any_width = {"truncate_ragged_lines": True, "missing_columns": "insert", "extra_columns": "ignore"}
    return _read_csv(text.tobytes(), chr(_UNIT_SEPARATOR), layout, roles, encoding="utf8-lossy", **any_width), faults


def _split_spaced(data: bytes, layout: dict[str, Any], roles: list[str]) -> tuple[pl.DataFrame, Array]:
    cells = [SPACED_CELL] * layout["width"]
    cells[layout["roles"]["fen"]] = SPACED_FEN + (SPACED_CLOCKS if layout["clocks"] else "")
    for role, index in layout["roles"].items():
        cells[index] = f"(?<{role}>{cells[index]})"
    found = read_lines(data).str.extract_groups(r"^\s*" + r"\s+".join(cells) + r"[\s;]*$").struct.unnest()
    return found.select(roles), np.where(found["fen"].is_null().to_numpy(), BAD_COLUMNS, OK).astype(np.uint8)


def _split(data: bytes, layout: dict[str, Any], roles: list[str]) -> tuple[pl.DataFrame, Array]:
    """Return the cells of these roles, with a row for each line, and each line's fault."""
    if layout["separator"] == " ":
        return _split_spaced(data, layout, roles)
    return _split_delimited(data, layout, roles)


def decode(file: DataFile, block: Block, data: bytes) -> Decoded:
    layout = file.scan.layout
    if quick := split_quickly(data, block.rows, layout):
        boards, faults = parse_fen_spans(data, quick.fen_starts, quick.fen_ends)
        decoded = Decoded(Positions.of(boards, quick.cp, quick.result), faults)
    else:
        cells, faults = _split(data, layout, list(layout["roles"]))
        decoded = decode_cells(cells, file)
        decoded.faults = np.where(faults != 0, faults, decoded.faults)
    return drop_non_rows(decoded, data, layout["header"])


def ids(file: DataFile, _block: Block, data: bytes) -> list[str | None]:
    layout = file.scan.layout
    names = split((layout["header"] or "").lstrip("# "), layout["separator"])[: layout["width"]]
    if (fen := layout["roles"]["fen"]) and names[fen - 1 :] and role_of_name(names[fen - 1]) == "fen":
        names = ["", *names]  # an index column without a name
    if not (name := id_among(names)):
        return []
    cells, _ = _split(data, layout | {"roles": layout["roles"] | {"id": names.index(name)}}, ["id"])
    return cells["id"].str.strip_chars().to_list()


def _check_last_result(path: str, block: Block, results: pl.Series) -> None:
    """A file cut inside its last result (`0.5` to `0`) still parses. The spelling of the other rows gives it away."""
    spellings = results.fill_null("").str.strip_chars()
    last, others = spellings[-1], spellings[:-1].unique()
    if len(results) >= 10 and len(others) < 10 and last not in others and others.str.starts_with(last).any():
        line = (block.first or line_at(path, block.start)) + block.rows - 1
        raise DataError(f"{path}, line {line}: the file is truncated in its last result")


def scan(path: str, reading: Reading) -> Scan:
    layout, notes, roles = sniff(path, read_text_head(path)[0], reading)
    layout["decimal"] = reading.decimal
    labels = [role for role in EVIDENCE_ROLES if role in layout["roles"]]
    evidence, skipped = Counter[str](), layout.pop("skip")

    def look_at(block: Block, data: bytes) -> None:
        if labels and (quick := split_quickly(data, block.rows, layout)):
            add_label_evidence(quick.cp, quick.result, bool(quick.has_point[:ENOUGH_ROWS].any()), evidence)
        elif labels:
            cells, faults = _split(data, layout, labels)
            add_evidence(cells.filter(faults == 0), reading.decimal, evidence)
            if not data.endswith(b"\n") and layout["roles"].get("result") == layout["width"] - 1 and not faults[-1]:
                _check_last_result(path, block, cells["result"])

    return roles.scan(line_blocks(path, look_at, skipped), layout, evidence, notes)


FORMAT = Format(
    "table",
    "line",
    INFERRED_LABELS,
    looks_like_text,
    scan,
    decode,
    uses_polars=True,
    is_text=True,
    read_loose=lines_from,
    ids=ids,
)
