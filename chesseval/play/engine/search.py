"""Alpha-beta with a principal variation, quiescence, a transposition table, and move ordering.

Nothing is pruned by the static score, so no margin has to suit a net's scale. `tree` is one record of `TREE`.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.board.bits import shr
from chesseval.board.movegen import MAX_MOVES, list_moves
from chesseval.board.moves import PROMOTES, is_tactical, play
from chesseval.board.positions import KING, MATE_CP, MATE_THRESHOLD
from chesseval.board.rules import FIFTY_MOVES, lacks_material, repetition_key
from chesseval.board.state import (
    HALFMOVE,
    STATE_SIZE,
    TURN,
    attackers,
    copy_state,
    in_check,
    kind_at,
    occupancy,
    unpack,
)
from chesseval.inference.quantised import Quantised
from chesseval.play.engine.accumulators import make_root, update_accumulators
from chesseval.play.engine.head import score
from chesseval.play.engine.net import EngineNet, prepare
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import Array, flag, i64, inline, kernel, routine

MAX_DEPTH, MAX_PLY = 64, 96
QUIET_DEPTH = 4  # plies of quiescence in which any capture is tried
PAST = 128  # positions before the root that are remembered: more than the fifty-move rule allows
INFINITE = MATE_CP + 1
LOWER, UPPER = 1, 2  # what a stored score bounds; both for an exact one
ABORTED, FINAL, DEEPER = range(3)  # an iteration was not completed, is the last worth making, or is neither
_UNLIMITED = 1 << 62
_WORTH = np.array([1, 3, 3, 5, 9, 20])
_FIRST, _TACTICAL, _KILLER = 1 << 30, 1 << 29, 1 << 28

TREE = np.dtype(
    [
        *((name, np.int64) for name in ("nodes", "node_limit", "stop", "best_move", "best_score")),
        ("states", np.int64, (MAX_PLY + 2, STATE_SIZE)),
        ("keys", np.int64, PAST + MAX_PLY + 2),
        ("moves", np.int64, (MAX_PLY + 1, MAX_MOVES)),  # in the low 16 bits, with their order above
        ("killers", np.int64, MAX_PLY + 1),
        ("history", np.int32, (2, 4096)),
        ("lines", np.uint16, (MAX_PLY + 2, MAX_PLY + 2)),  # each ply's principal variation, ended by 0
    ],
    align=True,
)


class Engine(NamedTuple):
    """An engine holds all that one searching thread works on."""

    tree: Any
    net: EngineNet
    sums: Array  # int16 [ply][view][width]
    table: Array  # int64 [entry][2]
    cp_per_unit: float


def new_engine(net: Quantised, table: Array) -> Engine:
    prepared = prepare(net, MAX_PLY + 2)
    sums = aligned((MAX_PLY + 2, net.architecture.config.views, prepared.rows.shape[1]), np.int16)
    return Engine(np.zeros(1, TREE)[0], prepared, sums, table, net.cp_per_unit)


def search_limits(nodes: int | None, depth: int | None) -> tuple[int, int]:
    return min(nodes or _UNLIMITED, _UNLIMITED), min(depth or MAX_DEPTH, MAX_DEPTH)


@routine
def _enter(tree: Any, net: EngineNet, sums: Array, ply: int, move: int) -> bool:
    """Play a move into the next ply, unless it leaves the king in check."""
    before, after = tree.states[ply], tree.states[ply + 1]
    copy_state(before, after)
    play(after, move)
    if in_check(after, before[TURN]):
        return False
    update_accumulators(net, before, after, sums, ply + 1)
    tree.nodes += 1
    return True


@inline
def _halted(tree: Any) -> bool:
    return tree.stop != 0 or tree.nodes >= tree.node_limit


@inline
def _static(net: EngineNet, state: Array, sums: Array, ply: int) -> int:
    return min(max(score(net, state, sums, ply), 1 - MATE_THRESHOLD), MATE_THRESHOLD - 1)


@inline
def _repeats(tree: Any, ply: int) -> bool:
    """Return whether the position came once before inside the search, or twice in all."""
    seen = 0
    for back in range(4, min(tree.states[ply, HALFMOVE], PAST) + 1, 2):
        if tree.keys[PAST + ply - back] == tree.keys[PAST + ply]:
            seen += 2 if back < ply else 1
    return seen >= 2


@routine
def _ordered_moves(tree: Any, ply: int, first: int, only_tactical: bool) -> int:
    """List and rank the moves: the hash move, captures by victim and attacker, the killer, and the rest by history."""
    state, moves = tree.states[ply], tree.moves[ply]
    count = list_moves(state, moves, only_tactical)
    for i in range(count):
        move = moves[i]
        if move == first:
            order = _FIRST
        elif is_tactical(state, move):
            gain = _WORTH[kind_at(state, move >> 6 & 63)]
            gain += _WORTH[1 + (move >> 12 & 3)] if move >> 14 == PROMOTES else 0
            order = _TACTICAL + 32 * gain - _WORTH[kind_at(state, move & 63)]
        else:
            order = _KILLER if move == tree.killers[ply] else tree.history[state[TURN], move & 4095]
        moves[i] = order << 16 | move
    return count


@inline
def _take_best(moves: Array, start: int, count: int) -> int:
    best = start
    for i in range(start + 1, count):
        best = i if moves[i] > moves[best] else best
    moves[start], moves[best] = moves[best], moves[start]
    return moves[start] & 0xFFFF


@inline
def _loses_material(state: Array, move: int) -> bool:
    """Return whether the move captures a lesser piece that is defended."""
    origin, target = move & 63, move >> 6 & 63
    kind = kind_at(state, origin)
    if kind == KING or _WORTH[kind] <= _WORTH[kind_at(state, target)] or not shr(occupancy(state), target) & 1:
        return False
    return attackers(state, target, occupancy(state) ^ 1 << origin, 1 - state[TURN]) != 0


@routine
def _quiesce(tree: Any, net: EngineNet, sums: Array, ply: int, depth: int, square: int, alpha: int, beta: int) -> int:
    """Search captures. Past `depth`, only recaptures on `square` are tried, or a poor net would try every order."""
    state = tree.states[ply]
    if lacks_material(state) or _halted(tree):
        return 0
    checked = ply < MAX_PLY and in_check(state, state[TURN])
    best = ply - MATE_CP if checked else _static(net, state, sums, ply)
    if best >= beta or ply >= MAX_PLY:
        return best
    count = _ordered_moves(tree, ply, i64(0), not checked)
    for i in range(count):
        move = _take_best(tree.moves[ply], i, count)
        target = move >> 6 & 63
        wanted = checked or ((depth > 0 or target == square) and not _loses_material(state, move))
        if wanted and _enter(tree, net, sums, ply, move):
            best = max(best, -_quiesce(tree, net, sums, ply + 1, depth - 1, target, -beta, -max(alpha, best)))
            if best >= beta:
                break
    return best


@inline
def _from_here(value: int, ply: int) -> int:
    """Count a mate score from this ply instead of from the root. `-ply` converts it back."""
    if value >= MATE_THRESHOLD:
        return value + ply
    return value - ply if value <= -MATE_THRESHOLD else value


@inline
def _extend_line(tree: Any, ply: int, move: int) -> None:
    tree.lines[ply, 0] = move
    for i in range(MAX_PLY):
        tree.lines[ply, i + 1] = tree.lines[ply + 1, i]
        if tree.lines[ply + 1, i] == 0:
            break


@routine
def _search(tree: Any, net: EngineNet, sums: Array, table: Array, ply: int, depth: int, alpha: int, beta: int) -> int:
    state = tree.states[ply]
    key = tree.keys[PAST + ply] = repetition_key(state)
    tree.lines[ply, 0] = 0
    checked = in_check(state, state[TURN])
    if ply and (_repeats(tree, ply) or lacks_material(state) or (state[HALFMOVE] >= FIFTY_MOVES and not checked)):
        return 0
    depth += checked
    if depth <= 0 or ply >= MAX_PLY:
        return _quiesce(tree, net, sums, ply, i64(QUIET_DEPTH), i64(0), alpha, beta)

    # An entry holds the key, then move, bounds, depth and score in 16, 2, 14 and 32 bits.
    entry = table[shr(key, 32) * len(table) >> 32]
    stored = entry[1] if entry[0] == key else 0
    if beta - alpha == 1 and stored >> 18 & 0x3FFF >= depth and state[HALFMOVE] < 90:
        value = _from_here(stored >> 32, -ply)
        if stored >> 16 & (LOWER if value >= beta else UPPER):
            return value

    best, best_move, bounds = -INFINITE, stored & 0xFFFF, UPPER
    count = _ordered_moves(tree, ply, best_move, flag(False))
    for i in range(count):
        move = _take_best(tree.moves[ply], i, count)
        if not _enter(tree, net, sums, ply, move):
            continue
        if ply and state[HALFMOVE] >= FIFTY_MOVES:  # in check, but not mated
            return 0
        value = alpha + 1
        if best > -INFINITE:
            value = -_search(tree, net, sums, table, ply + 1, depth - 1, -alpha - 1, -alpha)
        if best == -INFINITE or alpha < value < beta:
            value = -_search(tree, net, sums, table, ply + 1, depth - 1, -beta, -alpha)
        if _halted(tree):
            return 0
        best = max(best, value)
        if value > alpha:
            alpha, best_move, bounds = value, move, LOWER | UPPER
            _extend_line(tree, ply, move)
            if ply == 0:
                tree.best_move, tree.best_score = move, value
        if value >= beta:
            bounds = LOWER
            if not is_tactical(state, move):
                tree.killers[ply] = move
                history = tree.history[state[TURN]]
                history[move & 4095] = min(history[move & 4095] + depth * depth, _KILLER - 1)
            break
    if best == -INFINITE:
        return ply - MATE_CP if checked else 0
    entry[0], entry[1] = key, _from_here(best, ply) << 32 | depth << 18 | bounds << 16 | best_move
    return best


@kernel
def advance(engine: Engine, board: Array, move: int) -> int:
    """Set the root to a packed board or, given a legal move, play that there. Returns the root's static score."""
    tree, net, sums = engine.tree, engine.net, engine.sums
    root = tree.states[0]
    if move:
        _enter(tree, net, sums, i64(0), move)
        copy_state(tree.states[1], root)
        make_root(net, sums)
    else:
        unpack(board, root)
        update_accumulators(net, root, root, sums, i64(0))
    for i in range(PAST):
        tree.keys[i] = tree.keys[i + 1] if move else 0
    tree.keys[PAST] = repetition_key(root)
    return score(net, root, sums, i64(0))


@kernel
def iterate(engine: Engine, depth: int, nodes: int) -> int:
    """Search one iteration, which sets `best_move` and `best_score` as it goes.

    Depth 1 starts a search, and ignores `nodes`, so that there is always a move with a score.
    """
    tree = engine.tree
    tree.node_limit = nodes
    if depth == 1:
        tree.nodes, tree.node_limit = 0, _UNLIMITED
        tree.best_move, tree.best_score = 0, 0
    _search(tree, engine.net, engine.sums, engine.table, i64(0), depth, i64(-INFINITE), i64(INFINITE))
    if _halted(tree):
        return ABORTED
    mate_is_certain = MATE_CP - abs(tree.best_score) < depth
    return FINAL if mate_is_certain or not tree.best_move else DEEPER


@kernel
def in_centipawns(engine: Engine, value: int) -> float:
    return value if abs(value) >= MATE_THRESHOLD else value * engine.cp_per_unit
