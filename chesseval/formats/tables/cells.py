"""Decoding columns of FENs and labels, however they are spelt, into rows. Parquet and the text tables end here."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_MATE, BAD_QUALIFIER, BAD_RESULT, BAD_SCORE
from chesseval.board.fen import parse_fens
from chesseval.board.notation import UCI_BYTES, attach_uci_moves
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD, Marker, Positions, mate_cp
from chesseval.board.quiet import checks_and_tactics
from chesseval.formats.base import DataFile, Decoded
from chesseval.formats.tables.sidelines import mark_sidelines
from chesseval.runtime.jit import Array

# The kinds of cell. FOR_OWNER is a result such as "win", whose side depends on the file's point of view.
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


# What the cells of the columns that qualify a score may say: whether it is a mate, and whether it is a bound.
TYPE_WORDS = dict.fromkeys(["cp", "centipawn", "centipawns"], False) | dict.fromkeys(["mate", "mate in", "#"], True)
_FLAG_WORDS = {"false": False, "no": False, "0": False, "true": True, "yes": True, "1": True}
BOUND_WORDS = _FLAG_WORDS | {"exact": False} | dict.fromkeys(["lower", "upper", "lowerbound", "upperbound"], True)
BOUND_ROLES = ("bound", "lowerbound", "upperbound")

MOST_MOVES_TO_MATE = 200
_LEAST_MATE_SCORE = 1000  # beside a mate flag, a number this large is a score, not a count of moves


def word_in(cell: str) -> str:
    """Return a cell as a normalised word, or an empty string if the cell says nothing."""
    word = re.sub(r"[ _-]bound$", "bound", _tidy(cell)).replace("_", " ").removesuffix(".0")
    return "" if word in _ABSENT else word


def _tidy(cell: str) -> str:
    return cell.strip(WRAPPING).translate(_DASHES).lower().replace(",", ".")


def chessbase_cp(stored: Array) -> Array:
    """Convert ChessBase's scores, which have 32767 for no score and 30,000 less the plies for a mate."""
    is_mate = (np.abs(stored) > 29_000) & (np.abs(stored) <= 30_000)
    return np.where(stored == 32767, np.nan, stored + np.sign(stored) * (MATE_CP - 30_000) * is_mate)


def _tagged_score(tag: re.Match[str]) -> tuple[float, int]:
    moves, integer, fraction, depth = tag.groups()
    if moves:
        return (float(mate_cp(np.array(float(moves)))), FOR_WHITE) if int(moves) else (np.nan, MATED)
    value = float(integer + (fraction or ""))
    return float(chessbase_cp(np.array(value))) if depth and not fraction else round(100 * value, 6), FOR_WHITE


def _python_score(found: re.Match[str]) -> tuple[float, int]:
    cp, moves, colour = found.groups()
    mate = float(mate_cp(np.array(int(moves) or -0.0))) if moves else MATE_CP
    value = float(cp) if cp else mate
    return (-value if colour == "black" else value), FOR_WHITE if colour else NUMBER


@lru_cache(_KNOWN_SPELLINGS)
def parse_score(cell: str) -> tuple[float, int]:
    """Return a cell's score and kind. A `FOR_WHITE` score is in centipawns, whatever the unit of the others."""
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
    """Return each cell's value and kind. polars reads the plain numbers; `parse` sees each other spelling once."""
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
        odd, original = column.gather(rows), written.gather(rows)
        odd = original.zip_with(original.str.contains("%|Pov|bound|score"), odd)  # these need their commas and spaces
        spellings = odd.unique()
        parsed = np.array([parse(spelling) for spelling in spellings])
        which = odd.replace_strict(spellings, np.arange(len(spellings))).to_numpy()
        parsed[np.abs(parsed[:, 0]) > np.finfo(np.float32).max] = np.nan, BAD
        values[rows.to_numpy()], kinds[rows.to_numpy()] = parsed[which].T
    return values, kinds


def _joined(column: pl.Series) -> bytes:
    return column.str.join("").cast(pl.Binary).item()


def parse_words(column: pl.Series, words: Mapping[str, bool]) -> tuple[Array, Array]:
    """Return, for each cell, whether `words` maps it to True, and whether it is missing from `words`."""
    cells = column.cast(pl.String).fill_null("")
    spellings = cells.unique()
    meanings = [words.get(word) if (word := word_in(spelling)) else False for spelling in spellings]
    found = cells.replace_strict(spellings, pl.Series(meanings, dtype=pl.Boolean), return_dtype=pl.Boolean)
    return found.fill_null(False).to_numpy(), found.is_null().to_numpy()


