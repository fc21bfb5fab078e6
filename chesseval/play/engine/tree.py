"""All that one searching thread works on, as one record of `TREE`, and the steps from node to node.

Scores are for the side to move, in the common unit of `scale`. A mate is `MATE_CP` less the plies from the root.
"""

from typing import Any

import numpy as np

from chesseval.board.bits import mix
from chesseval.board.movegen import MAX_MOVES
from chesseval.board.moves import play
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD, NO_SQUARE
from chesseval.board.rules import FIFTY_MOVES, lacks_material, legal_moves, repetition_key
from chesseval.board.state import (
    EN_PASSANT,
    HALFMOVE,
    STATE_SIZE,
    TURN,
    attackers,
    copy_state,
    in_check,
    kind_at,
    king_square,
    occupancy,
)
from chesseval.play.engine.accumulators import refresh, update
from chesseval.play.engine.head import score
from chesseval.play.engine.net import NET, PLIES
from chesseval.play.engine.table import TABLE, prefetch_entry
from chesseval.runtime.jit import Array, i64, inline, routine
from chesseval.runtime.simd import item

MAX_PLY = PLIES - 2
PAST = 128  # positions before the root that are remembered: more than the fifty-move rule allows
BEHIND = 4  # nodes before the root, so that any node can look back so far
INFINITE = MATE_CP + 1
NO_SCORE = -INFINITE  # the static score of a node in check
NO_ARRIVAL = 768
RANKS_AT_ONCE = 16
MAX_TRIED = 32
LIKENESSES, CORRECTION_SLOTS = 6, 1 << 14  # the shape of the correction history

_ORDERING = ("hash_move", "stage", "listed", "losing_count", "losing_taken", "tried_count")
NODE = np.dtype(
    [
        ("state", np.int64, STATE_SIZE),
        *((name, np.int64) for name in ("key", "checkers", "static", "has_sums", "is_verifying", *_ORDERING)),
        ("uncorrected", np.int64),  # the static score before its correction, as the table holds it
        ("correction_slots", np.int64, LIKENESSES),
        ("move", np.int64),  # the move that led here; 0 for a null move
        ("arrival", np.int64),  # 64 x the piece that made that move + its target, or NO_ARRIVAL
        ("tried", np.uint16, MAX_TRIED),  # the quiet moves that did not raise alpha
        ("line", np.uint16, PLIES),  # the principal variation, ended by 0
        ("moves", np.uint16, MAX_MOVES),
        ("ranks", np.int32, MAX_MOVES + RANKS_AT_ONCE),
        ("losing", np.uint16, MAX_MOVES),  # captures that lose material, and are tried last
    ],
    align=True,
)
HISTORIES = ("history", "continuations", "corrections")
TREE = np.dtype(
    [
        *((name, np.int64) for name in ("nodes", "node_limit", "stop", "depth", "best_move", "best_score")),
        ("prunes", np.int64),  # 0 for a full-width search, which misses no mate
        ("noise", np.int64),  # the most that is added to a static score or taken off it, to play weakly
        ("noise_seed", np.int64),
        ("scale", np.float64),  # from the net's own units to the common one
        ("cp_per_unit", np.float64),  # from the net's own units to centipawns
        ("table", TABLE),
        ("net", NET),
        ("keys", np.int64, PAST + PLIES),
        ("stack", NODE, BEHIND + PLIES),
        ("scratch_states", np.int64, (2, STATE_SIZE)),
        ("best_line", np.uint16, PLIES),
        ("root_nodes", np.int64, 4096),  # spent on each root move, by origin and target
        ("is_banned", np.uint8, 1 << 16),  # root moves that are not to be searched
        ("history", np.int16, (2, 4096)),  # by colour, origin and target
        ("continuations", np.int16, (NO_ARRIVAL + 1, 768)),  # by an earlier arrival and this one
        ("corrections", np.int16, (LIKENESSES, CORRECTION_SLOTS)),
    ],
    align=True,
)


@inline
def node_at(tree: Any, ply: int) -> Any:
    return tree.stack[np.uint64(BEHIND + ply)]


