"""Accumulators that follow the board, as `net` lays them out.

Any accumulator can be made from any other of the same king bucket, by the difference of their two boards. When a king
enters another bucket, its view starts from the board that the cache holds for that bucket, which is seldom far off.
"""

from typing import Any

from chesseval.board.bits import lowest, shr, swap_bytes, without_lowest
from chesseval.board.positions import KING
from chesseval.board.state import COLOUR, copy_state, kind_at, king_square, occupancy
from chesseval.features.block import call_block
from chesseval.features.listing import list_blocks
from chesseval.play.engine.net import PLIES, PSQT_LANES
from chesseval.play.engine.program import LANES
from chesseval.runtime.jit import Array, i64, inline, routine
from chesseval.runtime.pointers import int8s, int16s, int32s
from chesseval.runtime.simd import item, load, store, widened

_TILE = 4 * LANES  # units that stay in registers while the rows are added


@inline
def _list_pieces(net: Any, state: Array, squares: int, view: int, rows: Array) -> int:
    """List a view's rows for the pieces on these squares, and return their number."""
    table = int32s(net.table, 768 * (king_square(state, view) ^ 56 * view))
    squares &= occupancy(state)
    count = 0
    while squares:
        square, squares = lowest(squares), without_lowest(squares)
        piece = kind_at(state, square) + 6 * (shr(state[COLOUR + (~view & 1)], square) & 1)
        rows[count & 31] = table[64 * piece + (square ^ 56 * view)]
        count += 1
    return count


