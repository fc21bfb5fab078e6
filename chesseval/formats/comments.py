"""The scores in PGN comments. docs/data.md has a table of the dialects.

Row k of a game has the comment that follows move k. An engine's score there is of the position before that move, row
k - 1; a tag's is of row k itself.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from chesseval.board.positions import MATE_CP, mate_cp
from chesseval.formats.tables.cells import chessbase_cp
from chesseval.runtime.jit import Array

_PAWNS, _MATE = r"[+-]?[0-9]+[.,][0-9]+", r"[+-]?M[0-9]{1,4}"
_TIME = r"(?:\s+(?<time>[0-9][0-9.,:]*))?"
_CUTECHESS = rf"(?:^|\s)(?<score>{_PAWNS}|{_MATE})/(?<depth>[0-9]+){_TIME}"
_OPENBENCH = rf"^\s*(?<score>{_PAWNS}|{_MATE}) +(?<depth>[0-9]+)/[0-9]+{_TIME}"
_INTEGER_CP = r"^\s*(?<score>[+-]?[0-9]+)/(?<depth>[0-9]+)(?:\s+(?<time>[0-9][0-9.]*)m?s)?\s*(?:$|,)"
_BARE = rf"^\s*(?<score>[+-]?[0-9]+\.[0-9]+|{_MATE})\s*(?:$|,\s*[A-Za-z])"
_TCEC = r"\bwv=\s*(?<score>[+-]?[0-9]+(?:\.[0-9]+)?|[+-]?(?:M#?|#)-?[0-9]{1,4})"
_EVAL = r"\[%eval\s+(?<score>#?[+-]?[0-9]+(?:\.[0-9]+)?)(?:\s*,\s*(?<depth>-?[0-9]+))?"
_PROFILE = re.compile(r"\[%evp\s+([^\]]*)\]")
_NO_SCORES = r"\[%(?:clk|emt|egt|mct|cal|csl|timestamp|tqu|mdl|evp|c_)[^\]]*\]|^\s*(?:book|unknown).*|[0-9.,:]+ ?m?s\b"
_NUMBER = r"(?:^|[^\w.:/-])[+-]?[0-9]+(?:[.,][0-9]+)?(?:$|[^\w.:-])"


class Scores(NamedTuple):
    """Each array has a score for each row, in centipawns or as a mate, and NaN where there is none."""

    engine: Array  # as engines wrote them: for the side to move, unless the user says otherwise
    white: Array
    chessbase: Array  # for White, unless the user says otherwise
    doubts: dict[str, tuple[int, str]]  # by topic: a row, and a warning


class _Matches(NamedTuple):
    rows: Array
    cells: pl.DataFrame

    def numbers(self, name: str = "score") -> Array:
        text = self.cells[name].str.replace(",", ".", literal=True).str.replace_all("[M#:]", "")
        return text.cast(pl.Float64, strict=False).to_numpy()

    def has(self, pattern: str) -> Array:
        return self.cells["score"].str.contains(pattern).to_numpy()

    def only(self, keep: Array) -> "_Matches":
        return _Matches(self.rows[keep], self.cells.filter(keep))

    def is_unsearched(self) -> Array:
        """Return, for each score, whether it is a zero with a depth of at most 1 and no time."""
        return (self.numbers() == 0) & (self.numbers("depth") <= 1) & (self.numbers("time") == 0) & ~self.has("[M#]")


class _CommentReader:
    def __init__(self, comments: pl.Series, game: Array, black: Array) -> None:
        self._comments, self._game, self._black = comments, game, black
        self._follows_a_move = np.diff(game, prepend=-1) == 0
        self.unread = comments.str.contains("[0-9]").to_numpy().copy()
        engine, white, chessbase = np.full((3, len(game)), np.nan)
        self.scores = Scores(engine, white, chessbase, doubts={})

    def _find(self, pattern: str, after_a_move: bool = True) -> _Matches:
        rows = np.flatnonzero(self.unread & (self._follows_a_move | (not after_a_move)))
        cells = self._comments.gather(rows).str.extract_groups(pattern).struct.unnest()
        return _Matches(rows, cells).only(cells["score"].is_not_null().to_numpy())

    def _games_with(self, rows: Array) -> Array:
        """Return, for every row, how many of `rows` are in its game."""
        return np.bincount(self._game[rows], minlength=self._game[-1] + 1)[self._game]

    def _is_book(self, rows: Array, unsearched: Array, depth: Array) -> Array:
        """Return which `unsearched` zeros are book moves. After a side's first search, one at depth 1 is a draw."""
        side = 2 * self._game[rows] + self._black[rows]
        first_search = np.full(2 * self._game[-1] + 2, len(self._game))
        np.minimum.at(first_search, side[~unsearched], rows[~unsearched])
        return unsearched & ((depth < 1) | (rows < first_search[side]))

    def _without_book(self, found: _Matches, cp: Array) -> Array:
        return np.where(self._is_book(found.rows, found.is_unsearched(), found.numbers("depth")), np.nan, cp)

    def _engine_cp(self, found: _Matches, counts_moves: Array | bool = False, flipped: Array | bool = False) -> Array:
        """Return centipawns. Mates count plies, unless one in the game cannot: the side to move mates in odd plies."""
        numbers, is_mate = found.numbers(), found.has("[M#]")
        wins = ~np.signbit(numbers) ^ flipped
        impossible = is_mate & (np.abs(numbers) % 2 != wins) & (numbers != 0)
        in_moves = counts_moves | (self._games_with(found.rows[impossible])[found.rows] > 0)
        plies = np.where(in_moves, np.maximum(2 * np.abs(numbers) - wins, 0), np.abs(numbers))
        self.unread[found.rows] = False
        return np.where(is_mate, np.copysign(MATE_CP - np.minimum(plies, 1000), numbers), _from_pawns(numbers))

    def read_tags(self) -> None:
        found = self._find(_EVAL, after_a_move=False)
        numbers, is_mate = found.numbers(), found.has("#")
        is_integer = ~found.has("[.#]") & found.cells["depth"].is_not_null().to_numpy()
        cp = np.where(is_mate, np.where(numbers == 0, np.nan, mate_cp(numbers)), _from_pawns(numbers))
        self.scores.white[found.rows[~is_integer]] = cp[~is_integer]
        no_time = self._comments.gather(found.rows).str.contains(r"%emt\s+[0:.]+\s*\]").to_numpy()
        depth = found.numbers("depth")
        searched = is_integer & ~self._is_book(found.rows, (numbers == 0) & (depth <= 1) & no_time, depth)
        self.scores.chessbase[found.rows[searched]] = chessbase_cp(numbers[searched])
        self.unread[found.rows] = False

    def read_profiles(self) -> None:
        """Read [%evp] lists, which have a score for each ply. The score of a single move takes precedence."""
        for row in self._comments.str.contains("%evp", literal=True).arg_true():
            first, end = np.searchsorted(self._game, [self._game[row], self._game[row] + 1])
            listed = _PROFILE.search(self._comments[row])
            cells = pl.Series("".join(listed[1].split()).split(",") if listed else [""]).cast(pl.Int32, strict=False)
            if cells.has_nulls() or len(cells) < 3 or cells[0] < 0 or cells[1] - cells[0] != len(cells) - 3:
                self.scores.doubts.setdefault("evp", (row, "a [%evp] list is damaged, and is passed over"))
                continue
            own = self.scores.white[min(first + cells[0], end) : min(first + cells[1] + 1, end)]
            np.copyto(own, chessbase_cp(cells[2 : 2 + len(own)].to_numpy()), where=np.isnan(own))

    def read_tcec(self) -> None:
        found = self._find(_TCEC)
        comments = self._comments.gather(found.rows)
        depth, time = comments.str.extract(r"\bd=\s*([0-9]+)"), comments.str.extract(r"\bmt=\s*([0-9:.]+)")
        found = found._replace(cells=found.cells.with_columns(depth=depth, time=time))
        cp = self._engine_cp(found, flipped=self._black[found.rows - 1])
        self.scores.white[found.rows - 1] = self._without_book(found, cp)

    def read_engines(self) -> None:
        found, in_cp = self._find(_CUTECHESS), self._find(_INTEGER_CP)
        has_others = self._games_with(np.append(in_cp.rows, found.rows[found.has("M")]))[in_cp.rows] > 1
        in_cp = in_cp.only(has_others | in_cp.cells["time"].is_not_null().to_numpy())  # a single 1/2 is a result
        self.scores.engine[in_cp.rows - 1] = self._without_book(in_cp, in_cp.numbers())
        self.unread[in_cp.rows] = False
        counts_moves = self._games_with(np.append(in_cp.rows, found.rows[found.has("^M")]))[found.rows] > 0
        self.scores.engine[found.rows - 1] = self._without_book(found, self._engine_cp(found, counts_moves))
        found = self._find(_OPENBENCH)
        self.scores.engine[found.rows - 1] = self._without_book(found, self._engine_cp(found))

    def read_bare(self) -> None:
        """Read comments that are only a number. Skip games in which none has a sign, since they could be times."""
        found = self._find(_BARE)
        found = found.only(self._games_with(found.rows[found.has("^[+-]")])[found.rows] > 0)
        self.scores.engine[found.rows - 1] = self._engine_cp(found)
        for row in found.rows[:1].tolist():
            self.scores.doubts["bare"] = row, f"the comment {self._quoted(row)} does not say whose score it is"

    def warn_of_unread(self) -> None:
        rows = np.flatnonzero(self.unread & self._follows_a_move)
        numbered = self._comments.gather(rows).str.replace_all(_NO_SCORES, "").str.contains(_NUMBER).to_numpy()
        for row in rows[numbered][:1].tolist():
            warning = f"the comment {self._quoted(row)} is in no known dialect, and gives no score"
            self.scores.doubts["unread"] = row, warning

    def _quoted(self, row: int) -> str:
        return repr(f"{{{self._comments[row].strip()[:80]}}}")


def _from_pawns(pawns: Array) -> Array:
    return np.round(100 * pawns.clip(-327.67, 327.67), 6)


def scores_in(comments: pl.Series, text: bytes, game: Array, black: Array) -> Scores:
    """Return the scores in the comments. `text` is all the comments; `game` numbers each row's game from 0."""
    reader = _CommentReader(comments, game, black)
    for mark, read in (
        (b"%eval", reader.read_tags),
        (b"wv=", reader.read_tcec),
        (b"/", reader.read_engines),
        (b"%evp", reader.read_profiles),
        (b"", reader.read_bare),
        (b"", reader.warn_of_unread),
    ):
        if mark in text and (mark == b"%evp" or reader.unread.any()):
            read()
    return reader.scores
