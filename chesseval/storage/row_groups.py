"""Ranges of rows from Parquet files.

pyarrow reads an entire row group at a time, from any stream. So groups that are too large for that are rewritten once,
into a temporary file.
"""

import itertools
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import polars as pl

from chesseval.errors import DataError
from chesseval.storage.streams import Stamp, errors_of, mapped, open_anywhere, split_cut, stamp_of

LARGEST_GROUP = 1 << 20  # rows; pandas' and pyarrow's default
MAX_ROWS_PER_BYTE = 1000
_REGROUPED = 1 << 16
_REGROUPING = threading.Lock()


@contextmanager
def parquet_errors(path: str) -> Iterator[None]:
    import pyarrow as pa  # not at the top: only Parquet needs it

    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"{path}: cannot be read as Parquet; it may be truncated or damaged: {cause}") from None


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with errors_of(path), ExitStack() as stack:
        stream = open_anywhere(split_cut(path)[0], stack)
        with parquet_errors(path):
            yield _reader(stream)


def _reader(stream: Any, **options: Any) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True, **options)


def _bounds(file: Any) -> list[int]:
    sizes = (file.metadata.row_group(number).num_rows for number in range(file.num_row_groups))
    return list(itertools.accumulate(sizes, initial=0))


def _frame(table: Any) -> pl.DataFrame:
    """Validate a table and convert it. polars trusts what it is given, and panics on damaged data."""
    table.validate(full=True)
    return pl.DataFrame(table.replace_schema_metadata())


def survey(path: str, rows: int) -> tuple[list[Any], list[tuple[int, int]]]:
    """Return the file's columns, and spans of about `rows` rows."""
    with _opened(path) as file:
        bounds, size = _bounds(file), stamp_of(path).size
        if not 0 <= min(np.diff(bounds), default=0) <= bounds[-1] <= MAX_ROWS_PER_BYTE * size + LARGEST_GROUP:
            raise DataError(f"{path}: it claims {bounds[-1]:,} rows; the limit is {MAX_ROWS_PER_BYTE:,} for each byte")
        if limit := split_cut(path)[1]:  # Each group is taken to have its share of the bytes.
            bounds = [bound for bound in bounds if bound <= max(bounds[-1] * limit / size, bounds[:2][-1])]
        cuts = [*range(0, bounds[-1], rows), bounds[-1]]
        if rows < max(np.diff(bounds), default=0) <= LARGEST_GROUP:
            cuts = sorted(set(bounds))
        return list(file.schema_arrow), list(itertools.pairwise(cuts))


@lru_cache(1024)
def _regrouped(path: str, _stamp: Stamp, names: tuple[str, ...]) -> IO[bytes]:
    import pyarrow.parquet as pq

    copy = TemporaryFile()  # noqa: SIM115
    with errors_of(path), ExitStack() as stack:
        file, writer = _reader(open_anywhere(split_cut(path)[0], stack), buffer_size=1 << 20), None
        for batch in file.iter_batches(_REGROUPED, columns=list(names), use_threads=False):
            writer = writer or stack.enter_context(pq.ParquetWriter(copy, batch.schema, compression="lz4"))
            writer.write_batch(batch)
    copy.flush()
    return copy


def read_rows(path: str, names: list[str], start: int, end: int) -> pl.DataFrame:
    with _opened(path) as file, ExitStack() as stack:
        if max(np.diff(_bounds(file)), default=0) > LARGEST_GROUP:
            with _REGROUPING:
                file = _reader(stack.enter_context(mapped(_regrouped(path, stamp_of(path), tuple(names)))))
        bounds = _bounds(file)
        groups = [number for number, (low, high) in enumerate(itertools.pairwise(bounds)) if low < end and high > start]
        table = file.read_row_groups(groups, names, use_threads=False).select(names)
        rows = _frame(table.slice(start - bounds[groups[0]], end - start)) if groups else pl.DataFrame()
    if len(rows) != end - start:
        raise DataError(f"{path}: the file is damaged, or became shorter while it was being read")
    return rows


def write_rows(path: Path, frames: Iterable[pl.DataFrame], group: int) -> None:
    """Write frames in row groups of `group` rows. There must be at least one frame, though it may be empty."""
    import pyarrow.parquet as pq

    frames = iter(frames)
    waiting = next(frames)
    schema = waiting.clear().to_arrow().schema
    options = {"compression": "zstd", "write_page_checksum": True}
    with path.open("wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        for frame in frames:
            waiting = waiting.vstack(frame)
            if ready := len(waiting) // group * group:
                writer.write_table(waiting[:ready].to_arrow(), group)
                waiting = waiting[ready:]
        if len(waiting):
            writer.write_table(waiting.to_arrow(), group)
