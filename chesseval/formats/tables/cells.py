"""Columns of FENs and labels, as people spell them, to rows. All text formats and Parquet end here."""

import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_RESULT, BAD_SCORE
from chesseval.board.fen import parse_fens
from chesseval.board.keys import exact_keys
from chesseval.board.notation import UCI_BYTES, attach_uci_moves
from chesseval.board.positions import MATE_CP, Marker, Positions, mate_cp
from chesseval.formats.base import DataFile, Decoded
from chesseval.runtime.jit import Array

# What a cell turned out to be.
NUMBER, BAD, MATED, BOUND, FOR_WHITE, FOR_OWNER = range(6)

WRAPPING = " \t\r\u00a0\"'[];"
LONGEST_CELL = 2000
_KNOWN_SPELLINGS = 1 << 14
_ABSENT = {"", "-", "?", "*", "na", "n/a", "#n/a", "nan", "none", "null", "<na>"}
_DASHES = str.maketrans("\u2212\u2013\u2014\u2011", "----")
_MATE = re.compile(r"([+-]?)\s*(?:#|m|mate(?: in)?)\s*([+-]?)(\d{1,4})")
_SCORE = re.compile(r"(?:cp\s*)?([+-]?(?:\d+\.?\d*|\.\d+))(?:\s*cp)?")
_BOUND = re.compile(r"(?:lower|upper) ?bound$")
_EVAL_TAG = re.compile(r"%eval\s+(?:#([+-]?\d{1,4})|([+-]?\d{1,9})(\.\d+)?)(\s*,\s*\d+)?\s*(?:\]|$)")
_OTHER_TAGS = re.compile(r"[\s{}\"]*(?:\[%(?!eval)[^\]]*\][\s{}\"]*)+")
_PYTHON_SCORE = re.compile(
    r"(?:povscore\()?(?:cp\(([+-]?\d{1,9})\)|mate\(([+-]?\d{1,4})\)|mategiven)(?:\.\s*(white|black)\))?"
)
_SPELT_RESULTS = {
    **dict.fromkeys(["1-0", "1:0", "white", "whitewins"], (1.0, FOR_WHITE)),
    **dict.fromkeys(["0-1", "0:1", "black", "blackwins", "b"], (0.0, FOR_WHITE)),
    **dict.fromkeys(["1/2-1/2", "\u00bd-\u00bd", "0.5-0.5", "1/2:1/2", "draw", "d", "="], (0.5, FOR_WHITE)),
    **dict.fromkeys(["1/2", "\u00bd"], (0.5, NUMBER)),
    **dict.fromkeys(["win", "won", "w"], (1.0, FOR_OWNER)),
    **dict.fromkeys(["loss", "lost", "l"], (0.0, FOR_OWNER)),
}


def _tidy(cell: str) -> str:
    return cell.strip(WRAPPING).translate(_DASHES).lower().replace(",", ".")


def chessbase_cp(stored: Array) -> Array:
    """ChessBase writes 32767 for no score, and a mate as 30,000 less the plies."""
    is_mate = (np.abs(stored) > 29_000) & (np.abs(stored) <= 30_000)
    return np.where(stored == 32767, np.nan, stored + np.sign(stored) * (MATE_CP - 30_000) * is_mate)


def _tagged_score(tag: re.Match[str]) -> tuple[float, int]:
    moves, whole, fraction, depth = tag.groups()
    if moves:
        return (float(mate_cp(np.array(float(moves)))), FOR_WHITE) if int(moves) else (np.nan, MATED)
    value = float(whole + (fraction or ""))
    return float(chessbase_cp(np.array(value))) if depth and not fraction else round(100 * value, 6), FOR_WHITE


def _python_score(found: re.Match[str]) -> tuple[float, int]:
    cp, moves, colour = found.groups()
    value = float(cp) if cp else float(mate_cp(np.array(int(moves) or -0.0))) if moves else MATE_CP
    return (-value if colour == "black" else value), FOR_WHITE if colour else NUMBER


@lru_cache(_KNOWN_SPELLINGS)
def parse_score(cell: str) -> tuple[float, int]:
    """A score `FOR_WHITE` is in centipawns, whatever the unit of the others."""
    if len(cell) > LONGEST_CELL:
        return np.nan, BAD
    if tag := _EVAL_TAG.search(cell):
        return _tagged_score(tag)
    text = _tidy(cell).removeprefix("score ")
    if text in _ABSENT or _OTHER_TAGS.fullmatch(cell):
        return np.nan, NUMBER
    if found := _PYTHON_SCORE.fullmatch(text):
        return _python_score(found) if text.startswith("pov") == bool(found[3]) else (np.nan, BAD)
    if bound := _BOUND.search(text):
        value, kind = parse_score(text[: bound.start()])
        return (value, BOUND) if kind == NUMBER and not np.isnan(value) else (np.nan, BAD)
    if number := _SCORE.fullmatch(text):
        return float(number[1]), NUMBER
    if (mate := _MATE.fullmatch(text)) and not (mate[1] and mate[2]):
        sign = mate[1] + mate[2]
        if not sign and int(mate[3]) == 0:
            return np.nan, MATED
        return float(mate_cp(np.array(float(sign + mate[3])))), NUMBER
    return np.nan, BAD


