"""What the name of a column or key says about it."""

import re
from collections.abc import Iterable, Mapping

from chesseval.config.data import Reading
from chesseval.errors import DataError, option

_USUAL_NAMES = {
    "fen": "fen fens epd position positions board pos fenstring",
    "cp": "cp cps centipawn centipawns score scores eval evals evaluation evaluations value pawns "
    "scorecp cpscore evalcp cpeval evaluationcp scorepawns evalpawns stockfisheval sfeval engineeval",
    "mate": "mate matein",
    "result": "result results outcome wdl gameresult gameoutcome winner res",
    "move": "move bestmove uci bm line pv",
}
_ROLE_OF_NAME = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}

_VIEWS = {"white": "whites?|wpov", "stm": "stm|side to move|movers?|relative", "black": "blacks?"}
_VIEW_WORDS = re.compile(rf"\b(?:{'|'.join(_VIEWS.values())}|pov|view|perspective|for|from|s)\b")

# The classes of words from which other names are put together.
_SCORE_WORD = "cps?|centipawns?|[a-z]*eval|evals|[a-z]*valuations?|bewertung|evaluacion|valutazione"
_VAGUE_SCORE_WORD = "[a-z]*score|scores|value|val|advantage"
_RESULT_WORD = "[a-z]*results?|[a-z]*outcome|wdl|winner|ergebnis|resultat|resultado|risultato"
_CHANCE_WORD = "prob|probability|winprob|winrate|expected|expectation"
_TARGET_WORD = "labels?|targets?|y|output"
_ENGINE_WORD = "stockfish|sf|lc|leela|komodo|engine|nnue|teacher"
_PLAIN_WORD = (
    r"\d+|d|v|at|in|of|the|depth|nodes|search|static|deep|final|raw|true|best|root|position|pos|game|pawns?|units?|"
    f"numeric|num|int|float|{_TARGET_WORD}|{_ENGINE_WORD}"
)
_OTHER_POSITION_WORD = "after|next|prev|previous|child|parent|ply|plies|threat"
_OTHER_MEASURE_WORD = (
    "loss|diff|difference|delta|change|swing|gain|error|std|deviation|variance|time|ms|seconds|clock|count|id|index|"
    "rating|elo|popularity|accuracy|complexity|material|mobility|safety|source|version|reason|name"
)
_COUNTER_WORD = "[a-z]*depth|k?nodes|ply|plies|moves?|halfmove|fullmove|number|nb|pieces|phase|turn|side|game|round"
_QUALIFIERS = {
    "score_type": rf"(?:{_SCORE_WORD}|{_VAGUE_SCORE_WORD}) (?:type|kind|unit)s?$",
    "lowerbound": "lower ?bound",
    "upperbound": "upper ?bound",
    "bound": r"\bbound\b",
    "multipv": r"^(?:multi ?pv|(?:pv|line|move) (?:rank|index))\b",
    "view": r"^(?:(?:score|eval|cp|result|label) )?(?:pov|perspective|point of view)$",
}


def plain_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _words(name: str) -> str:
    """Split a name such as `sf16_staticEval` into words, with a space between each two."""
    return " ".join(re.findall(r"[a-z]+|[0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _has(name: str, word: str) -> bool:
    return bool(re.search(rf"\b(?:{word})\b", _words(name)))


def view_of(name: str) -> str | None:
    """Return the point of view in a name. A remark on the signs, such as (negative = Black), does not give one."""
    named = [view for view, pattern in _VIEWS.items() if _has(name, pattern)]
    return named[0] if len(named) == 1 and not re.search(r"=|<|\b(?:neg|minus|if|means)", name.lower()) else None


def _role_without_view(name: str) -> str | None:
    return _ROLE_OF_NAME.get(plain_name(name)) or _ROLE_OF_NAME.get(plain_name(re.sub(r"[(\[].*", "", name)))


def role_of_name(name: str) -> str | None:
    """Return the role of a usual name, which may have a remark or a view, as in `Score (d12)` or `score_stm`."""
    if role := _role_without_view(name):
        return role
    role = _role_without_view(_VIEW_WORDS.sub("", _words(name))) if view_of(name) else None
    return role if role in ("cp", "mate", "result") else None


def plainness(name: str) -> int:
    """Rank a name by its point of view. Of a label that is given in several views, the lowest rank is read."""
    return 0 if _role_without_view(name) else 1 + list(_VIEWS).index(view_of(name) or "black")


def suggested_role(name: str) -> str | None:
    """Return the label that an unusual name hints at: cp, mate, result, or `label` for any of them."""
    if _has(name, _OTHER_MEASURE_WORD):
        return None
    any_score_word = f"{_SCORE_WORD}|{_VAGUE_SCORE_WORD}|{_CHANCE_WORD}"
    for role, word in (("mate", "mate|ismate|dtm"), ("result", _RESULT_WORD), ("cp", any_score_word)):
        if _has(name, word):
            return role
    is_bare = re.fullmatch(rf"(?:(?:{_TARGET_WORD}|{_ENGINE_WORD}|d|depth|\d+) ?)+", _words(name))
    return "label" if is_bare and _has(name, f"{_TARGET_WORD}|{_ENGINE_WORD}") else None


def is_doubtful(name: str) -> bool:
    """Return whether a name that hints at a label could also mean something else, as `puzzle_score` could."""
    if _has(name, f"{_OTHER_POSITION_WORD}|{_CHANCE_WORD}|dtm"):
        return True
    if _has(name, f"{_SCORE_WORD}|{_RESULT_WORD}|mate|ismate"):
        return False
    return bool(re.sub(rf"\b(?:{_VAGUE_SCORE_WORD}|{_PLAIN_WORD})\b", "", _VIEW_WORDS.sub("", _words(name))).strip())


def is_other_measure(name: str) -> bool:
    """Return whether a name is that of a number which data sets often hold beside their labels."""
    return _has(name, f"{_OTHER_MEASURE_WORD}|{_COUNTER_WORD}")


def is_anonymous(name: str) -> bool:
    """Return whether a program made the name up, as R does with V1 and pandas with 0."""
    return bool(re.fullmatch(r"(?:v|x|c|f|col|column|field|var|unnamed)?\d*", plain_name(name)))


def qualifier_of(name: str) -> str | None:
    """Return the role of a column that says what the number in another column means."""
    return next((role for role, pattern in _QUALIFIERS.items() if re.search(pattern, _words(name))), None)


def views_in_names(path: str, names: Mapping[str, str], reading: Reading) -> dict[str, str]:
    """Return score_pov and result_pov, as far as the names of the label columns give them."""
    views = {}
    for key, roles in (("score_pov", ("cp", "mate")), ("result_pov", ("result",))):
        named = {view: names[role] for role in roles if role in names and (view := view_of(names[role]))}
        if named and not getattr(reading, key):
            if "black" in named or len(named) > 1:
                problem = f"{' and '.join(map(repr, named.values()))} must be for White or for the side to move"
                raise DataError(f"{path}: {problem}; rewrite the labels, or set {option(key)} if the name misleads")
            views[key] = next(iter(named))
    return views


def unit_in_name(name: str) -> dict[str, int]:
    """Return the evidence about the unit that the name of the score column gives."""
    plain = plain_name(name)
    if "cp" in plain or "centipawn" in plain:
        return {"named_cp": 1}
    return {"named_pawns": 1} if "pawns" in plain else {}


def id_among(names: Iterable[str]) -> str | None:
    """Return the name of the column that identifies a row, if there is one."""
    return next((name for name in names if plain_name(name) in ("id", "puzzleid")), None)
