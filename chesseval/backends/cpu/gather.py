"""Phase 3 of a step: from the deltas to each row's gradient. See `layout`."""

from typing import Any, NamedTuple

from chesseval.backends.cpu.layout import CACHED_ROWS, LANES, RUN, SLOT_SCALE, SPAN, TILE, Uses
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import as_int16, from_bfloat16, from_int16, item, load, prefetch, store

AHEAD = 24  # rows to prefetch ahead


class TileDeltas(NamedTuple):
    values: Array  # [slot][64]: bfloat16, or 16-bit integers
    scales: Array  # float32 [64]: what an integer delta of 1 stands for
    integers: Array  # int16 [SPAN][64]: where bfloat16 `values` are turned into integers; else empty


@inline
def prefetch_row(array: Array, start: int, floats: int) -> None:
    for at in range(start, start + floats, 16):
        prefetch(array, at)


@inline
def _to_integers(block: Array, size: int, scales: Array, out: Array) -> None:
    inverse = 1 / load(scales, 0, TILE)
    for at in range(0, size, TILE):
        store(out, at, as_int16(from_bfloat16(load(block, at, TILE)) * inverse))


@inline
def _sum(block: Array, slots: Array, at: int, count: int) -> Any:
    running = load(block, item(slots, at) * (TILE // SLOT_SCALE), TILE)
    for other in range(1, count):
        running += load(block, item(slots, at + other) * (TILE // SLOT_SCALE), TILE)
    return running


@kernel
def gather(deltas: TileDeltas, uses: Uses, owner: Array, part: int, grad: Array) -> None:
    """Add one tile's deltas to those rows of `grad` [row][64] that the part owns."""
    large, slot_count, scales = len(grad) > CACHED_ROWS, len(deltas.values), load(deltas.scales, 0, TILE)
    for span in range((slot_count + SPAN - 1) // SPAN):
        block, slots, runs, count = deltas.values[span * SPAN :], uses.slots[span], uses.runs[span], uses.counts[span]
        coming = block[SPAN : 2 * SPAN]
        if len(deltas.integers):
            _to_integers(block, min(SPAN, len(block)) * TILE, deltas.scales, deltas.integers)
            block = deltas.integers
        # Deltas are read in scattered order, which the hardware cannot predict, so the next span's are prefetched.
        pace, start = (coming.size << 16) // count, 0
        for run in range(count):
            row, length = item(runs, 2 * run), item(runs, 2 * run + 1)
            prefetch(coming, run * pace >> 16)
            prefetch(coming, (run * pace >> 16) + LANES)
            if large:
                prefetch_row(grad, item(runs, 2 * min(run + AHEAD, count - 1)) * TILE, TILE)
            if item(owner, row) == part:
                total = _sum(block, slots, start, RUN) if length == RUN else _sum(block, slots, start, length)
                store(grad, row * TILE, load(grad, row * TILE, TILE) + from_int16(total) * scales)
            start += length
