"""A game between two built-in engines, in compiled code. It holds no GIL, so threads of such games fill all cores."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chesseval.board.state import TURN
from chesseval.play.engine.search import CUT_OFF, DEEPER, Engine, advance, in_centipawns, iterate, search_limits
from chesseval.play.engine.searcher import Searcher
from chesseval.play.referee import is_for_tables, record
from chesseval.runtime.jit import Array, kernel

_NODES_AT_ONCE = 250_000  # between two chances to give the game up


@kernel
def _play_on(white: Engine, black: Engine, alone: bool, sheet: Any, limits: Array, scratch: Array) -> None:
    """`limits` is [colour][nodes, depth]."""
    spent = 0
    while not sheet.ending and spent < _NODES_AT_ONCE:
        turn, reached = sheet.states[0, TURN], 0
        mover, outcome = black if turn else white, DEEPER
        while outcome == DEEPER and reached < limits[turn, 1]:
            outcome = iterate(mover, reached + 1, limits[turn, 0])
            reached += outcome != CUT_OFF
        move, spent = mover.tree.best_move, spent + mover.tree.nodes
        record(sheet, move, in_centipawns(mover, mover.tree.best_score), reached)
        advance(white, sheet.opening, move)
        if not alone:
            advance(black, sheet.opening, move)
        if is_for_tables(sheet, scratch):
            return


def duel(
    white: Searcher, black: Searcher, sheet: Any, limits: Sequence[tuple[int | None, int | None]]
) -> Iterator[None]:
    """Fill a new sheet with the moves that `Searcher.search` would choose, with a pause after each few.

    `limits` are the nodes and the depth, for White and then for Black.
    """
    numbers = np.array([search_limits(nodes, depth) for nodes, depth in limits])
    for searcher in (white, black):
        advance(searcher.engine, sheet["opening"], 0)
    while not sheet["ending"]:
        _play_on(white.engine, black.engine, white is black, sheet, numbers, np.empty(4, np.int64))
        white.check()
        black.check()
        yield
