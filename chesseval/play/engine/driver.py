"""The compiled entries to the search: setting the root, and one iteration of iterative deepening."""

from typing import Any

import numpy as np

from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.board.state import copy_state, unpack
from chesseval.play.engine.pruning import is_mate
from chesseval.play.engine.search import search
from chesseval.play.engine.tree import (
    BEHIND,
    INFINITE,
    NO_ARRIVAL,
    NO_SCORE,
    PAST,
    enter,
    is_halted,
    node_at,
    own_score,
    refresh_root,
    settle,
)
from chesseval.runtime.jit import Array, flag, i64, kernel

MAX_DEPTH = 100
UNLIMITED = 1 << 62
SOFT_OVERRUN = 16  # A search with a soft limit on its nodes is cut off at so many times that limit.
ABORTED, FINAL, DEEPER = range(3)  # An iteration was not completed, is the last worth making, or is neither.
_FIRST_WINDOW = 20
_MATE_DEPTH = 4  # A mate ends the search once the depth exceeds its length by this, since pruning hides shorter ones.


def search_limits(nodes: int | None, soft_nodes: int | None, depth: int | None) -> tuple[int, int, int]:
    """Return the three limits as numbers, whichever are given."""
    nodes = nodes or (soft_nodes and SOFT_OVERRUN * soft_nodes) or UNLIMITED
    return min(nodes, UNLIMITED), min(soft_nodes or UNLIMITED, UNLIMITED), min(depth or MAX_DEPTH, MAX_DEPTH)


@kernel
def advance(tree: Any, board: Array, move: int) -> int:
    """Set the root to a packed board or, given a legal move, play that there. Returns the net's own score of it."""
    root = node_at(tree, i64(0))
    if move:
        enter(tree, i64(0), move)
        copy_state(node_at(tree, i64(1)).state, root.state)
        for ply in range(-BEHIND, 1):
            node_at(tree, ply).arrival = node_at(tree, ply + 1).arrival
    else:
        unpack(board, root.state)
        for ply in range(-BEHIND, 1):
            node_at(tree, ply).arrival, node_at(tree, ply).static = NO_ARRIVAL, NO_SCORE
    for i in range(PAST):
        tree.keys[i] = tree.keys[i + 1] if move else 0
    settle(tree, i64(0))
    refresh_root(tree)
    return own_score(tree, i64(0))


@kernel
def begin(tree: Any) -> None:
    """Start a new search of the root."""
    tree.nodes = tree.best_move = tree.best_score = tree.best_line[0] = 0
    tree.table.age = (tree.table.age + 1) & 63
    for i in range(len(tree.root_nodes)):
        tree.root_nodes[i] = 0


@kernel
def iterate(tree: Any, depth: int, nodes: int) -> int:
    """Search one iteration, in aspiration windows around `best_score`. That and `best_move` are set as it goes."""
    tree.depth, tree.node_limit = depth, nodes
    window = _FIRST_WINDOW + tree.best_score**2 // 16_000 if depth >= 4 else 2 * INFINITE
    alpha, beta = max(tree.best_score - window, -INFINITE), min(tree.best_score + window, INFINITE)
    fail_highs = 0
    while True:
        value = search(tree, i64(0), max(depth - fail_highs * tree.prunes, 1), alpha, beta, flag(False))
        if is_halted(tree):
            return ABORTED
        if alpha < value < beta:
            break
        if value <= alpha:
            alpha, beta, fail_highs = max(value - window, -INFINITE), (alpha + beta + 1) // 2, 0
        else:
            beta, fail_highs = min(value + window, INFINITE), min(fail_highs + (not is_mate(value)), 3)
        window += window // 2
    is_settled = is_mate(value) and MATE_CP - abs(value) + _MATE_DEPTH < depth
    return FINAL if is_settled or not tree.best_move else DEEPER


@kernel
def in_centipawns(tree: Any, value: int) -> float:
    """Turn a score of the search back into the net's own centipawns."""
    if is_mate(value):
        return value
    return min(max(np.rint(value / tree.scale) * tree.cp_per_unit, 1.0 - MATE_THRESHOLD), MATE_THRESHOLD - 1.0)
