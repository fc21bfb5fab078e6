"""Parquet, on disk or in an object store, read a range of rows and the needed columns at a time."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.columns import given_roles, roles_by_name, unit_in_name
from chesseval.formats.tables.evidence import option, weigh
from chesseval.storage.objects import parquet_errors
from chesseval.storage.streams import Block

BLOCK_ROWS = 1 << 18  # polars' own row groups


def _open(paths: str | list[str], columns: dict[str, str] | None = None) -> pl.LazyFrame:
    table = pl.scan_parquet(paths, glob=False, hive_partitioning=False)
    return table.select(pl.col(name).alias(role) for role, name in columns.items()) if columns else table


def _select(path: str, columns: dict[str, str], block: Block) -> pl.DataFrame:
    with parquet_errors(path):
        cells = _open(path, columns).slice(block.start, block.rows).collect()
    if len(cells) != block.rows:
        raise DataError(f"{path}: the file became shorter while it was being read")
    return cells


def scan(path: str, reading: Reading) -> Scan:
    table = _open(path)
    with parquet_errors(path):
        schema, rows = table.collect_schema(), table.select(pl.len()).collect().item()
    names = schema.names()
    roles = given_roles(path, reading.columns, len(names)) if reading.columns else roles_by_name(path, names)
    if "fen" not in roles:
        raise DataError(f"{path}: none of the columns {names} is named like a FEN; set {option('columns')}")
    columns = {role: names[index] for role, index in roles.items()}
    for role, name in columns.items():
        if schema[name].is_nested():
            raise DataError(f"{path}: the {role} column {name!r} holds {schema[name]}, not single values")

    spans = ((start, min(start + BLOCK_ROWS, rows)) for start in range(0, rows, BLOCK_ROWS))
    blocks = [Block(start, end, start + 1, end - start) for start, end in spans]
    evidence: Counter[str] = unit_in_name(columns.get("cp", ""))
    if labels := {role: name for role, name in columns.items() if role in ("cp", "result")}:
        for block in blocks:
            weigh(_select(path, labels, block), reading.decimal, evidence)
    note = "columns " + ", ".join(f"{role} = {name!r}" for role, name in columns.items())
    layout = {"columns": columns, "decimal": reading.decimal}
    return Scan(blocks, layout, dict(evidence), [note], joinable=len(blocks) == 1 and "depth" not in columns)


def decode(file: DataFile, block: Block, _data: bytes) -> Decoded:
    return decode_cells(_select(file.path, file.scan.layout["columns"], block), file)


def decode_files(files: Sequence[DataFile]) -> Decoded:
    with parquet_errors(files[0].path):
        cells = _open([file.path for file in files], files[0].scan.layout["columns"]).collect()
    return decode_cells(cells, files[0])


FORMAT = Format(
    name="parquet",
    unit="row",
    labels=Labels(pawn_units=None, result_coding=None),
    recognise=lambda head: head.startswith(b"PAR1"),
    scan=scan,
    decode=decode,
    decode_files=decode_files,
    uses_polars=True,
)
