"""Test suites: EPD positions with the best moves (`bm`) to find, or the moves to avoid (`am`)."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import chess

from chesseval.errors import DataError, option
from chesseval.formats.epd import operations
from chesseval.formats.tables.contents import fits
from chesseval.formats.tables.sniff import BOARD, SAMPLE_LINES, head_lines
from chesseval.play.analysis import analysed
from chesseval.play.book import board_of
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool
from chesseval.runtime.progress_bar import progress_bar
from chesseval.storage.paths import name_of
from chesseval.storage.text import read_text_head, text_blocks

log = logging.getLogger(__name__)

MAX_POSITIONS = 1_000_000


class Problem(NamedTuple):
    id: str
    group: str
    board: chess.Board
    best: list[chess.Move]
    avoided: list[chess.Move]


def _named_moves(found: dict[str, str], opcode: str) -> list[str]:
    """Return the moves of an opcode as they are spelt. `bm #2` is a score, and no move."""
    words = re.split(r"[\s,]+", found.get(opcode, ""))
    return [word.rstrip("!?") for word in words if word.strip("!?") and not re.fullmatch(r"#.*|e\.?p\.?|or", word)]


def _has_moves(found: dict[str, str]) -> bool:
    return bool(_named_moves(found, "bm") or _named_moves(found, "am"))


def _has_label(found: dict[str, str]) -> bool:
    return "ce" in found or ("c9" in found and fits("result", (found["c9"],)))


def is_suite(path: str) -> bool:
    """Say whether a file's first rows have moves to find. Rows that have scores or results too are training data."""
    lines = head_lines(read_text_head(path)[0][:16384])[:SAMPLE_LINES]
    rows = list(filter(None, map(operations, lines)))
    return any(map(_has_moves, rows)) and 2 * sum(map(_has_label, rows)) <= len(rows)


def _move(board: chess.Board, word: str) -> chess.Move:
    """Parse a move in SAN, in long algebraic notation or in UCI."""
    try:
        move = board.parse_uci(word) if re.fullmatch("([a-h][1-8]){2}[nbrq]?", word) else board.parse_san(word)
    except chess.AmbiguousMoveError:
        raise ValueError(f"the move {word[:20]!r} is ambiguous") from None
    except ValueError:
        move = chess.Move.null()
    if not move:
        raise ValueError(f"{word[:20]!r} is no legal move")
    return move


def _problem(found: dict[str, str], file: str, number: int) -> Problem:
    if not found:
        raise ValueError("this is no EPD: a FEN of four fields, and then opcodes")
    if not (board := board_of(found["fen"])).is_valid():
        raise ValueError("the position is not legal")
    best, avoided = ([_move(board, word) for word in _named_moves(found, opcode)] for opcode in ("bm", "am"))
    name = found.get("id") or f"{file}:{number}"
    numbered = re.fullmatch(r"(.*[^\d\s.:#_-])[\s.:#_-]*\d+", found.get("id", ""))
    return Problem(name, numbered[1] if numbered else file, board, best, avoided)


def _lines(path: str) -> Iterator[tuple[int, str]]:
    for block, data in text_blocks(path):
        yield from enumerate(data.decode(errors="replace").split("\n")[: block.rows], block.first)


def read_suite(paths: Iterable[str], skip_bad_rows: bool) -> list[Problem]:
    """Read the rows that have a `bm` or an `am`. Lines without a board, such as comments, are passed over."""
    problems: list[Problem] = []
    for path in paths:
        without_moves = 0
        for number, line in _lines(path):
            if line.lstrip().startswith(("#", "%", "//", ";")) or not (BOARD.search(line) or " bm " in line):
                continue
            try:
                problem = _problem(operations(line), name_of(path), number)
            except ValueError as error:
                fault = f"{path}, line {number}: {str(error)[:200]}"
                if not skip_bad_rows:
                    raise DataError(f"{fault}\n{option('skip_bad_rows')} skips such rows") from None
                log.warning("skipped %s", fault)
                continue
            if problem.best or problem.avoided:
                problems.append(problem)
            else:
                without_moves += 1
            if len(problems) > MAX_POSITIONS:
                raise DataError(f"{path}, line {number}: the limit for a suite is {MAX_POSITIONS:,} positions")
        if without_moves:
            log.warning("%s: left out %s rows without a move in bm or am", path, f"{without_moves:,}")
    return problems


def solve(pool: PlayerPool, problems: list[Problem], limit: Limit, workers: int) -> dict[str, Any]:
    """Search each problem. It is solved if the move is one of its best, if it has any, and none to avoid."""
    rows = []
    groups: dict[str, dict[str, int]] = {}
    with closing(analysed(pool, (problem.board.copy() for problem in problems), limit, workers)) as choices:
        for problem, choice in zip(problems, progress_bar("pos", choices, total=len(problems)), strict=True):
            assert choice, "a problem has a legal move"
            board = problem.board
            is_solved = choice.move not in problem.avoided and (not problem.best or choice.move in problem.best)
            cp = None if choice.cp is None else round(choice.cp if board.turn else -choice.cp)
            row = {"id": problem.id, "fen": board.fen(), "solved": is_solved, "move": board.san(choice.move)}
            wanted = {"bm": list(map(board.san, problem.best)), "am": list(map(board.san, problem.avoided))}
            rows.append(row | wanted | {"cp": cp, "depth": choice.depth})
            counts = groups.setdefault(problem.group, {"solved": 0, "positions": 0})
            counts["solved"] += is_solved
            counts["positions"] += 1
    solved = sum(counts["solved"] for counts in groups.values())
    return {"solved": solved, "positions": len(rows), "groups": groups, "rows": rows}
