"""The start of phase 1: listing each slot's rows, and summing their weights. See `layout`."""

from collections.abc import Callable

import numpy as np

from chesseval.backends.cpu import layout
from chesseval.backends.cpu.layout import (
    CACHED_ROWS,
    CHUNK,
    LANES,
    TILE,
    BatchShare,
    KernelBatch,
    KernelNet,
    Packed,
    Scratch,
)
from chesseval.features.listing import colour_of, compute_pieces, list_both_views, list_pieces, list_squares, list_view
from chesseval.runtime.jit import Array, inline, routine
from chesseval.runtime.simd import REGISTER_FLOATS, item, load_apart, prefetch, store, widened

AHEAD = 16  # positions to prefetch ahead, since they are not taken in the order in which they lie in memory


@inline
def prefetch_position(batch: KernelBatch, part: BatchShare, n: int) -> None:
    coming = item(part.positions, min(n, len(part.positions) - 1))
    for end in range(2):  # a row may lie across two cache lines
        prefetch(batch.boards, 4 * coming + 3 * end)
        prefetch(batch.labels, 3 * coming + 2 * end)


@inline
def drop(batch: KernelBatch, slots: Array) -> None:
    """Mark a position's slots as having no deltas."""
    for slot in slots:
        batch.spans[slot, 1] = batch.spans[slot, 0]


@inline
def _list_chunk(net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch, first: int, entry: int) -> int:
    lookup, lists, spans = net.lookup, batch.lists, batch.spans
    narrow_rows = net.packed.narrow.shape[1]
    bias, has_blocks = net.packed.wide.shape[1] - 1 + narrow_rows, len(lookup.fast) + len(lookup.guarded) > 0
    end = min(first + CHUNK, len(part.positions))
    for n in range(first, end):  # A vector that is loaded just after its lanes were stored must wait for them.
        prefetch_position(batch, part, n + AHEAD)
        list_squares(
            item(batch.boards, 4 * item(part.positions, n)), scratch.squares, (n - first) * scratch.squares.shape[1]
        )
    for n in range(first, end):
        position = item(part.positions, n)
        board = batch.boards[position]
        count = list_both_views(lookup, board, scratch.listing, scratch.pairs) if len(lookup.fast) else 0
        for view in range(lookup.views):
            colour, span = colour_of(board, view, lookup.views), spans[part.slots[n, view]]
            span[0], lists[np.uint64(entry)] = entry, bias
            king = item(batch.kings, position * lookup.views + view)
            if len(lookup.formulas):
                middle = compute_pieces(
                    lookup.formulas[king], board, colour, scratch.squares[n - first], lists, entry + 1
                )
            else:
                middle = list_pieces(lookup.table, board, colour, king, lists, entry + 1)
            entry = middle
            if has_blocks:
                entry = list_view(lookup, board, colour, scratch.listing, scratch.pairs[: 2 * count], lists, entry)
            span[1], span[2] = entry, middle if narrow_rows else entry
    return entry


def _summer_of(count: int) -> Callable[..., None]:
    ahead = layout.LISTED_AHEAD // count

    @inline
    def prefetch_narrow(narrow: Array, row: int) -> None:
        for tile in range(count):
            prefetch(narrow, max(row, 0) * TILE + tile * narrow.size)

    @inline
    def prefetch_wide(wide: Array, row: int) -> None:
        for tile in range(count):
            for lane in range(0, TILE, LANES):
                prefetch(wide, row * TILE + tile * wide.size + lane)

    @inline
    def sum_tiles(packed: Packed, batch: KernelBatch, slots: Array, sums: Array, tile: int) -> None:
        """Sum `count` tiles at once, from `tile` on. Rows that fit no cache are fetched ahead."""
        lists, spans, wide, narrow = batch.lists, batch.spans, packed.wide[tile], packed.narrow[tile]
        first = len(wide) - 1
        bias = load_apart(wide, first * TILE, wide.size, count)
        for i in range(slots.size):
            span, running = 4 * item(slots, i), bias
            for at in range(item(spans, span) + 1, item(spans, span + 2)):
                if len(narrow):
                    prefetch_narrow(narrow, item(lists, at + ahead) - first)
                elif first > CACHED_ROWS:
                    prefetch_wide(wide, item(lists, at + ahead))
                running += load_apart(wide, item(lists, at) * TILE, wide.size, count)
            for at in range(item(spans, span + 2), item(spans, span + 1)):
                prefetch_narrow(narrow, item(lists, at + ahead) - first)
                running += widened(load_apart(narrow, (item(lists, at) - first) * TILE, narrow.size, count))
            store(sums, i * (sums.strides[0] >> 1) + tile * TILE, running)

    return sum_tiles


_WIDEST = 4 if REGISTER_FLOATS >= 512 else 2  # tiles whose sums fit the registers
_sum_widest, _sum_two, _sum_one = map(_summer_of, (_WIDEST, 2, 1))


@routine
def sum_chunk(net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch, first: int, entry: int) -> int:
    """List and sum the rows of the chunk that starts at the part's position `first`. Return the next free entry."""
    entry = _list_chunk(net, batch, part, scratch, first, entry)
    packed, slots, tiles = net.packed, part.slots[first : first + CHUNK], len(net.packed.wide)
    for tile in range(0, tiles - _WIDEST + 1, _WIDEST):
        _sum_widest(packed, batch, slots, scratch.sums, tile)
    if tiles % _WIDEST >= 2:
        _sum_two(packed, batch, slots, scratch.sums, tiles // _WIDEST * _WIDEST)
    if tiles % 2:
        _sum_one(packed, batch, slots, scratch.sums, tiles - 1)
    return entry
