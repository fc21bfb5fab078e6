"""Phase 2 of a step: from each slot's rows to each row's slots, in runs. See `layout`."""

from typing import NamedTuple

import numpy as np

from chesseval.backends.cpu.layout import RUN, SPAN, USER_SCALE, Uses
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import item, load, store

_STRETCH = 16  # slots; whole runs that end within one stretch are left in any order
_KEYS = SPAN // _STRETCH + RUN


class Sorting(NamedTuple):
    """One thread's room."""

    cursors: Array  # uint32 [row]: zeros between spans
    rows: Array  # uint32: those in use
    users: Array  # like a span's in `Uses`, but by row
    places: Array  # uint32 [key]: zeros between spans
    starts: Array  # uint32 [run]: in `users`


def room_to_sort(uses: Uses, rows: int) -> Sorting:
    cursors, listed, places = (aligned(size, np.uint32) for size in (rows, rows + 1, _KEYS))
    return Sorting(cursors, listed, np.zeros_like(uses.users[0]), places, aligned(uses.runs.shape[1], np.uint32))


@inline
def _group_by_row(lists: Array, spans: Array, room: Sorting) -> int:
    """Returns the number of rows in use. Their cursors are left where their users end."""
    cursors, users, found, start = room.cursors, room.users, 0, 0
    for slot in range(len(spans)):
        for at in range(item(spans, 2 * slot), item(spans, 2 * slot + 1)):
            cursors[np.uint32(item(lists, at))] += 1
    for row in range(len(cursors)):  # without a branch, since a large table's rows come and go at random
        room.rows[np.uint64(found)] = row
        found += cursors[row] > 0
    for row in room.rows[:found]:
        cursors[row], start = start, start + item(cursors, row)
    for slot in range(len(spans)):
        for at in range(item(spans, 2 * slot), item(spans, 2 * slot + 1)):
            used = np.uint32(item(lists, at))
            place = cursors[used]
            users[place], cursors[used] = slot * USER_SCALE, place + 1
    return found


@inline
def _deal_runs(rows: Array, room: Sorting, runs: Array) -> None:
    """Count each key's runs, and unless `runs` is empty put them in that key's place."""
    start = 0
    for row in rows:
        end = item(room.cursors, row)
        while start < end:
            length = min(end - start, RUN)
            last = item(room.users, start + length - 1) // (USER_SCALE * _STRETCH)
            key = np.uint64(last if length == RUN else _KEYS - length)
            place = room.places[key]
            if len(runs):
                runs[place, 0], runs[place, 1], room.starts[place] = row, length, start
            room.places[key], start = place + 1, start + length


@kernel
def invert(lists: Array, spans: Array, first_span: int, end_span: int, room: Sorting, uses: Uses) -> None:
    """`lists` and `spans` are those of `layout.Rows`."""
    for span in range(first_span, end_span):
        found = _group_by_row(lists, spans[span * SPAN :][:SPAN], room)
        rows, users, runs = room.rows[:found], uses.users[span], uses.runs[span]
        _deal_runs(rows, room, runs[:0])
        count = at = 0
        for key in range(_KEYS):
            room.places[key], count = count, count + item(room.places, key)
        _deal_runs(rows, room, runs)
        for run in range(count):  # each copy overruns into the next
            store(users, at, load(room.users, item(room.starts, run), RUN))
            at += item(runs, 2 * run + 1)
        uses.counts[span] = count
        for key in range(_KEYS):
            room.places[key] = 0
        for row in rows:
            room.cursors[row], uses.touched[row] = 0, 1
