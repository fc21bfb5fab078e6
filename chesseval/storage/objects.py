"""Object stores. They are reached through polars, and so hold Parquet only."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from chesseval.errors import DataError


def is_uri(path: str) -> bool:
    return "://" in path


@contextmanager
def parquet_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"{path}: cannot be read as Parquet; it may be truncated or out of reach: {cause}") from None


def list_objects(uri: str) -> list[str]:
    """The files that a URI names: itself, those under it as a folder, or those that it matches as a glob."""
    if uri.endswith(".parquet") and "*" not in uri:
        return [uri]
    pattern = uri if "*" in uri else uri.rstrip("/") + "/**/*.parquet"
    lenient = pl.scan_parquet(pattern, include_file_paths="\0path", missing_columns="insert", extra_columns="ignore")
    with parquet_errors(uri):
        return sorted(lenient.select(pl.col("\0path").unique()).collect().to_series())