def _parse_mate(cell: str) -> tuple[float, int]:
    flag = _FLAG_WORDS.get(word_in(cell))
    return parse_score(cell) if flag is None else (float(flag), NUMBER)


def parse_mates(column: pl.Series) -> tuple[Array, Array]:
    """Return the value and kind of each cell in a column of moves to mate, or of mate flags."""
    return parse_column(column, _parse_mate, None)


def _flag_mates(decoded: Decoded, flagged: Array) -> None:
    """Make mates of the flagged scores. Each is a count of moves, or a large number of which only the sign counts."""
    cp = decoded.positions.cp
    sizes = np.abs(cp)
    counts_moves = flagged & (sizes <= MOST_MOVES_TO_MATE) & (cp == np.rint(cp))
    is_large = flagged & (sizes >= _LEAST_MATE_SCORE)
    decoded.fault(flagged & ~(counts_moves | is_large | np.isnan(cp)), BAD_MATE)
    decoded.mated |= flagged & (cp == 0)
    cp[counts_moves] = mate_cp(cp[counts_moves])
    cp[is_large] = np.copysign(np.maximum(sizes[is_large], MATE_THRESHOLD), cp[is_large])


def _read_mates(column: pl.Series, decoded: Decoded, are_flags: bool) -> None:
    cp = decoded.positions.cp
    moves, kinds = parse_mates(column)
    is_spelt = np.abs(moves) >= MATE_THRESHOLD  # as in #3
    decoded.fault((kinds == BAD) | (kinds >= BOUND) | ((np.abs(moves) > 1000) & ~is_spelt), BAD_SCORE)
    if are_flags:
        _flag_mates(decoded, moves == 1)
        return
    # Some tables put 0 for "no mate", so a 0 is a checkmate only without a score and in check.
    zeros = np.flatnonzero((moves == 0) & np.isnan(cp) & (decoded.faults == 0))
    decoded.mated[zeros] |= checks_and_tactics(decoded.positions.boards[zeros])[0]
    given = np.abs(moves) > 0
    cp[given] = np.where(is_spelt, moves, mate_cp(moves))[given]


def _read_scores(cells: pl.DataFrame, decoded: Decoded, file: DataFile) -> None:
    cp = decoded.positions.cp
    if "cp" in cells:
        cp[:], kinds = parse_column(cells["cp"], parse_score, file.scan.layout.get("decimal"))
        if kinds.any():
            decoded.fault(kinds == BAD, BAD_SCORE)
            decoded.mated |= kinds == MATED
            decoded.positions.marker[kinds == BOUND] = Marker.BOUND
            decoded.white_cp = np.where(kinds == FOR_WHITE, cp, np.nan)
    if "score_type" in cells:
        is_mate, unknown = parse_words(cells["score_type"], TYPE_WORDS)
        decoded.fault(unknown, BAD_QUALIFIER)
        _flag_mates(decoded, is_mate)
    if "mate" in cells:
        _read_mates(cells["mate"], decoded, file.labels.mates_are_flags)
    for role in (role for role in BOUND_ROLES if role in cells):
        is_bound, unknown = parse_words(cells[role], BOUND_WORDS)
        decoded.fault(unknown, BAD_QUALIFIER)
        decoded.positions.marker[is_bound] = Marker.BOUND


def _read_results(column: pl.Series, decoded: Decoded, file: DataFile) -> None:
    values, kinds = parse_column(column, parse_result, None)
    decoded.positions.result[:] = values
    if kinds.any():
        decoded.fault(kinds == BAD, BAD_RESULT)
        flipped = (kinds == FOR_OWNER) & decoded.positions.black_to_move & (file.labels.result_pov == "stm")
        decoded.white_result = np.where(kinds >= FOR_WHITE, np.where(flipped, 1 - values, values), np.nan)
        decoded.positions.result[kinds != NUMBER] = np.nan


def decode_cells(cells: pl.DataFrame, file: DataFile) -> Decoded:
    """Decode rows from a column `fen` and any other columns that are named after their roles."""
    fens = cells["fen"].cast(pl.String).fill_null("")
    boards, faults = parse_fens(_joined(fens), fens.str.len_bytes().to_numpy())
    decoded = Decoded(Positions.of(boards), faults)
    _read_scores(cells, decoded, file)
    if "result" in cells:
        _read_results(cells["result"], decoded, file)
    if "move" in cells:
        moves = cells["move"].cast(pl.String).str.extract(r"^\W*([a-h][1-8][a-h][1-8][nbrqNBRQ]?)")
        attach_uci_moves(boards, _joined(moves.fill_null("").str.pad_end(UCI_BYTES)))
    if file.scan.layout.get("has_lines") and len(cells):
        mark_sidelines(decoded.positions, cells, file.labels.score_pov)
    return decoded
