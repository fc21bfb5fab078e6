"""Phase 3 of a step: from the deltas to each row's gradient. See `layout`."""

from typing import Any, NamedTuple

from chesseval.backends.cpu.layout import CACHED_ROWS, LANES, RUN, SPAN, TILE, Uses
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import as_whole, from_bfloat16, from_whole, item, load, prefetch, store

AHEAD = 8  # rows


class Deltas(NamedTuple):
    """One tile's."""

    halves: Array  # [slot][64]
    steps: Array  # float32 [64]: what a whole number of 1 stands for
    room: Array  # int16 [SPAN][64], to make whole numbers in, if `halves` are bfloat16; else empty


@inline
def prefetch_row(array: Array, start: int, floats: int) -> None:
    for at in range(start, start + floats, 16):
        prefetch(array, at)


@inline
def _make_whole(block: Array, size: int, steps: Array, out: Array) -> None:
    inverse = 1 / load(steps, 0, TILE)
    for at in range(0, size, TILE):
        store(out, at, as_whole(from_bfloat16(load(block, at, TILE)) * inverse))


@inline
def _sum(block: Array, users: Array, at: int, count: int) -> Any:
    """`count` is a constant, so this is no loop."""
    running = load(block, item(users, at) * TILE, TILE)
    for other in range(1, count):
        running += load(block, item(users, at + other) * TILE, TILE)
    return running


@inline
def _add_up(block: Array, steps: Array, users: Array, at: int, end: int, grad: Array, row: int) -> None:
    running, left = _sum(block, users, at, 1), end - at - 1 & RUN - 1
    at += 1
    for count in (1, 2, 4, 8):
        if left & count:
            running += _sum(block, users, at, count)
            at += count
    total = from_whole(running)
    while at < end:
        total += from_whole(_sum(block, users, at, RUN))
        at += RUN
    store(grad, row * TILE, load(grad, row * TILE, TILE) + total * load(steps, 0, TILE))


@kernel
def gather(deltas: Deltas, uses: Uses, owner: Array, part: int, grad: Array) -> None:
    """Add one tile's deltas to those rows of `grad` [row][64] that the part owns."""
    large, slots = len(grad) > CACHED_ROWS, len(deltas.halves)
    for span in range((slots + SPAN - 1) // SPAN):
        block, users, groups = deltas.halves[span * SPAN :], uses.users[span], uses.groups[span]
        coming, count, fetched = block[SPAN : 2 * SPAN], groups[0, 0], 0
        if len(deltas.room):
            _make_whole(block, min(SPAN, len(block)) * TILE, deltas.steps, deltas.room)
            block = deltas.room
        # Deltas are read in scattered order, which the hardware cannot foresee: the next span's come meanwhile.
        pace = (coming.size << 16) // groups[count, 1]
        for group in range(1, count + 1):
            row, start, end = item(groups, 2 * group), item(groups, 2 * group - 1), item(groups, 2 * group + 1)
            while fetched < end * pace >> 16:
                prefetch(coming, fetched)
                fetched += LANES
            if large:
                prefetch_row(grad, item(groups, 2 * min(group + AHEAD, count)) * TILE, TILE)
            if item(owner, row) == part:
                _add_up(block, deltas.steps, users, start, end, grad, row)