@lru_cache(_KNOWN_SPELLINGS)
def parse_result(cell: str) -> tuple[float, int]:
    text = _tidy(cell).replace(" ", "")
    if text in _ABSENT:
        return np.nan, NUMBER
    if text in _SPELT_RESULTS:
        return _SPELT_RESULTS[text]
    return (float(text), NUMBER) if re.fullmatch(r"[+-]?[012](\.\d*)?|\.\d+", text) else (np.nan, BAD)


def parse_column(
    column: pl.Series, parse: Callable[[str], tuple[float, int]], decimal: str | None
) -> tuple[Array, Array]:
    """Each cell's value and kind. polars takes the plain numbers, and `parse` sees each other spelling once."""
    if not column.dtype.is_numeric():
        column = written = column.cast(pl.String)
        if decimal:
            column = column.str.replace_all("[. ']" if decimal == "comma" else "[, ']", "")
    numbers = column.cast(pl.Float32, strict=False)
    if numbers.null_count() > column.null_count():
        column = column.str.strip_chars(WRAPPING).str.replace(",", ".", literal=True)
        numbers = column.cast(pl.Float32, strict=False)
    values = numbers.to_numpy().copy()
    kinds = np.where(np.isinf(values), BAD, NUMBER).astype(np.uint8)
    if numbers.null_count() > column.null_count():
        rows = (numbers.is_null() & column.is_not_null()).arg_true()
        odd, whole = column.gather(rows), written.gather(rows)
        odd = whole.zip_with(whole.str.contains("%|Pov|bound|score"), odd)  # these need their commas and spaces
        spellings = odd.unique()
        parsed = np.array([parse(spelling) for spelling in spellings])
        which = odd.replace_strict(spellings, np.arange(len(spellings))).to_numpy()
        parsed[np.abs(parsed[:, 0]) > np.finfo(np.float32).max] = np.nan, BAD
        values[rows.to_numpy()], kinds[rows.to_numpy()] = parsed[which].T
    return values, kinds


def _joined(column: pl.Series) -> bytes:
    return column.str.join("").cast(pl.Binary).item()


def _read_scores(cells: pl.DataFrame, decoded: Decoded, decimal: str | None) -> None:
    cp, bad, decoded.mated = decoded.positions.cp, np.zeros(len(cells), bool), np.zeros(len(cells), bool)
    if "cp" in cells:
        cp[:], kinds = parse_column(cells["cp"], parse_score, decimal)
        bad, decoded.mated = kinds == BAD, kinds == MATED
        if kinds.any():
            decoded.positions.marker[kinds == BOUND] = Marker.BOUND
            decoded.white_cp = np.where(kinds == FOR_WHITE, cp, np.nan)
    if "mate" in cells:
        moves, kinds = parse_column(cells["mate"], parse_score, None)
        given = ~np.isnan(moves) & ((moves != 0) | np.isnan(cp))  # some tables put 0 for "no mate"
        bad |= (kinds == BAD) | (kinds >= BOUND) | (np.abs(moves) > 1000)
        cp[given] = mate_cp(moves[given])
        decoded.mated |= given & (moves == 0)
    decoded.faults[bad & (decoded.faults == 0)] = BAD_SCORE


def _read_results(column: pl.Series, decoded: Decoded, file: DataFile) -> None:
    values, kinds = parse_column(column, parse_result, None)
    decoded.positions.result[:] = values
    if kinds.any():
        decoded.faults[(kinds == BAD) & (decoded.faults == 0)] = BAD_RESULT
        turned = (kinds == FOR_OWNER) & decoded.positions.black_to_move & (file.labels.result_pov == "stm")
        decoded.white_result = np.where(kinds >= FOR_WHITE, np.where(turned, 1 - values, values), np.nan)
        decoded.positions.result[kinds != NUMBER] = np.nan


def _mark_sidelines(positions: Positions, depth: pl.Series) -> None:
    """Lichess's table has a row for each line of each search. The first line of the deepest is the evaluation."""
    keys = exact_keys(positions)
    group = np.cumsum(np.append(True, keys[1:] != keys[:-1]))
    order = np.lexsort((-depth.cast(pl.Int32, strict=False).fill_null(0).to_numpy(), group))
    positions.marker[order[1:][np.diff(group) == 0]] = Marker.SIDELINE


def decode_cells(cells: pl.DataFrame, file: DataFile) -> Decoded:
    """Rows from a column `fen` and any of `cp`, `mate`, `result`, `move` and `depth`."""
    fens = cells["fen"].cast(pl.String).fill_null("")
    boards, faults = parse_fens(_joined(fens), fens.str.len_bytes().to_numpy())
    decoded = Decoded(Positions.of(boards), faults)
    _read_scores(cells, decoded, file.scan.layout.get("decimal"))
    if "result" in cells:
        _read_results(cells["result"], decoded, file)
    if "move" in cells:
        moves = cells["move"].cast(pl.String).str.extract(r"^\W*([a-h][1-8][a-h][1-8][nbrqNBRQ]?)")
        attach_uci_moves(boards, _joined(moves.fill_null("").str.pad_end(UCI_BYTES)))
    if "depth" in cells and len(cells):
        _mark_sidelines(decoded.positions, cells["depth"])
    return decoded
