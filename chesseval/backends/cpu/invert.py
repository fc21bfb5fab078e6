"""Phase 2 of a step: from each slot's rows to each row's slots, in runs. See `layout`."""

from typing import NamedTuple

import numpy as np

from chesseval.backends.cpu.layout import RUN, SLOT_SCALE, SPAN, Uses
from chesseval.runtime.arrays import aligned, round_up
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import item, load, store

_STRETCH = 16  # slots; full runs that end within one stretch are left in any order
_KEYS = SPAN // _STRETCH + RUN  # for each owner


class SortScratch(NamedTuple):
    """One thread's working arrays for `invert`. Those of all threads have one more axis."""

    cursors: Array  # uint32 [row]: the next place of its newest run in `slots`; zeros between spans
    slots: Array  # uint16 [run][RUN]: the runs in the order in which they began
    rows: Array  # uint32 [run]
    keys: Array  # uint32 [run]: by which the runs are sorted
    places: Array  # uint32 [key]: zeros between spans
    order: Array  # uint32: the runs, sorted


class Invert(NamedTuple):
    lists: Array  # these two are those of `layout.KernelBatch`
    spans: Array
    scratch: SortScratch
    uses: Uses


def sort_scratch(uses: Uses, rows: int, threads: int) -> SortScratch:
    runs, keys = uses.runs.shape[1] + 1, _KEYS * (uses.firsts.shape[1] - 1)
    cursors, *others = (aligned((threads, round_up(size, 16)), np.uint32) for size in (rows, runs, runs, keys, runs))
    return SortScratch(cursors, aligned((threads, runs * RUN), np.uint16), *others)


@inline
def _make_runs(lists: Array, spans: Array, live: Array, scratch: SortScratch) -> int:
    """Append each live slot to a run of each of its rows, without a branch. Return the number of runs."""
    cursors, slots, rows, count = scratch.cursors, scratch.slots, scratch.rows, 0
    for slot in live:
        for at in range(item(spans, 4 * slot), item(spans, 4 * slot + 1)):
            row = np.uint32(item(lists, at))
            begins = cursors[row] & RUN - 1 == 0
            place = np.uint64(count * RUN if begins else item(cursors, row))
            slots[place], cursors[row], rows[np.uint64(count)] = slot * SLOT_SCALE, place + np.uint64(1), row
            count += begins
    return count


@inline
def _sort_runs(count: int, owner: Array, scratch: SortScratch) -> None:
    """Fill `order`, and leave each key's place at the end of its runs."""
    cursors, slots, rows, keys, places, order = scratch
    for run in range(count):
        length = min(item(cursors, item(rows, run)) - run * RUN, RUN)
        last = item(slots, run * RUN + RUN - 1) // (SLOT_SCALE * _STRETCH)
        key = keys[run] = np.uint32(item(owner, item(rows, run)) * _KEYS + (last if length == RUN else _KEYS - length))
        places[key] += 1
    start = 0
    for at in range(len(places)):
        places[at], start = start, start + item(places, at)
    for run in range(count):
        order[places[keys[run]]] = run
        places[keys[run]] += 1


@kernel
def invert(work: Invert, span: int, thread: int) -> None:
    lists, spans, each, uses = work
    scratch = SortScratch(
        each[0][thread], each[1][thread], each[2][thread], each[3][thread], each[4][thread], each[5][thread]
    )
    spans, live, live_count = spans[span * uses.span :][: uses.span], uses.live[span], 0
    for slot in range(len(spans)):
        live[np.uint64(live_count)] = slot
        live_count += spans[slot, 0] < spans[slot, 1]
    uses.live_counts[span] = live_count
    count = _make_runs(lists, spans, live[:live_count], scratch)
    _sort_runs(count, uses.owner, scratch)

    slots, runs, firsts, at = uses.slots[span], uses.runs[span], uses.firsts[span], 0
    for owner in range(1, len(firsts)):
        end = item(scratch.places, owner * _KEYS - 1)
        for place in range(firsts[owner - 1, 0], end):  # each copy overruns into the next
            run = item(scratch.order, place)
            store(slots, at, load(scratch.slots, run * RUN, RUN))
            length = min(owner * _KEYS - item(scratch.keys, run), RUN)
            runs[np.uint64(place), 0], runs[np.uint64(place), 1] = item(scratch.rows, run), length
            at += length
        firsts[owner, 0], firsts[owner, 1] = end, at
    scratch.places[:] = 0
    for row in scratch.rows[:count]:
        scratch.cursors[row] = 0
        if not uses.touched[row]:  # A needless store would take the cache line from the other cores.
            uses.touched[row] = 1
