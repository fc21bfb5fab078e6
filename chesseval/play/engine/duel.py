"""A game between two built-in engines, in compiled code. It holds no GIL, so threads of such games fill all cores."""

from collections.abc import Callable
from typing import Any

from chesseval.board.state import TURN
from chesseval.play.engine.search import DEEPER, Engine, advance, in_centipawns, iterate, search_limits
from chesseval.play.engine.searcher import Searcher
from chesseval.play.player import Limit
from chesseval.play.referee import record
from chesseval.runtime.jit import kernel

_NODES_AT_ONCE = 250_000  # between two chances to give the game up


@kernel
def _play_on(white: Engine, black: Engine, alone: bool, sheet: Any, nodes: int, depth: int) -> None:
    spent = 0
    while not sheet.ending and spent < _NODES_AT_ONCE:
        mover = black if sheet.states[0, TURN] else white
        for reached in range(1, depth + 1):
            if iterate(mover, reached, nodes) != DEEPER:
                break
        move, spent = mover.tree.best_move, spent + mover.tree.nodes
        record(sheet, move, in_centipawns(mover, mover.tree.best_score))
        advance(white, sheet.opening, move)
        if not alone:
            advance(black, sheet.opening, move)


def duel(white: Searcher, black: Searcher, sheet: Any, limit: Limit, abandoned: Callable[[], bool]) -> None:
    """Fill a new sheet with the moves that `Searcher.search` would choose. `limit` must hold no time."""
    for searcher in (white, black):
        advance(searcher.engine, sheet["opening"], 0)
    while not sheet["ending"] and not abandoned():
        _play_on(white.engine, black.engine, white is black, sheet, *search_limits(limit.nodes, limit.depth))
        white.check()
        black.check()
