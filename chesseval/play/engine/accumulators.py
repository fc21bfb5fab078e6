"""Accumulators that follow the moves. `sums` is int16 [ply][view][unit], with the views by colour.

A piece-square row changes only on the squares that a move touches. The other blocks can change anywhere, so they are
listed again, and only the rows that differ from the previous ply's list are added or subtracted.
"""

import numpy as np

from chesseval.board.bits import lowest, shr, swap_bytes, without_lowest
from chesseval.board.positions import KING
from chesseval.board.state import COLOUR, kind_at, king_square, occupancy
from chesseval.features.listing import list_blocks
from chesseval.play.engine.net import LANES, EngineNet
from chesseval.runtime.jit import Array, inline, routine
from chesseval.runtime.simd import item, load, store


@inline
def piece_row(net: EngineNet, state: Array, view: int, square: int) -> int:
    """Return the weight row of the piece on a square, or -1 if there is no piece or it has no row."""
    if not shr(occupancy(state), square) & 1:
        return -1
    piece = kind_at(state, square) + 6 * (shr(state[COLOUR + 1 - view], square) & 1)
    return net.settings.table[768 * (king_square(state, view) ^ 56 * view) + 64 * piece + (square ^ 56 * view) & 0xFFFF]


@inline
def list_at(net: EngineNet, ply: int, view: int) -> int:
    """Return where a view's list starts in `net.lists`: the count of its block rows, and then the rows."""
    return (ply * net.settings.views + view) * net.settings.room


@inline
def _add_sub(rows: Array, source: Array, added: int, removed: int, target: Array) -> None:
    width = rows.shape[1]
    for i in range(0, width, LANES):
        sums = load(source, i, LANES)
        if added >= 0:
            sums = sums + load(rows, added * width + i, LANES)
        if removed >= 0:
            sums = sums - load(rows, removed * width + i, LANES)
        store(target, i, sums)


@inline
def _unmatched(lists: Array, marks: int, at: int, sign: int, out: int) -> int:
    """Copy to `out` the rows of the list at `at` that have marks of this sign, using those up. Returns how many."""
    count = 0
    for i in range(at + 1, at + 1 + item(lists, at)):
        row = lists[np.uint64(out + count)] = item(lists, i)
        unmatched = item(lists, marks + row) * sign > 0
        lists[np.uint64(marks + row)] -= sign * unmatched
        count += unmatched
    return count


@routine
def _update_blocks(net: EngineNet, state: Array, view: int, old: int, new: int, sums: Array) -> None:
    """List the block rows at `new` in `net.lists`, and update `sums` from those at `old` (-1 if it has none yet)."""
    lists, marks = net.lists, net.settings.marks
    bitboards, rows = net.settings.listing, net.rows
    for piece in range(12):
        squares = state[piece % 6] & state[COLOUR + (view ^ piece // 6)]
        bitboards[piece] = swap_bytes(squares) if view else squares
    lists[new] = list_blocks(net.blocks, bitboards, lists, new + 1) - new - 1
    for at, sign in ((new, 1), (old, -1)):
        if at >= 0:
            for i in range(at + 1, at + 1 + item(lists, at)):
                lists[np.uint64(marks + item(lists, i))] += sign
    added_at, removed_at = marks - 2 * net.settings.room, marks - net.settings.room
    added = _unmatched(lists, marks, new, 1, added_at)
    removed = _unmatched(lists, marks, old, -1, removed_at) if old >= 0 else 0
    for i in range(0, rows.shape[1], LANES):
        running = load(sums, i, LANES)
        for at in range(added_at, added_at + added):
            running += load(rows, item(lists, at) * rows.shape[1] + i, LANES)
        for at in range(removed_at, removed_at + removed):
            running = running - load(rows, item(lists, at) * rows.shape[1] + i, LANES)
        store(sums, i, running)


@routine
def update_accumulators(net: EngineNet, before: Array, after: Array, sums: Array, ply: int) -> None:
    """Make the accumulators of `after`, at `ply`: from those of `before` a ply earlier, or at ply 0 from nothing."""
    changed = before[COLOUR] ^ after[COLOUR] | before[COLOUR + 1] ^ after[COLOUR + 1] | before[KING] ^ after[KING]
    frames = net.settings.frames
    for view in range(net.settings.views):
        refresh = (
            not ply or frames[king_square(before, view) ^ 56 * view] != frames[king_square(after, view) ^ 56 * view]
        )
        source, squares = (net.rows[-1], occupancy(after)) if refresh else (sums[ply - 1, view], changed)
        target = sums[ply, view]
        while squares:
            removed = -1 if refresh else piece_row(net, before, view, lowest(squares))
            _add_sub(net.rows, source, piece_row(net, after, view, lowest(squares)), removed, target)
            source, squares = target, without_lowest(squares)
        if len(net.blocks):
            old = -1 if refresh else list_at(net, ply - 1, view)
            _update_blocks(net, after, view, old, list_at(net, ply, view), target)


@inline
def make_root(net: EngineNet, sums: Array) -> None:
    """Copy the accumulators and the lists of ply 1 to ply 0."""
    for view in range(sums.shape[1]):
        for i in range(sums.shape[2]):
            sums[0, view, i] = sums[1, view, i]
    for i in range(list_at(net, 1, 0)):
        net.lists[i] = net.lists[list_at(net, 1, 0) + i]
