"""A game between two built-in engines, in compiled code. It holds no GIL, so threads of such games fill all cores."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chesseval.board.state import TURN
from chesseval.play.engine.search import ABORTED, DEEPER, Engine, advance, in_centipawns, iterate, search_limits
from chesseval.play.engine.searcher import Searcher
from chesseval.play.referee import is_for_tables, record
from chesseval.runtime.jit import Array, kernel

_NODES_AT_ONCE = 250_000  # nodes between two chances to abandon the game


@kernel
def _play_on(white: Engine, black: Engine, self_play: bool, sheet: Any, limits: Array, scratch: Array) -> None:
    """Play until the game ends, reaches the tablebase or is due a pause. `limits` is [colour][nodes, depth]."""
    spent = 0
    while not sheet.ending and spent < _NODES_AT_ONCE:
        turn = sheet.states[0, TURN]
        engine = black if turn else white
        reached, outcome = 0, DEEPER
        while outcome == DEEPER and reached < limits[turn, 1]:
            outcome = iterate(engine, reached + 1, limits[turn, 0])
            reached += outcome != ABORTED
        move = engine.tree.best_move
        spent += engine.tree.nodes
        record(sheet, move, in_centipawns(engine, engine.tree.best_score), reached)
        advance(white, sheet.opening, move)
        if not self_play:
            advance(black, sheet.opening, move)
        if is_for_tables(sheet, scratch):
            return


def duel(
    white: Searcher, black: Searcher, sheet: Any, limits: Sequence[tuple[int | None, int | None]]
) -> Iterator[None]:
    """Fill a new sheet with the moves that `Searcher.search` would choose, and yield after every few.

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
