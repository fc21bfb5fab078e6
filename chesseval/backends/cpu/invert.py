"""Phase 2 of a step: from each slot's rows to each row's slots. See `layout`."""

import numpy as np

from chesseval.backends.cpu.layout import SPAN, Uses
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import item

LONG = 64  # groups with so many slots are left in any order


@inline
def _list_groups(counts: Array, places: Array, groups: Array) -> int:
    """The rows in use, by their number of slots: `gather` then loops as often as just before, which is foreseen."""
    found = 0
    for row in range(len(counts)):  # without a branch, since a large table's rows come and go at random
        groups[np.uint64(found + 1), 1] = row
        found += counts[row] > 0
    for group in range(1, found + 1):
        places[np.uint64(min(item(counts, groups[group, 1]), LONG) - 1)] += 1
    place = 1
    for size in range(LONG):
        places[size], place = place, place + item(places, size)
    for group in range(1, found + 1):
        at = np.uint64(min(item(counts, groups[group, 1]), LONG) - 1)
        groups[places[at], 0] = groups[group, 1]
        places[at] += 1
    for size in range(LONG):
        places[size] = 0
    return found


@kernel
def invert(lists: Array, spans: Array, first_span: int, end_span: int, scratch: Array, uses: Uses) -> None:
    """`lists` and `spans` are those of `layout.Rows`. `scratch` is [rows + LONG], all zeros before and after."""
    cursor, places = scratch[:-LONG], scratch[-LONG:]
    for span in range(first_span, end_span):
        first, end = span * SPAN, min(span * SPAN + SPAN, len(spans))
        users, groups = uses.users[span], uses.groups[span]
        for slot in range(first, end):
            for at in range(item(spans, 2 * slot), item(spans, 2 * slot + 1)):
                cursor[np.uint32(item(lists, at))] += 1
        count = groups[0, 0] = _list_groups(cursor, places, groups)
        for group in range(1, count + 1):
            row = groups[group, 0]
            groups[group, 1] = groups[group - 1, 1] + cursor[row]
            cursor[row], uses.touched[row] = groups[group - 1, 1], 1
        for slot in range(first, end):
            for at in range(item(spans, 2 * slot), item(spans, 2 * slot + 1)):
                row = np.uint32(item(lists, at))
                place = cursor[row]
                users[place], cursor[row] = slot - first, place + 1
        for group in range(1, count + 1):
            cursor[groups[group, 0]] = 0
