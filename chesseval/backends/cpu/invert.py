"""Phase 2 of a step: from each slot's rows to each row's slots, in runs. See `layout`."""

from typing import NamedTuple

import numpy as np

from chesseval.backends.cpu.layout import RUN, SLOT_SCALE, SPAN, Uses
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import item, load, store

_STRETCH = 16  # slots; full runs that end within one stretch are left in any order
_KEYS = SPAN // _STRETCH + RUN


class SortScratch(NamedTuple):
    """One thread's working arrays for `invert`."""

    cursors: Array  # uint32 [row]: zeros between spans
    rows: Array  # uint32: the rows in use
    slots: Array  # like one span of `Uses.slots`, but in order of row
    places: Array  # uint32 [key]: zeros between spans
    starts: Array  # uint32 [run]: where it starts in `slots`


def sort_scratch(uses: Uses, rows: int) -> SortScratch:
    cursors, listed, places = (aligned(size, np.uint32) for size in (rows, rows + 1, _KEYS))
    return SortScratch(cursors, listed, np.zeros_like(uses.slots[0]), places, aligned(uses.runs.shape[1], np.uint32))


@inline
def _group_by_row(lists: Array, spans: Array, scratch: SortScratch) -> int:
    """Sort the span's slots by row, and return the number of rows in use. A row's cursor is left at its slots' end."""
    cursors, slots = scratch.cursors, scratch.slots
    found = start = 0
    for slot in range(len(spans)):
        for at in range(item(spans, 2 * slot), item(spans, 2 * slot + 1)):
            cursors[np.uint32(item(lists, at))] += 1
    for row in range(len(cursors)):  # without a branch, since a large table's rows come and go at random
        scratch.rows[np.uint64(found)] = row
        found += cursors[row] > 0
    for row in scratch.rows[:found]:
        cursors[row], start = start, start + item(cursors, row)
    for slot in range(len(spans)):
        for at in range(item(spans, 2 * slot), item(spans, 2 * slot + 1)):
            used = np.uint32(item(lists, at))
            place = cursors[used]
            slots[place], cursors[used] = slot * SLOT_SCALE, place + 1
    return found


@inline
def _place_runs(rows: Array, scratch: SortScratch, runs: Array) -> None:
    """Count each key's runs, and unless `runs` is empty put them in that key's place."""
    start = 0
    for row in rows:
        end = item(scratch.cursors, row)
        while start < end:
            length = min(end - start, RUN)
            last = item(scratch.slots, start + length - 1) // (SLOT_SCALE * _STRETCH)
            key = np.uint64(last if length == RUN else _KEYS - length)
            place = scratch.places[key]
            if len(runs):
                runs[place, 0], runs[place, 1], scratch.starts[place] = row, length, start
            scratch.places[key], start = place + 1, start + length


@kernel
def invert(lists: Array, spans: Array, first_span: int, end_span: int, scratch: SortScratch, uses: Uses) -> None:
    """Fill `uses` for a range of spans. `lists` and `spans` are those of `layout.KernelBatch`."""
    for span in range(first_span, end_span):
        found = _group_by_row(lists, spans[span * SPAN :][:SPAN], scratch)
        rows, slots, runs = scratch.rows[:found], uses.slots[span], uses.runs[span]
        _place_runs(rows, scratch, runs[:0])
        count = at = 0
        for key in range(_KEYS):
            scratch.places[key], count = count, count + item(scratch.places, key)
        _place_runs(rows, scratch, runs)
        for run in range(count):  # each copy overruns into the next
            store(slots, at, load(scratch.slots, item(scratch.starts, run), RUN))
            at += item(runs, 2 * run + 1)
        uses.counts[span] = count
        for key in range(_KEYS):
            scratch.places[key] = 0
        for row in rows:
            scratch.cursors[row], uses.touched[row] = 0, 1
