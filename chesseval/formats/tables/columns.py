"""Which column of a table is which: by its name, or else by what it holds."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.tables.cells import BAD, NUMBER, parse_result, parse_score
from chesseval.formats.tables.evidence import option

_NAMES = {
    "fen": "fen fens epd position positions board pos fenstring",
    "cp": "cp cps centipawn centipawns score scores eval evals evaluation evaluations value pawns "
    "scorecp cpscore evalcp cpeval evaluationcp scorepawns evalpawns stockfisheval sfeval engineeval",
    "mate": "mate matein",
    "result": "result results outcome wdl gameresult gameoutcome winner res",
    "move": "move bestmove uci bm line pv",
}
_ROLE_OF_NAME = {name: role for role, names in _NAMES.items() for name in names.split()}
_VIEWS = {"white": "whites?|wpov", "stm": "stm|side to move|movers?|relative", "black": "blacks?"}
_VIEW_WORDS = re.compile(rf"\b(?:{'|'.join(_VIEWS.values())}|pov|view|perspective|for|from|s)\b")
_UCI_MOVE = re.compile(r"\s*([a-h][1-8]){2}[nbrq]?\s*")


def plain_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _view_of(name: str) -> str | None:
    """A remark that explains the signs, such as (negative = Black), names none."""
    words = _words(name)
    named = [view for view, pattern in _VIEWS.items() if re.search(rf"\b(?:{pattern})\b", words)]
    return named[0] if len(named) == 1 and not re.search(r"=|<|\b(?:neg|minus|if|means)", name.lower()) else None


def _role_without_view(name: str) -> str | None:
    return _ROLE_OF_NAME.get(plain_name(name)) or _ROLE_OF_NAME.get(plain_name(re.sub(r"[(\[].*", "", name)))


def role_of_name(name: str) -> str | None:
    """Also for a name with a remark or a view, such as `Score (d12)` or `score_stm`."""
    if role := _role_without_view(name):
        return role
    role = _role_without_view(_VIEW_WORDS.sub("", _words(name))) if _view_of(name) else None
    return role if role in ("cp", "mate", "result") else None


def views_in_names(path: str, names: Mapping[str, str], reading: Reading) -> dict[str, str]:
    """score_pov and result_pov, as far as the names of the columns in each role give them."""
    views = {}
    for key, roles in (("score_pov", ("cp", "mate")), ("result_pov", ("result",))):
        named = {view: names[role] for role in roles if role in names and (view := _view_of(names[role]))}
        if named and not getattr(reading, key):
            if "black" in named or len(named) > 1:
                problem = f"{' and '.join(map(repr, named.values()))} must be for White or for the side to move"
                raise DataError(f"{path}: {problem}; rewrite the labels, or set {option(key)} if the name misleads")
            views[key] = next(iter(named))
    return views


def _undecided(path: str, why: str) -> DataError:
    return DataError(f"{path}: {why}. Give each column's role in {option('columns')}, such as fen,skip,cp,result")


def given_roles(path: str, columns: Sequence[str], width: int) -> dict[str, int]:
    if len(columns) > width:
        raise DataError(f"{path}: {option('columns')} names {len(columns)} columns, but there are {width}")
    return {role: index for index, role in enumerate(columns) if role != "skip"}


def roles_by_name(path: str, names: Sequence[str]) -> dict[str, int]:
    """Of a label that is given in several views, the plainest is taken."""

    def rank(name: str) -> int:
        return 0 if _role_without_view(name) else 1 + list(_VIEWS).index(_view_of(name) or "black")

    roles: dict[str, int] = {}
    labelled = [(rank(name), index, role) for index, name in enumerate(names) if (role := role_of_name(name))]
    for own, index, role in sorted(labelled):
        if role in roles and role != "move" and rank(names[roles[role]]) == own:
            raise _undecided(path, f"both {names[roles[role]]!r} and {names[index]!r} could be the {role}")
        roles.setdefault(role, index)
    plain = [plain_name(name) for name in names]
    if {"line", "depth", "mate"} <= set(plain):
        roles["depth"] = plain.index("depth")
    return roles


def unit_in_name(name: str) -> Counter[str]:
    """Evidence from the name of the score column."""
    plain = plain_name(name)
    if "cp" in plain or "centipawn" in plain:
        return Counter(named_cp=1)
    return Counter(named_pawns=1) if "pawns" in plain else Counter()


@lru_cache(4096)
def _kind_of(cells: tuple[str, ...]) -> str:
    """One of empty, result, either (only 0, 1, 2 and -1), soft (from 0 to 1), cp, index, move and text."""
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


def roles_by_content(path: str, rows: Sequence[Sequence[str]], fen: int) -> dict[str, int]:
    """For a table whose header is missing or names no label. `rows` is a sample."""
    kinds = {index: _kind_of(cells) for index, cells in enumerate(zip(*rows, strict=True)) if index != fen}
    roles = {"fen": fen}
    if "move" in kinds.values():
        roles["move"] = next(index for index, kind in kinds.items() if kind == "move")
        del kinds[roles["move"]]
    if len(kinds) > 2 or fen > 0:
        kinds = {index: kind for index, kind in kinds.items() if kind not in ("index", "text")}
    while len(kinds) > 2 and kinds[max(kinds)] == "empty":
        del kinds[max(kinds)]
    columns, found = list(kinds), list(kinds.values())
    if len(found) == 1:
        is_result = found[0] == "result" or (found[0] == "either" and len(rows) >= 10)
        return roles | {"result" if is_result else "cp": columns[0]}
    if len(found) == 2:
        # The usual order, unless the content says otherwise. What does not fit it is then reported by line.
        swapped = found[0] in ("result", "either", "soft") and found[1] in ("cp", "index")
        swapped |= found[0] == "result" and found[1] != "result"
        return roles | dict(zip(("result", "cp") if swapped else ("cp", "result"), columns, strict=True))
    if found:
        raise _undecided(path, f"{len(found)} columns could hold labels, and no header says which do")
    return roles
