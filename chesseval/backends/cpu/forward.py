"""Phase 1 of a step: from boards to scores, the loss, the head's gradient and the deltas. See `layout`.

A head that is only an output layer has its kernel in `single_output`, so that neither pays for compiling the other.
"""

import numpy as np

from chesseval.backends.cpu.activation import activate, write_deltas
from chesseval.backends.cpu.first_layer import drop, prefetch_position, sum_chunk
from chesseval.backends.cpu.interpreter import Group, move_row, run_backward, run_forward
from chesseval.backends.cpu.layout import (
    CHUNK,
    GROUP,
    HEAD_LANES,
    BatchShare,
    Forward,
    KernelBatch,
    KernelNet,
    Scratch,
    part_of,
    scratch_of,
)
from chesseval.backends.cpu.loss import outcome_gradients, record_score
from chesseval.backends.cpu.program import OUTCOMES, PENALTY, PSQT
from chesseval.board.bits import popcount
from chesseval.features.listing import colour_of
from chesseval.runtime.jit import Array, f32, flag, i64, inline, kernel, routine
from chesseval.runtime.simd import element, fence, item, store, zeros


@routine
def _psqt(net: KernelNet, batch: KernelBatch, slots: Array, group: Group, row: int, grads: Array, back: bool) -> None:
    """Set the value of the program's PSQT for one row of the group, or with `back` pass its gradient on."""
    for op in net.program:
        if op.kind != PSQT:
            continue
        value, result = op.out + row * op.stride, f32(0)
        for view in range(len(slots)):
            share, found = f32((1 - 2 * view) / len(slots)), f32(0)
            d_view = share * group.values[len(group.values) // 2 + value]
            for entry in range(batch.spans[slots[view], 0] + 1, batch.spans[slots[view], 1]):
                at = op.weight + group.bucket * op.a_width + item(batch.lists, entry)
                if back:
                    grads[np.uint64(at)] += d_view
                else:
                    found += element(net.head, at)
            result += share * found
        if not back:
            group.values[value] = result


@routine
def _side_losses(net: KernelNet, batch: KernelBatch, positions: Array, scratch: Scratch, group: Group) -> None:
    """Add the gradients of `model.loss.side_losses` to those of the head's values."""
    values, half = group.values, len(group.values) // 2
    for op in net.program:
        if op.kind not in (PENALTY, OUTCOMES):
            continue
        for row in range(group.rows):
            at, position = op.a + row * op.a_stride, positions[scratch.group[row]]
            if op.kind == PENALTY:
                for i in range(op.a_width):
                    values[np.uint64(half + at + i)] += op.factor
            elif not np.isnan(batch.labels[position, 1]):
                white_lead = 2.0 * batch.labels[position, 1] - 1
                lead = white_lead * (1 - 2 * colour_of(batch.boards[position], 0, net.lookup.views))
                outcome_gradients(values[at:], lead, op.factor, values[half + at :])


@inline
def _score_group(
    net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch, first: int, group: Group
) -> int:
    """Record the scores, and move the rows that go on to the group's front. Return how many those are."""
    output, places, grads = net.program[-1], scratch.group, scratch.outputs
    for row in range(group.rows):
        out = group.values[output.a + row * output.a_stride]
        grads[row] = record_score(net, batch, part.positions[first + places[row]], out, part.totals)
    rows = group.rows if len(batch.labels) else 0
    for row in range(rows - 1, -1, -1):
        if grads[row] == 0 and not net.shape.has_side_losses:
            drop(batch, part.slots[first + places[row]])
            rows -= 1
            if row < rows:
                move_row(net.values, group.values, rows, row)
                places[row], grads[row] = places[rows], grads[rows]
    return rows


@routine
def _run_head(net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch, first: int, group: Group) -> None:
    shape, views, values, half = net.shape, net.lookup.views, group.values, len(group.values) // 2
    inputs, output = net.program[0], net.program[-1]
    for row in range(group.rows):
        n = scratch.group[row]
        prefetch_position(batch, part, first + n)
        for view in range(views):
            x = values[row * inputs.stride + view * shape.outputs :]
            activate(shape, scratch.sums[n * views + view], x)
        if shape.has_psqt:
            _psqt(net, batch, part.slots[first + n], group, row, part.grads, flag(False))
    run_forward(net.program, net.head, group)
    group = Group(values, _score_group(net, batch, part, scratch, first, group), group.bucket)
    if group.rows == 0:
        return

    for i in range(half + inputs.sole_reader * GROUP * inputs.stride, len(values), HEAD_LANES):
        store(values, i, zeros(HEAD_LANES))
    for row in range(group.rows):
        values[half + output.a + row * output.a_stride] = scratch.outputs[row]
    _side_losses(net, batch, part.positions[first:], scratch, group)
    run_backward(net.program, net.head, part.grads, group)
    for row in range(group.rows):
        n = scratch.group[row]
        for view in range(views):
            d_out = values[half + row * inputs.stride + view * shape.outputs :]
            deltas = batch.deltas[:, part.slots[first + n, view]]
            write_deltas(shape, scratch.sums[n * views + view], d_out, deltas, scratch.largest)
        if shape.has_psqt:
            _psqt(net, batch, part.slots[first + n], group, row, part.grads, flag(True))


@kernel
def forward_program(work: Forward, number: int, thread: int) -> None:
    net, batch, part, scratch = work.net, work.batch, part_of(work.batch, number), scratch_of(work.scratch, thread)
    entry = part.first_entry
    for first in range(0, len(part.positions), CHUNK):
        entry = sum_chunk(net, batch, part, scratch, first, entry)
        count = min(CHUNK, len(part.positions) - first)
        for n in range(count):
            scratch.buckets[n] = net.shape.bucket_by_pieces[popcount(batch.boards[part.positions[first + n], 0])]
        for bucket in range(net.shape.buckets):
            found = i64(0)
            for n in range(count):
                scratch.group[found] = n
                found += scratch.buckets[n] == bucket
                if found == GROUP or (found and n == count - 1):
                    _run_head(net, batch, part, scratch, first, Group(scratch.values, found, bucket))
                    found = i64(0)
    fence()
