"""Principal variation search with quiescence. `ordering` chooses the next move, and `pruning` holds the margins.

After a halt, every function returns 0 at once, and nothing is stored.
"""

from typing import Any

from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.board.state import HALFMOVE
from chesseval.play.engine.correction import corrected, learn_correction
from chesseval.play.engine.ordering import (
    LOSING_CAPTURES,
    is_quiet,
    learn_from_cutoff,
    next_move,
    note_failure,
    quiet_history,
    start_ordering,
)
from chesseval.play.engine.pruning import (
    CHECKS_DEPTH,
    VERIFIED_DEPTH,
    base_reduction,
    gives_check,
    is_far_ahead,
    is_futile,
    is_improving,
    is_mate,
    is_too_late,
    late_move_reduction,
    loses_too_much,
    null_move_reduction,
)
from chesseval.play.engine.table import EXACT, LOWER, UPPER, Entry, look_up, proves, save
from chesseval.play.engine.tree import (
    INFINITE,
    MAX_PLY,
    NO_SCORE,
    enter,
    enter_null_move,
    extend_line,
    is_drawn,
    is_halted,
    node_at,
    static_score,
)
from chesseval.runtime.jit import flag, i64, inline, routine

_NEAR_FIFTY_MOVES = 90  # From this many plies on, the table's scores may overlook the draw.
_QUIESCENCE_MOVES = 3  # After so many, only recaptures are tried, or a poor net would try every order of captures.


@inline
def _estimate(tree: Any, ply: int, entry: Entry) -> int:
    """Set the node's static score, and return it or the table's score, whichever is known to be nearer the truth."""
    node = node_at(tree, ply)
    if node.checkers:
        node.static = node.uncorrected = NO_SCORE
        return NO_SCORE
    node.uncorrected = entry.static if entry.found else static_score(tree, ply)
    node.static = corrected(tree, ply, node.uncorrected)
    return entry.score if proves(entry, node.static) and not is_mate(entry.score) else node.static


@routine
def _quiesce(tree: Any, ply: int, alpha: int, beta: int) -> int:
    """Search captures, and answers to check, until the position is quiet."""
    node = node_at(tree, ply)
    node.line[0] = 0
    if is_drawn(tree, ply) or is_halted(tree):
        return 0
    if ply >= MAX_PLY:
        return static_score(tree, ply)
    entry = look_up(tree.table, node.key, ply)
    if beta - alpha == 1 and proves(entry, beta) and node.state[HALFMOVE] < _NEAR_FIFTY_MOVES:
        return entry.score
    best = max(_estimate(tree, ply, entry), ply - MATE_CP)
    best_move = tried = 0
    if best < beta:
        start_ordering(node, entry.move if node.checkers or not is_quiet(node.state, entry.move) else 0)
        while True:
            move = next_move(tree, ply, best <= -MATE_THRESHOLD)
            if not move:
                break
            if best > -MATE_THRESHOLD:
                if node.stage == LOSING_CAPTURES:
                    break
                if tried >= _QUIESCENCE_MOVES and (move ^ node.move) >> 6 & 63:
                    continue
            if not enter(tree, ply, move):
                continue
            tried += 1
            value = -_quiesce(tree, ply + 1, -beta, -max(alpha, best))
            if is_halted(tree):
                return 0
            if value > best:
                best, best_move = value, move if value > alpha else 0
            if best >= beta:
                break
    if tried or not entry.found:
        bounds = i64(LOWER if best >= beta else UPPER)
        learnt = Entry(flag(True), best_move, bounds, entry.was_pv, i64(0), node.uncorrected, best)
        save(tree.table, node.key, ply, learnt)
    return best


@inline
def _note_root_move(tree: Any, value: int, beta: int) -> None:
    """Take the root's new best move. Its score is taken only if it is no mere bound."""
    line = node_at(tree, i64(0)).line
    for i in range(len(line)):
        tree.best_line[i] = line[i]
    tree.best_move = line[0]
    if value < beta:
        tree.best_score = value


