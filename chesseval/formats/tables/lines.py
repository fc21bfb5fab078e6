"""A block of text as lines."""

import polars as pl

from chesseval.formats.base import Decoded
from chesseval.formats.tables.names import plain_name


def read_lines(data: bytes) -> pl.Series:
    """Return a string for each line, whatever the bytes are."""
    # The leading line feed stops polars from taking the first bytes for a compression header or a byte order mark.
    return pl.read_lines(b"\n" + data.decode(errors="replace").encode(), name="line").to_series()[1:]


def drop_non_rows(decoded: Decoded, data: bytes, header: str | None = None) -> Decoded:
    """Take out the faulty lines that are blank, a comment or the header again."""
    if not decoded.faults.any():
        return decoded
    lines = read_lines(data)
    harmless = lines.str.contains(r"""^[\s,;|"\x{feff}\x1a]*$|^\s*#[^/]*$""")
    if header:
        harmless |= lines.str.to_lowercase().str.replace_all("[^a-z0-9]", "") == plain_name(header)
    return decoded.only(~(harmless.to_numpy() & (decoded.faults != 0)))
