"""Parquet, read a range of rows and the needed columns at a time."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl

from chesseval.config.data import Reading
from chesseval.errors import DataError, option
from chesseval.formats.base import INFERRED_LABELS, DataFile, Decoded, Format, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.columns import Column, choose_roles, fen_column
from chesseval.formats.tables.evidence import EVIDENCE_ROLES, add_evidence
from chesseval.formats.tables.names import id_among, role_of_name
from chesseval.storage.row_groups import parquet_errors, read_rows, survey
from chesseval.storage.streams import Block, sampled_blocks

BLOCK_ROWS = 1 << 18  # polars' own row groups
SAMPLED_ROWS = 64
_PLAIN_TYPE = re.compile(r"(dictionary<values=)?(u?int|(half)?float|double|decimal|bool|null|(large_)?(string|binary))")


def _select(path: str, columns: dict[str, str], block: Block) -> pl.DataFrame:
    cells = read_rows(path, list(columns.values()), block.start, block.end)
    return cells.rename(dict(zip(cells.columns, columns, strict=True)))


def _sampled_columns(path: str, fields: list[Any], first_span: tuple[int, int]) -> list[Column]:
    """Sample the columns that have unusual names. Those that hold lists or records get a placeholder."""
    plain = [field.name for field in fields if _PLAIN_TYPE.match(str(field.type))]
    unusual = [name for name, count in Counter(plain).items() if count == 1 and not role_of_name(name)]
    samples: dict[str, tuple[str, ...]] = dict.fromkeys(plain, ())
    if unusual and first_span[1]:
        with parquet_errors(path):
            rows = read_rows(path, unusual, *first_span)
            for name, cells in zip(unusual, rows.iter_columns(), strict=True):
                filled = cells.drop_nulls()
                samples[name] = tuple(map(str, filled.gather_every(len(filled) // SAMPLED_ROWS + 1)))
    return [Column(field.name, samples.get(field.name, ("nested",))) for field in fields]


def scan(path: str, reading: Reading) -> Scan:
    fields, spans = survey(path, BLOCK_ROWS)
    sampled = _sampled_columns(path, fields, spans[0] if spans else (0, 0))
    roles = choose_roles(path, sampled, reading, fen_column(sampled))
    if "fen" not in roles.indices:
        names = [field.name for field in fields]
        raise DataError(f"{path}: none of the columns {names} is named like a FEN; set {option('columns')}")
    for role, index in roles.indices.items():
        if not _PLAIN_TYPE.match(kind := str(fields[index].type)):
            problem = f"the {role} column {roles.names[role]!r} holds {kind}, not single numbers or texts"
            raise DataError(f"{path}: {problem}")
    blocks = [Block(start, end, start + 1, end - start) for start, end in spans]

    evidence: Counter[str] = Counter()
    if labels := {role: name for role, name in roles.names.items() if role in EVIDENCE_ROLES}:
        for block in sampled_blocks(blocks):
            with parquet_errors(path):
                add_evidence(_select(path, labels, block), reading.decimal, evidence)
    found = roles.scan(blocks, {"columns": roles.names, "decimal": reading.decimal}, evidence, roles.notes())
    found.joinable &= len(blocks) == 1
    return found


def decode(file: DataFile, block: Block, _data: bytes) -> Decoded:
    with parquet_errors(file.path):
        return decode_cells(_select(file.path, file.scan.layout["columns"], block), file)


def decode_files(files: Sequence[DataFile]) -> Decoded:
    with parquet_errors(files[0].path):
        parts = [_select(file.path, file.scan.layout["columns"], file.scan.blocks[0]) for file in files]
        return decode_cells(pl.concat(parts), files[0])


def ids(file: DataFile, block: Block, _data: bytes) -> list[str | None]:
    fields, _ = survey(file.path, BLOCK_ROWS)
    if not (name := id_among(field.name for field in fields if _PLAIN_TYPE.match(str(field.type)))):
        return []
    with parquet_errors(file.path):
        return [None if cell is None else str(cell) for cell in _select(file.path, {"id": name}, block)["id"]]


FORMAT = Format(
    name="parquet",
    counts_in="row",
    labels=INFERRED_LABELS,
    recognise=lambda head: head.startswith(b"PAR1"),
    scan=scan,
    decode=decode,
    decode_files=decode_files,
    uses_polars=True,
    ids=ids,
)
