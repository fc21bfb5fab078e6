"""A game between two built-in engines, in compiled code. It holds no GIL, so threads of such games fill all cores."""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chesseval.board.state import TURN
from chesseval.play.engine.driver import ABORTED, DEEPER, advance, begin, in_centipawns, iterate, search_limits
from chesseval.play.engine.searcher import Searcher
from chesseval.play.player import Limit
from chesseval.play.referee import is_for_tables, record
from chesseval.runtime.jit import Array, kernel

_NODES_AT_ONCE = 250_000  # nodes between two chances to abandon the game
_STRETCHES = (1, 1, 20)  # plies between two returns to Python; the single ones are timed, for the speed of each side


@kernel
def _play_on(white: Any, black: Any, self_play: bool, sheet: Any, limits: Array, plies: int, scratch: Array) -> int:
    """Play until the game ends, reaches the tablebase or is due a pause. Returns the nodes searched.

    `limits` is [colour][nodes, soft nodes, depth].
    """
    spent = 0
    for _ in range(plies):
        turn = sheet.states[0, TURN]
        tree = black if turn else white
        begin(tree)
        reached, outcome = 0, DEEPER
        while outcome == DEEPER and reached < limits[turn, 2] and tree.nodes < limits[turn, 1]:
            outcome = iterate(tree, reached + 1, limits[turn, 0])
            reached += outcome != ABORTED
        move = tree.best_move
        spent += tree.nodes
        record(sheet, move, in_centipawns(tree, tree.best_score), reached)
        advance(white, sheet.opening, move)
        if not self_play:
            advance(black, sheet.opening, move)
        if sheet.ending or spent >= _NODES_AT_ONCE or is_for_tables(sheet, scratch):
            break
    return spent


def duel(white: Searcher, black: Searcher, sheet: Any, limits: Sequence[Limit]) -> Iterator[None]:
    """Fill a new sheet with the moves that `Searcher.search` would choose, and yield after every few."""
    numbers = np.array([search_limits(limit.nodes, limit.soft_nodes, limit.depth) for limit in limits])
    arguments = white.tree, black.tree, white is black, sheet, numbers
    for searcher in (white, black):
        advance(searcher.tree, sheet["opening"], 0)
    _play_on(*arguments, 0, np.empty(4, np.int64))  # The first call loads the code, and must not be timed.
    for plies in itertools.cycle(_STRETCHES):
        if sheet["ending"]:
            return
        turn, started = sheet["states"][0, TURN], time.thread_time()
        nodes = _play_on(*arguments, plies, np.empty(4, np.int64))
        if plies == 1:
            sheet["seconds"][turn] += time.thread_time() - started
            sheet["nodes"][turn] += nodes
        white.check()
        black.check()
        yield
