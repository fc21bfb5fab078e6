"""Phase 3 of a step: from the deltas to each row's gradient. See `layout`."""

from typing import Any, NamedTuple

from chesseval.backends.cpu.layout import CACHED_ROWS, LANES, RUN, SLOT_SCALE, TILE, Uses
from chesseval.runtime.jit import Array, inline, kernel, routine
from chesseval.runtime.simd import as_int16, from_bfloat16, from_int16, item, load, prefetch, store

AHEAD = 24  # rows to prefetch ahead


class Deltas(NamedTuple):
    """What phases 1 and 2 leave."""

    values: Array  # [tile][slot][64]: bfloat16, or 16-bit integers
    scales: Array  # float32 [tile][64]: what an integer delta of 1 stands for
    integers: Array  # int16 [thread][span][64]: where bfloat16 `values` are turned into integers; else empty
    uses: Uses


@inline
def prefetch_row(array: Array, start: int, floats: int) -> None:
    for at in range(start, start + floats, 16):
        prefetch(array, at)


@inline
def _to_integers(values: Array, live: Array, inverse: Any, out: Array) -> None:
    for slot in live:
        store(out, slot * TILE, as_int16(from_bfloat16(load(values, slot * TILE, TILE)) * inverse))


@inline
def _sum(block: Array, slots: Array, at: int, count: int) -> Any:
    running = load(block, item(slots, at) * (TILE // SLOT_SCALE), TILE)
    for other in range(1, count):
        running += load(block, item(slots, at + other) * (TILE // SLOT_SCALE), TILE)
    return running


@routine
def gather(deltas: Deltas, tile: int, part: int, thread: int, grad: Array) -> None:
    """Add one tile's deltas to those rows of `grad` [row][64] that the part owns."""
    uses, integers = deltas.uses, deltas.integers[thread]
    large, scales = len(grad) > CACHED_ROWS, load(deltas.scales, tile * TILE, TILE)
    for span in range(len(uses.slots)):
        first, start, end = uses.firsts[span, part, 0], uses.firsts[span, part, 1], uses.firsts[span, part + 1, 0]
        if not uses.live_counts[span] or first == end:
            continue
        block = deltas.values[tile][span * uses.span :]
        if len(integers):
            _to_integers(block, uses.live[span][: uses.live_counts[span]], 1 / scales, integers)
            block = integers
        slots, runs = uses.slots[span], uses.runs[span]
        # The next span's deltas are fetched meanwhile, a few for each run.
        coming, coming_slots = deltas.values[tile][(span + 1) * uses.span :], uses.live[span + 1]
        pace = (min(uses.live_counts[span + 1], end - first) << 16) // (end - first)
        for run in range(first, end):
            row, length = item(runs, 2 * run), item(runs, 2 * run + 1)
            ahead = item(coming_slots, (run - first) * pace >> 16) * TILE
            prefetch(coming, ahead)
            prefetch(coming, ahead + LANES)
            if large:
                prefetch_row(grad, item(runs, 2 * min(run + AHEAD, end - 1)) * TILE, TILE)
            total = _sum(block, slots, start, RUN) if length == RUN else _sum(block, slots, start, length)
            store(grad, row * TILE, load(grad, row * TILE, TILE) + from_int16(total) * scales)
            start += length


@kernel
def gather_tiles(work: tuple[Deltas, Array], task: int, thread: int) -> None:
    """Fill the gradient [tile][row][64]. There is a task for each part of each tile."""
    deltas, grads = work
    tile, part = divmod(task, deltas.uses.firsts.shape[1] - 1)
    gather(deltas, tile, part, thread, grads[tile])
