"""Phase 2 of a step: from each slot's rows to each row's slots. See `layout`."""

import numpy as np

from chesseval.backends.cpu.layout import SPAN, Uses
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import item


@kernel
def invert(lists: Array, spans: Array, first_span: int, end_span: int, cursor: Array, uses: Uses) -> None:
    """`lists` and `spans` are those of `layout.Rows`. `cursor` is scratch for each row, all zeros before and after."""
    for span in range(first_span, end_span):
        first, end, users, groups = (
            span * SPAN,
            min(span * SPAN + SPAN, len(spans)),
            uses.users[span],
            uses.groups[span],
        )
        for slot in range(first, end):
            for at in range(item(spans, 2 * slot), item(spans, 2 * slot + 1)):
                cursor[np.uint32(item(lists, at))] += 1
        count = 0
        for row in range(len(cursor)):  # without a branch, since a large table's rows come and go at random
            groups[np.uint64(count + 1), 0] = row
            count += cursor[row] > 0
        groups[0, 0] = count
        for group in range(1, count + 1):
            row = groups[group, 0]
            groups[group, 1] = groups[group - 1, 1] + cursor[row]
            cursor[row], uses.touched[row] = groups[group - 1, 1], 1
        for slot in range(first, end):
            for at in range(item(spans, 2 * slot), item(spans, 2 * slot + 1)):
                place = np.uint32(item(lists, at))
                users[cursor[place]] = slot - first
                cursor[place] += 1
        for group in range(1, count + 1):
            cursor[groups[group, 0]] = 0
