"""Phase 3 of a step: from the deltas to each row's gradient. See `layout`."""

from typing import Any, NamedTuple

from chesseval.backends.cpu.layout import CACHED_ROWS, LANES, RUN, SPAN, TILE, USER_SCALE, Uses
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import as_whole, from_bfloat16, from_whole, item, load, prefetch, store

AHEAD = 24  # rows


class TileDeltas(NamedTuple):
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
    running = load(block, item(users, at) * (TILE // USER_SCALE), TILE)
    for other in range(1, count):
        running += load(block, item(users, at + other) * (TILE // USER_SCALE), TILE)
    return running


@kernel
def gather(deltas: TileDeltas, uses: Uses, owner: Array, part: int, grad: Array) -> None:
    """Add one tile's deltas to those rows of `grad` [row][64] that the part owns."""
    large, slots, steps = len(grad) > CACHED_ROWS, len(deltas.halves), load(deltas.steps, 0, TILE)
    for span in range((slots + SPAN - 1) // SPAN):
        block, users, runs, count = deltas.halves[span * SPAN :], uses.users[span], uses.runs[span], uses.counts[span]
        coming = block[SPAN : 2 * SPAN]
        if len(deltas.room):
            _make_whole(block, min(SPAN, len(block)) * TILE, deltas.steps, deltas.room)
            block = deltas.room
        # TileDeltas are read in scattered order, which the hardware cannot foresee: the next span's come meanwhile.
        pace, start = (coming.size << 16) // count, 0
        for run in range(count):
            row, length = item(runs, 2 * run), item(runs, 2 * run + 1)
            prefetch(coming, run * pace >> 16)
            prefetch(coming, (run * pace >> 16) + LANES)
            if large:
                prefetch_row(grad, item(runs, 2 * min(run + AHEAD, count - 1)) * TILE, TILE)
            if item(owner, row) == part:
                total = _sum(block, users, start, RUN) if length == RUN else _sum(block, users, start, length)
                store(grad, row * TILE, load(grad, row * TILE, TILE) + from_whole(total) * steps)
            start += length