@routine
def search(tree: Any, ply: int, depth: int, alpha: int, beta: int, expects_cutoff: bool) -> int:
    node, child = node_at(tree, ply), node_at(tree, ply + 1)
    if depth <= 0 or ply >= MAX_PLY:
        return _quiesce(tree, ply, alpha, beta)
    is_pv = beta - alpha > 1
    node.line[0] = 0
    if ply:
        if is_drawn(tree, ply) or is_halted(tree):
            return 0
        alpha, beta = max(alpha, ply - MATE_CP), min(beta, MATE_CP - ply - 1)
        if alpha >= beta:
            return alpha

    entry = look_up(tree.table, node.key, ply)
    if not is_pv and entry.depth >= depth and proves(entry, beta) and node.state[HALFMOVE] < _NEAR_FIFTY_MOVES:
        return entry.score
    was_pv = is_pv or entry.was_pv
    estimate = _estimate(tree, ply, entry)
    improving = is_improving(tree, ply)

    # Perhaps the node fails high without a move.
    if tree.prunes and not is_pv and not (node.checkers or node.is_verifying or is_mate(beta)):
        if is_far_ahead(estimate, beta, depth, improving):
            return (estimate + beta) // 2
        reduction = null_move_reduction(node, estimate, beta, depth)
        if reduction:
            enter_null_move(tree, ply)
            value = -search(tree, ply + 1, depth - reduction, -beta, 1 - beta, not expects_cutoff)
            if value >= beta and depth >= VERIFIED_DEPTH:
                node.is_verifying = True
                value = search(tree, ply, depth // 2, alpha, beta, flag(False))
                node.is_verifying = False
            if is_halted(tree):
                return 0
            if value >= beta:
                return beta if is_mate(value) else value

    best, best_move, number, with_quiets = -INFINITE, 0, 0, flag(True)
    start_ordering(node, entry.move if ply or not tree.best_move else tree.best_move)
    while True:
        move = next_move(tree, ply, with_quiets)
        if not move:
            break
        if not ply and tree.is_banned[move & 0xFFFF]:
            continue
        quiet = is_quiet(node.state, move)
        if tree.prunes and ply and best > -MATE_THRESHOLD:
            reduced = max(depth - (base_reduction(depth, number) >> 10), 0)
            if quiet and is_too_late(number, depth, improving):
                with_quiets = flag(False)
                continue
            keeps_checks = depth >= CHECKS_DEPTH
            if quiet and is_futile(node, alpha, reduced) and not (keeps_checks and gives_check(node.state, move)):
                with_quiets = keeps_checks
                continue
            if loses_too_much(node, move, quiet, reduced if quiet else depth):
                continue
        if not enter(tree, ply, move):
            continue
        number += 1
        nodes_before = tree.nodes

        value = alpha + 1
        if number > 1:
            doubts = i64(not was_pv) + expects_cutoff + (not improving) - (child.checkers != 0) - 1
            history = quiet_history(tree, ply, move) if quiet else 0
            reduction = late_move_reduction(depth, number, quiet, history, doubts) if tree.prunes else 0
            should_cut = reduction > 0 or not expects_cutoff
            value = -search(tree, ply + 1, depth - 1 - reduction, -alpha - 1, -alpha, should_cut)
            if value > alpha and reduction:
                value = -search(tree, ply + 1, depth - 1, -alpha - 1, -alpha, not expects_cutoff)
        if number == 1 or (is_pv and value > alpha):
            value = -search(tree, ply + 1, depth - 1, -beta, -alpha, not is_pv and not expects_cutoff)
        if not ply:
            tree.root_nodes[move & 4095] += tree.nodes - nodes_before
        if is_halted(tree):
            return 0

        best = max(best, value)
        if value <= alpha:
            if quiet:
                note_failure(node, move)
            continue
        alpha, best_move = value, move
        if is_pv:
            extend_line(tree, ply, move)
        if not ply:
            _note_root_move(tree, value, beta)
        if value >= beta:
            if quiet:
                learn_from_cutoff(tree, ply, move, depth)
            break

    if not number:
        return ply - MATE_CP if node.checkers else 0
    if ply:  # The root's score may leave out banned moves.
        bounds = i64(LOWER if best >= beta else EXACT if best_move else UPPER)
        save(tree.table, node.key, ply, Entry(flag(True), best_move, bounds, was_pv, depth, node.uncorrected, best))
        shows_error = bounds == EXACT or (best > node.static) == (bounds == LOWER)
        if shows_error and not node.checkers and (not best_move or is_quiet(node.state, best_move)):
            learn_correction(tree, ply, best, depth)
    return best
