"""Encoding positions in the format that a file name's ending asks for."""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from chesseval.board.chains import chain_starts
from chesseval.board.fen_writer import fen_lines
from chesseval.board.positions import Positions
from chesseval.errors import ConfigError
from chesseval.formats import binpack_writer, bullet, viri
from chesseval.formats.records import integer_scores
from chesseval.storage.streams import zstd

PARQUET = ".parquet"
VIRI, BINPACK = (".vf", ".viri"), ".binpack"
GAMES = (*VIRI, BINPACK)
NEED_SCORES = (".txt", ".bf", *VIRI)
NEED_RESULTS = (*NEED_SCORES, BINPACK)


def as_table(positions: Positions) -> pl.DataFrame:
    """Return the columns fen, cp and result, with null for an absent label."""
    fens = pl.read_lines(fen_lines(positions)).to_series() if len(positions) else pl.Series(dtype=pl.String)
    with np.errstate(invalid="ignore"):
        scores = pl.Series(integer_scores(positions)).scatter(np.flatnonzero(np.isnan(positions.cp)), None)
    return pl.DataFrame({"fen": fens, "cp": scores, "result": pl.Series(positions.result, nan_to_null=True)})


def _as_text(positions: Positions, separator: str) -> bytes:
    cells = as_table(positions).select(pl.all().cast(pl.String).fill_null(""))
    lines = cells.select(pl.concat_str(pl.all(), separator=separator) + "\n").to_series()
    return lines.str.join("").cast(pl.Binary).item()


_ENCODERS: dict[str, Callable[[Positions], bytes]] = {
    ".csv": lambda positions: _as_text(positions, ","),
    ".txt": lambda positions: _as_text(positions, " | "),
    ".bf": bullet.encode,
    **dict.fromkeys(VIRI, lambda positions: viri.encode_games(positions, chain_starts(positions))),
    BINPACK: lambda positions: binpack_writer.encode_games(positions, chain_starts(positions)),
}
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "": lambda data: data,
    ".gz": lambda data: gzip.compress(data, 6, mtime=0),
    ".zst": lambda data: zstd.compress(data, 9),
}
ENDINGS = [PARQUET, *(kind + compression for kind in _ENCODERS for compression in _COMPRESSORS)]


def ending_of(path: Path) -> str:
    for ending in ENDINGS:
        if path.name.lower().endswith(ending):
            return ending
    others = ", ".join(_ENCODERS)
    raise ConfigError(f"{path}: the name must end in {PARQUET}, or in {others} with or without .gz or .zst")


def encode(positions: Positions, ending: str) -> bytes:
    """Return bytes that can be appended to a file with this ending. Parquet has no such bytes, and is not handled."""
    kind, dot, compression = ending[1:].partition(".")
    return _COMPRESSORS[dot + compression](_ENCODERS[f".{kind}"](positions))