@routine
def _ask_blocks(net: Any, before: Array, after: Array) -> None:
    """Have the followed blocks list their changes for both views."""
    boards = net.two_boards
    for piece in range(12):
        boards[piece] = before[piece % 6] & before[COLOUR + piece // 6]
        boards[12 + piece] = after[piece % 6] & after[COLOUR + piece // 6]
    for view in range(2):
        boards[24 + view] = 56 * view + 7 * (net.mirrored & king_square(after, view) >> 2)
    end = 0
    for number in range(net.followed_count):
        block = net.followed[number]
        end += call_block(block.function, block.table, boards, int32s(net.changes, 0), 3 * end)
        net.followed_ends[number] = end


@inline
def _followed_rows(net: Any, view: int) -> tuple[int, int]:
    """Sort one view's changes into `block_changes`. Returns how many rows are removed and how many added."""
    changes = int32s(net.changes, 0)
    to_remove, to_add = int32s(net.block_changes, 0), int32s(net.block_changes, net.room)
    removed = added = start = 0
    for number in range(net.followed_count):
        first, end = net.followed[number].first, net.followed_ends[number]
        for i in range(start, end):
            row = changes[3 * i + 1 + view]
            to_remove[removed] = to_add[added] = first + row
            removed += (row >= 0) & ~changes[3 * i]
            added += (row >= 0) & changes[3 * i]
        start = end
    return removed, added


@inline
def _unmatched(rows: Any, marks: Any, sign: int, out: Any, count: int) -> int:
    """Append to `out` the rows of a list that have marks of this sign, using those up. Returns the new count."""
    for i in range(1, 1 + rows[0]):
        row = out[count] = rows[i]
        unmatched = marks[row] * sign > 0
        marks[row] -= sign * unmatched
        count += unmatched
    return count


@routine
def _listed_rows(net: Any, state: Array, source: int, target: int, removed: int, added: int) -> tuple[int, int]:
    """List the other blocks whole, and append to `block_changes` where that differs from the source's list."""
    view, marks = target & 1, int32s(net.marks, 0)
    for piece in range(12):
        squares = state[piece % 6] & state[COLOUR + (view ^ piece // 6)]
        net.listing[piece] = swap_bytes(squares) if view else squares
    old, new = int32s(net.lists, (source + 1) * net.room), int32s(net.lists, 0)
    new[0] = list_blocks(net.listed[: net.listed_count], net.listing, new, i64(1)) - 1
    for rows, sign in ((new, 1), (old, -1)):
        for i in range(1, 1 + rows[0]):
            marks[rows[i]] += sign
    removed = _unmatched(old, marks, i64(-1), int32s(net.block_changes, 0), removed)
    added = _unmatched(new, marks, i64(1), int32s(net.block_changes, net.room), added)
    _copy_list(new, int32s(net.lists, (target + 1) * net.room))
    return removed, added


@inline
def _copy_list(source: Any, target: Any) -> None:
    for i in range(1 + source[0]):
        target[i] = source[i]


def _tile_adder(lanes: int) -> Any:
    @inline
    def add_tile(net: Any, source: Any, target: Any, at: int, pieces: Any, blocks: Any) -> None:
        """Update so many units from `at` on. `pieces` and `blocks` count the rows to remove and those to add."""
        width, sums = net.width, load(source, at, lanes)
        rows = int16s(net.piece_rows, at)
        for i in range(pieces[0]):
            sums = sums - load(rows, item(net.piece_changes[0], i) * width, lanes)
        for i in range(pieces[1]):
            sums += load(rows, item(net.piece_changes[1], i) * width, lanes)
        to_remove, to_add = int32s(net.block_changes, 0), int32s(net.block_changes, net.room)
        if net.block_bytes == 1:
            for i in range(blocks[0]):
                sums = sums - widened(load(int8s(net.block_rows, at), to_remove[i] * width, lanes))
            for i in range(blocks[1]):
                sums += widened(load(int8s(net.block_rows, at), to_add[i] * width, lanes))
        else:
            for i in range(blocks[0]):
                sums = sums - load(int16s(net.block_rows, at), to_remove[i] * width, lanes)
            for i in range(blocks[1]):
                sums += load(int16s(net.block_rows, at), to_add[i] * width, lanes)
        store(target, at, sums)

    return add_tile


_add_tile, _add_vector = _tile_adder(_TILE), _tile_adder(LANES)


@routine
def _add_psqt(net: Any, source: int, target: int, pieces: Any, blocks: Any) -> None:
    width = net.psqt_width
    for at in range(0, width, PSQT_LANES):
        sums = load(int32s(net.psqt_sums, at), source * width, PSQT_LANES)
        piece_rows, block_rows = (
            int32s(net.psqt_rows, at),
            int32s(net.psqt_rows, (net.first_block_row + 1) * width + at),
        )
        for added in range(2):
            for i in range(pieces[added]):
                row = load(piece_rows, item(net.piece_changes[added], i) * width, PSQT_LANES)
                sums = sums + row if added else sums - row
            for i in range(blocks[added]):
                row = load(block_rows, int32s(net.block_changes, added * net.room)[i] * width, PSQT_LANES)
                sums = sums + row if added else sums - row
        store(int32s(net.psqt_sums, at), target * width, sums)


@inline
def _add_rows(net: Any, source: int, target: int, pieces: Any, blocks: Any) -> None:
    width = net.width
    old, new = int16s(net.sums, source * width), int16s(net.sums, target * width)
    for at in range(0, width & -_TILE, _TILE):
        _add_tile(net, old, new, at, pieces, blocks)
    for at in range(width & -_TILE, width, LANES):
        _add_vector(net, old, new, at, pieces, blocks)
    if net.psqt_width:
        _add_psqt(net, source, target, pieces, blocks)


@inline
def _follow(net: Any, before: Array, after: Array, source: int, target: int) -> None:
    """Make the accumulator `target`, of `after`, from `source`, of `before`. `_ask_blocks` must have seen the two."""
    view = target & 1
    changed = before[COLOUR] ^ after[COLOUR]
    for kind in range(KING + 1):
        changed |= before[kind] ^ after[kind]
    removed = _list_pieces(net, before, changed, view, net.piece_changes[0])
    added = _list_pieces(net, after, changed, view, net.piece_changes[1])
    blocks = _followed_rows(net, view)
    if net.listed_count:
        blocks = _listed_rows(net, after, source, target, blocks[0], blocks[1])
    _add_rows(net, source, target, (removed, added), blocks)


@inline
def _king_bucket(net: Any, state: Array, view: int) -> int:
    return item(net.king_buckets, king_square(state, view) ^ 56 * view)


@routine
def refresh(net: Any, state: Array, ply: int, view: int) -> None:
    """Make one view's accumulator at `ply` through the cache."""
    entry = 2 * _king_bucket(net, state, view) + view
    board, cached, target = net.cached_boards[entry & 127], 2 * PLIES + entry, 2 * ply + view
    if net.followed_count:
        _ask_blocks(net, board, state)
    _follow(net, board, state, cached, cached)
    copy_state(state, board)
    _add_rows(net, cached, target, (i64(0), i64(0)), (i64(0), i64(0)))
    if net.listed_count:
        _copy_list(int32s(net.lists, (cached + 1) * net.room), int32s(net.lists, (target + 1) * net.room))


@routine
def update(net: Any, before: Array, after: Array, source_ply: int, ply: int) -> None:
    """Make the accumulators of `after`, at `ply`, from those of `before`, at any earlier ply."""
    if net.followed_count:
        _ask_blocks(net, before, after)
    stale = 0
    for view in range(net.views):
        if _king_bucket(net, before, view) == _king_bucket(net, after, view):
            _follow(net, before, after, 2 * source_ply + view, 2 * ply + view)
        else:
            stale |= 1 << view
    while stale:
        refresh(net, after, ply, lowest(stale))
        stale = without_lowest(stale)
