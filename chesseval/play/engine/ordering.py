"""The order in which a node tries its moves, and the histories that it is learnt from.

The moves come in stages, so that a cutoff saves listing the rest: the table's move, captures that lose no material,
quiet moves, and the other captures. A rank holds a move's merit above its index in the list.
"""

from typing import Any

import numpy as np

from chesseval.board.attacks import BETWEEN
from chesseval.board.bits import lowest, shr, without_lowest
from chesseval.board.exchanges import WORTH, captured_worth, wins_at_least
from chesseval.board.movegen import MAX_MOVES, list_moves, may_castle
from chesseval.board.moves import CASTLES, PROMOTES, TAKES_EN_PASSANT, is_playable, is_tactical
from chesseval.board.positions import KING, QUEEN
from chesseval.board.state import TURN, kind_at, king_square
from chesseval.play.engine.tree import MAX_TRIED, RANKS_AT_ONCE, arrival_of, node_at
from chesseval.runtime.jit import Array, flag, i64, inline, routine
from chesseval.runtime.simd import at_least, item, largest, load, store

HISTORY_LIMIT = 16_384
_HASH_MOVE, _LIST_CAPTURES, _CAPTURES, _QUIETS, LOSING_CAPTURES = range(5)
_TAKEN = -1 << 31
_LOOK_BACK = (0, 1, 3)  # The moves that led to the nodes so many plies up have continuation histories.


@inline
def is_quiet(state: Array, move: int) -> bool:
    """Promotions to lesser pieces count as quiet moves."""
    return not is_tactical(state, move) or (move >> 14 == PROMOTES and move >> 12 & 3 != 3)


@inline
def quiet_history(tree: Any, ply: int, move: int) -> int:
    state = node_at(tree, ply).state
    arrival = arrival_of(state, move)
    merit = item(tree.history, 4096 * state[TURN] + (move & 4095))
    for back in _LOOK_BACK:
        merit += item(tree.continuations, 768 * node_at(tree, ply - back).arrival + arrival)
    return merit


@inline
def _nudged(value: int, bonus: int) -> int:
    """Add a bonus that fades as the value nears its limit."""
    return value + bonus - value * abs(bonus) // HISTORY_LIMIT


@routine
def _reward(tree: Any, ply: int, move: int, bonus: int) -> None:
    state = node_at(tree, ply).state
    arrival = np.uint64(arrival_of(state, move))
    history = tree.history[state[TURN] & 1]
    history[move & 4095] = _nudged(history[move & 4095], bonus)
    for back in _LOOK_BACK:
        replies = tree.continuations[np.uint64(node_at(tree, ply - back).arrival)]
        replies[arrival] = _nudged(replies[arrival], bonus)


@inline
def note_failure(node: Any, move: int) -> None:
    if node.tried_count < MAX_TRIED:
        node.tried[node.tried_count & MAX_TRIED - 1] = move
        node.tried_count += 1


@routine
def learn_from_cutoff(tree: Any, ply: int, move: int, depth: int) -> None:
    """Reward a quiet move, and penalise the quiet moves that were tried before it."""
    node = node_at(tree, ply)
    bonus = min(300 * depth - 200, 2400)
    _reward(tree, ply, move, bonus)
    for i in range(node.tried_count):
        _reward(tree, ply, item(node.tried, i), -bonus)


@inline
def _is_possible(state: Array, move: int) -> bool:
    """Return whether a move from the table could have been listed here."""
    if not move or not is_playable(state, move):
        return False
    return move >> 14 != CASTLES or may_castle(state, move & 63, move >> 6 & 63)


@inline
def start_ordering(node: Any, hash_move: int) -> None:
    node.hash_move = hash_move if _is_possible(node.state, hash_move) else 0
    node.stage = _HASH_MOVE
    node.losing_count = node.losing_taken = node.tried_count = 0


@inline
def _answers_to_check(node: Any) -> int:
    """Return the squares on which a piece other than the king can end a check: all, if there is none."""
    if not node.checkers:
        return -1
    if without_lowest(node.checkers):
        return 0
    return node.checkers | BETWEEN[king_square(node.state, node.state[TURN] & 1), lowest(node.checkers) & 63]


@inline
def _capture_merit(state: Array, move: int) -> int:
    """The most valuable victim comes first, and then the least valuable attacker."""
    gain = captured_worth(state, move) + (WORTH[QUEEN] if move >> 14 == PROMOTES else 0)
    return gain - kind_at(state, move & 63)


@inline
def _list_stage(tree: Any, ply: int, quiet: bool) -> None:
    node = node_at(tree, ply)
    state, answers, count = node.state, _answers_to_check(node), 0
    for i in range(list_moves(state, node.moves, not quiet)):
        move = item(node.moves, i)
        may_be_legal = (shr(answers, move >> 6) | shr(state[KING], move)) & 1 != 0 or move >> 14 == TAKES_EN_PASSANT
        merit = quiet_history(tree, ply, move) if quiet else _capture_merit(state, move)
        node.moves[count & MAX_MOVES - 1], node.ranks[count & MAX_MOVES - 1] = move, merit * MAX_MOVES + count
        count += may_be_legal & (move != node.hash_move) & (not quiet or is_quiet(state, move))
    store(node.ranks, count, load(node.ranks, count, RANKS_AT_ONCE) * 0 + _TAKEN)
    node.listed = count


@inline
def _take_best(node: Any) -> int:
    """Return the listed move with the highest rank, or 0 once all are taken."""
    ranks = load(node.ranks, 0, RANKS_AT_ONCE)
    for at in range(RANKS_AT_ONCE, node.listed, RANKS_AT_ONCE):
        ranks = at_least(ranks, load(node.ranks, at, RANKS_AT_ONCE))
    rank = largest(ranks)
    if rank == _TAKEN:
        return 0
    node.ranks[rank & MAX_MOVES - 1] = _TAKEN
    return item(node.moves, rank & MAX_MOVES - 1)


@inline
def _next_sound_capture(node: Any) -> int:
    """Return the best capture that loses no material, or 0. Those that do are put aside."""
    for _ in range(node.listed):
        move = _take_best(node)
        if not move or wins_at_least(node.state, move, i64(0)):
            return move
        node.losing[node.losing_count & MAX_MOVES - 1] = move
        node.losing_count += 1
    return 0


@routine
def next_move(tree: Any, ply: int, with_quiets: bool) -> int:
    """Return the node's next move, which may leave the king in check, or 0 at the end."""
    node = node_at(tree, ply)
    if node.stage == _HASH_MOVE:
        node.stage = _LIST_CAPTURES
        if node.hash_move:
            return node.hash_move
    if node.stage == _LIST_CAPTURES:
        _list_stage(tree, ply, flag(False))
        node.stage = _CAPTURES
    if node.stage == _CAPTURES:
        capture = _next_sound_capture(node)
        if capture:
            return capture
        if with_quiets:
            _list_stage(tree, ply, flag(True))
        node.stage = _QUIETS
    if node.stage == _QUIETS:
        quiet_move = _take_best(node) if with_quiets else 0
        if quiet_move:
            return quiet_move
        node.stage = LOSING_CAPTURES
    if node.losing_taken == node.losing_count:
        return 0
    node.losing_taken += 1
    return item(node.losing, node.losing_taken - 1)
