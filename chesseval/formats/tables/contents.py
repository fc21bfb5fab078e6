"""What a sample of a column's cells says about the column."""

import re
from functools import lru_cache

import numpy as np

from chesseval.formats.tables.cells import BAD, BOUND_WORDS, NUMBER, TYPE_WORDS, parse_result, parse_score, word_in
from chesseval.formats.tables.names import role_of_name

Sample = tuple[str, ...]

_UCI_MOVE = re.compile(r"\s*([a-h][1-8]){2}[nbrq]?\s*")
_SPELT_RESULT = re.compile(r"\W*(?:1-0|0-1|1/2-1/2)\W*")
_SPELT_SCORE = re.compile(r"%eval|PovScore\(|^\W*(?:score )?(?:cp|mate) [+-]?\d")
_KEYED_CELL = re.compile(r"\s*(\w+)\s*[:=]\s*\S+\s*")


@lru_cache(4096)
def kind_of(cells: Sample) -> str:
    """Classify cells as empty, result, either (only 0, 1, 2 and -1), soft (from 0 to 1), cp, index, move or text."""
    if not cells:
        return "empty"
    scores, results = (np.array([parse(cell) for cell in cells]) for parse in (parse_score, parse_result))
    filled = ~(np.isnan(scores[:, 0]) & (scores[:, 1] == NUMBER))
    scores, results = scores[filled], results[filled]
    if not filled.any():
        return "empty"
    if any("%" in cell for cell in cells) and (scores[:, 1] != BAD).mean() >= 0.5:
        return "cp"
    if np.isin(results[:, 0], (-1, 0, 0.5, 1, 2)).mean() >= 0.9:
        telling = (results[:, 1] > BAD).any() or (results[:, 0] == 0.5).any() or any("[" in cell for cell in cells)
        return "result" if telling else "either"
    if ((results[:, 0] >= 0) & (results[:, 0] <= 1)).all():
        return "result" if any("[" in cell for cell in cells) else "soft"
    if (scores[:, 1] != BAD).mean() >= 0.5:
        return "index" if len(scores) >= 10 and (np.diff(scores[:, 0]) > 0).all() and scores[0, 0] in (0, 1) else "cp"
    return "move" if np.mean([bool(_UCI_MOVE.fullmatch(cell)) for cell in cells]) >= 0.5 else "text"


def fits(role: str, cells: Sample) -> bool:
    """Return whether the cells could be read in this role."""
    kind = kind_of(cells)
    if role == "result":
        return kind in ("result", "either", "soft", "empty")
    is_flag = role == "mate" and {word_in(cell) for cell in cells} <= {"true", "false", "yes", "no", ""}
    return is_flag or kind in ("cp", "either", "soft", "index", "empty")


def stated_role(cells: Sample) -> str | None:
    """Return the role of cells that say what they are, as `1-0`, `[%eval 0.3]` and `lowerbound` do."""
    filled = [cell for cell in cells if word_in(cell)]
    words = set(map(word_in, filled))
    if not filled:
        return None
    if words <= TYPE_WORDS.keys() or {"cp", "mate"} <= words:
        return "score_type"
    if words & {"exact", "lowerbound", "upperbound"} and words <= BOUND_WORDS.keys():
        return "bound"
    if 2 * sum(bool(_SPELT_RESULT.fullmatch(cell)) for cell in filled) > len(filled):
        return "result"
    return "cp" if any(map(_SPELT_SCORE.search, filled)) and kind_of(cells) == "cp" else None


def likely_role(cells: Sample) -> str | None:
    """Return the label that bare numbers look like: results have draws, and scores have both signs."""
    kind = kind_of(cells)
    if kind not in ("cp", "result", "either"):
        return None
    values = np.array([parse_score(cell)[0] for cell in cells])
    if kind == "cp":
        return "cp" if (values < 0).any() and (values > 0).any() else None
    return "result" if {0, 0.5, 1} <= set(values) or {-1, 0, 1} <= set(values) else None


def has_digits(cells: Sample) -> bool:
    return any(character.isdigit() for cell in cells for character in cell)


def names_a_label(cells: Sample) -> bool:
    """Return whether any cell is written like `result:1.0`."""
    return any((found := _KEYED_CELL.fullmatch(cell)) and role_of_name(found[1]) in ("cp", "result") for cell in cells)