@inline
def arrival_of(state: Array, move: int) -> int:
    return 64 * (6 * (state[TURN] & 1) + kind_at(state, move & 63)) + (move >> 6 & 63)


@inline
def settle(tree: Any, ply: int) -> None:
    """Derive the rest of a node from its state."""
    node = node_at(tree, ply)
    node.key = tree.keys[np.uint64(PAST + ply)] = repetition_key(node.state)
    prefetch_entry(tree.table, node.key)
    turn = node.state[TURN] & 1
    node.checkers = attackers(node.state, king_square(node.state, turn), occupancy(node.state), turn ^ 1)
    node.has_sums = False


@routine
def enter(tree: Any, ply: int, move: int) -> bool:
    """Play a move into the next ply, unless it leaves the king in check."""
    before, child = node_at(tree, ply).state, node_at(tree, ply + 1)
    copy_state(before, child.state)
    play(child.state, move)
    if in_check(child.state, before[TURN] & 1):
        return False
    child.move, child.arrival = move, arrival_of(before, move)
    settle(tree, ply + 1)
    tree.nodes += 1
    return True


@inline
def enter_null_move(tree: Any, ply: int) -> None:
    child = node_at(tree, ply + 1)
    copy_state(node_at(tree, ply).state, child.state)
    child.state[TURN] ^= 1
    child.state[EN_PASSANT] = NO_SQUARE
    child.state[HALFMOVE] = 0  # No repetition reaches across a null move.
    child.move, child.arrival = 0, NO_ARRIVAL
    settle(tree, ply + 1)


@inline
def is_halted(tree: Any) -> bool:
    """Depth 1 is always completed, so that there is a move with a score."""
    return (tree.stop != 0 or tree.nodes >= tree.node_limit) and tree.depth > 1


@routine
def _is_mated(tree: Any, node: Any) -> bool:
    copy_state(node.state, tree.scratch_states[0])
    return node.checkers != 0 and legal_moves(tree.scratch_states, node.moves) == 0


@inline
def is_drawn(tree: Any, ply: int) -> bool:
    """A position is a repetition if it came once before inside the search, or twice in all."""
    node = node_at(tree, ply)
    if node.state[HALFMOVE] >= FIFTY_MOVES:
        return not _is_mated(tree, node)
    seen = 0
    for back in range(4, node.state[HALFMOVE] + 1, 2):
        if item(tree.keys, PAST + ply - back) == node.key:
            seen += 2 if back < ply else 1
    return seen >= 2 or lacks_material(node.state)


@inline
def _update_from(tree: Any, source_ply: int, ply: int) -> None:
    update(tree.net, node_at(tree, source_ply).state, node_at(tree, ply).state, source_ply, ply)
    node_at(tree, ply).has_sums = True


@routine
def own_score(tree: Any, ply: int) -> int:
    """Return the net's score in its own units. Accumulators are made only here, for the node and for its parent."""
    node = node_at(tree, ply)
    if not node.has_sums:
        if not node_at(tree, ply - 1).has_sums:  # The node's siblings will start from the parent too.
            known = ply - 2
            while not node_at(tree, known).has_sums:
                known -= 1
            _update_from(tree, known, ply - 1)
        _update_from(tree, ply - 1, ply)
    return score(tree.net, node.state, ply)


@inline
def refresh_root(tree: Any) -> None:
    root = node_at(tree, i64(0))
    for view in range(tree.net.views):
        refresh(tree.net, root.state, i64(0), view)
    root.has_sums = True


@inline
def static_score(tree: Any, ply: int) -> int:
    value = np.rint(own_score(tree, ply) * tree.scale)
    if tree.noise:
        value += mix(node_at(tree, ply).key ^ tree.noise_seed) % (2 * tree.noise + 1) - tree.noise
    return int(min(max(value, 1.0 - MATE_THRESHOLD), MATE_THRESHOLD - 1.0))


@inline
def extend_line(tree: Any, ply: int, move: int) -> None:
    """Make the node's principal variation this move and then the child's."""
    line, rest = node_at(tree, ply).line, node_at(tree, ply + 1).line
    line[0] = move
    for i in range(MAX_PLY):
        line[i + 1] = rest[i]
        if rest[i] == 0:
            break
