"""The rules by which the search skips moves, or gives them less depth.

Margins of score are in the common unit of `scale`, and margins of material in that of `board.exchanges`.
"""

from typing import Any

import numpy as np

from chesseval.board.attacks import PAWN_ATTACKS, piece_attacks
from chesseval.board.exchanges import wins_at_least
from chesseval.board.positions import KING, MATE_THRESHOLD, PAWN
from chesseval.board.state import COLOUR, TURN, kind_at, occupancy
from chesseval.play.engine.tree import NO_SCORE, node_at
from chesseval.runtime.jit import Array, inline

_LOGS = np.log(np.arange(64).clip(min=1))
_REDUCTIONS = (1024 * (0.9 + np.outer(_LOGS, _LOGS) / 2.3)).astype(np.int32)  # in 1/1024 ply, by depth and move number
CHECKS_DEPTH = 4  # From this depth on, a check is never futile, since it may mate.
VERIFIED_DEPTH = 10  # From this depth on, a search without the null move must confirm its cutoff, in case of zugzwang.


@inline
def is_mate(value: int) -> bool:
    return abs(value) >= MATE_THRESHOLD


@inline
def is_improving(tree: Any, ply: int) -> bool:
    """Return whether the static score is higher than on this side's last turn out of check."""
    earlier = node_at(tree, ply - 2).static
    return node_at(tree, ply).static > (earlier if earlier != NO_SCORE else node_at(tree, ply - 4).static)


@inline
def is_far_ahead(estimate: int, beta: int, depth: int, improving: bool) -> bool:
    """Reverse futility: near the leaves, a large lead is taken to hold."""
    return depth <= 8 and estimate - 70 * (depth - improving) >= beta


@inline
def null_move_reduction(node: Any, estimate: int, beta: int, depth: int) -> int:
    """Return the plies to take off after a null move, or 0 to make none. With only pawns, zugzwang is too likely."""
    state = node.state
    has_pieces = state[COLOUR + (state[TURN] & 1)] & ~(state[PAWN] | state[KING]) != 0
    if depth < 3 or estimate < beta or not node.move or not has_pieces:
        return 0
    return 4 + depth // 3 + min((estimate - beta) // 200, 3)


@inline
def is_too_late(number: int, depth: int, improving: bool) -> bool:
    """Late move pruning: after so many moves, the quiet ones are skipped."""
    return number >= (3 + depth * depth) >> (not improving)


@inline
def is_futile(node: Any, alpha: int, depth: int) -> bool:
    """Futility: near the leaves, a quiet move is taken not to make up a large deficit."""
    return depth <= 8 and not node.checkers and node.static + 150 + 90 * depth <= alpha


@inline
def gives_check(state: Array, move: int) -> bool:
    """Return whether the piece that moves then attacks the enemy king. Discovered checks are overlooked."""
    kind, target, turn = kind_at(state, move & 63), move >> 6 & 63, state[TURN] & 1
    attacks = PAWN_ATTACKS[turn, target] if kind == PAWN else piece_attacks(kind, target, occupancy(state))
    return attacks & state[KING] & ~state[COLOUR + turn] != 0


@inline
def loses_too_much(node: Any, move: int, quiet: bool, depth: int) -> bool:
    """Pruning by static exchanges: the less depth is left, the less material a move may give away."""
    return not wins_at_least(node.state, move, -20 * depth * depth if quiet else -90 * depth)


@inline
def base_reduction(depth: int, number: int) -> int:
    """Return the usual reduction of a late move, in 1/1024 ply."""
    return _REDUCTIONS[min(depth, 63) & 63, min(number, 63) & 63]


@inline
def late_move_reduction(depth: int, number: int, quiet: bool, history: int, doubts: int) -> int:
    """Return the plies to take off a move. Each of the `doubts` is a sign that the node's later moves will fail."""
    usual = base_reduction(depth, number)
    reduction = (usual - history // 10 if quiet else usual * 2 // 3 - 1024) + 1024 * doubts
    return max(min(reduction >> 10, depth - 2), 0)
