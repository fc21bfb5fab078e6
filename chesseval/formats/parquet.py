"""Parquet, read a range of rows and the needed columns at a time."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.columns import given_roles, roles_by_name, unit_in_name, views_in_names
from chesseval.formats.tables.evidence import option, weigh
from chesseval.storage.row_groups import parquet_errors, read_rows, survey
from chesseval.storage.streams import Block

BLOCK_ROWS = 1 << 18  # polars' own row groups
_PLAIN_TYPE = re.compile(r"(dictionary<values=)?(u?int|(half)?float|double|decimal|bool|null|(large_)?(string|binary))")


def _select(path: str, columns: dict[str, str], block: Block) -> pl.DataFrame:
    cells = read_rows(path, list(columns.values()), block.start, block.end)
    return cells.rename(dict(zip(cells.columns, columns, strict=True)))


def scan(path: str, reading: Reading) -> Scan:
    fields, spans = survey(path, BLOCK_ROWS)
    names = [field.name for field in fields]
    roles = given_roles(path, reading.columns, len(names)) if reading.columns else roles_by_name(path, names)
    if "fen" not in roles:
        raise DataError(f"{path}: none of the columns {names} is named like a FEN; set {option('columns')}")
    columns = {role: names[index] for role, index in roles.items()}
    for role, index in roles.items():
        if not _PLAIN_TYPE.match(kind := str(fields[index].type)):
            raise DataError(f"{path}: the {role} column {names[index]!r} holds {kind}, not single numbers or texts")

    blocks = [Block(start, end, start + 1, end - start) for start, end in spans]
    evidence: Counter[str] = unit_in_name(columns.get("cp", ""))
    if labels := {role: name for role, name in columns.items() if role in ("cp", "result")}:
        for block in blocks:
            with parquet_errors(path):
                weigh(_select(path, labels, block), reading.decimal, evidence)
    note = "columns " + ", ".join(f"{role} = {name!r}" for role, name in columns.items())
    layout = {"columns": columns, "decimal": reading.decimal}
    joinable = len(blocks) == 1 and "depth" not in columns
    return Scan(blocks, layout, dict(evidence), [note], joinable, views_in_names(path, columns, reading))


def decode(file: DataFile, block: Block, _data: bytes) -> Decoded:
    with parquet_errors(file.path):
        return decode_cells(_select(file.path, file.scan.layout["columns"], block), file)


def decode_files(files: Sequence[DataFile]) -> Decoded:
    with parquet_errors(files[0].path):
        parts = [_select(file.path, file.scan.layout["columns"], file.scan.blocks[0]) for file in files]
        return decode_cells(pl.concat(parts), files[0])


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
