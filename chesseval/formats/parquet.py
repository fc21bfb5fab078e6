"""Parquet, on disk or in an object store, read a range of rows and the needed columns at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import Block, DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.cells import decode_cells
from chesseval.formats.columns import given_roles, roles_by_name, unit_in_name
from chesseval.formats.evidence import option, weigh

BLOCK_ROWS = 1 << 18  # polars' own row groups


@contextmanager
def _errors_of(path: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"{path}: cannot be read as Parquet; it may be truncated or out of reach: {cause}") from None


def _open(paths: str | list[str], columns: dict[str, str] | None = None) -> pl.LazyFrame:
    table = pl.scan_parquet(paths, glob=False, hive_partitioning=False)
    return table.select(pl.col(name).alias(role) for role, name in columns.items()) if columns else table


def _select(path: str, columns: dict[str, str], block: Block) -> pl.DataFrame:
    with _errors_of(path):
        cells = _open(path, columns).slice(block.start, block.rows).collect()
    if len(cells) != block.rows:
        raise DataError(f"{path}: the file became shorter while it was being read")
    return cells


def list_objects(uri: str) -> list[str]:
    """The files that a URI names: itself, those under it as a folder, or those that it matches as a glob."""
    if uri.endswith(".parquet") and "*" not in uri:
        return [uri]
    pattern = uri if "*" in uri else uri.rstrip("/") + "/**/*.parquet"
    lenient = pl.scan_parquet(pattern, include_file_paths="\0path", missing_columns="insert", extra_columns="ignore")
    with _errors_of(uri):
        return sorted(lenient.select(pl.col("\0path").unique()).collect().to_series())


def scan(path: str, reading: Reading) -> Scan:
    table = _open(path)
    with _errors_of(path):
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
    with _errors_of(files[0].path):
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
