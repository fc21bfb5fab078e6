"""Phase 1 of a step: from boards to scores, the loss, the head's gradient and the deltas. See `layout`.

A head that is only an output layer has its kernel in `single_output`, so that neither pays for compiling the other.
"""

import numpy as np

from chesseval.backends.cpu import layout
from chesseval.backends.cpu.activation import activate, write_deltas
from chesseval.backends.cpu.interpreter import Group, run_backward, run_forward
from chesseval.backends.cpu.layout import CHUNK, GROUP, HEAD_LANES, TILE, BatchShare, KernelBatch, KernelNet, Scratch
from chesseval.backends.cpu.loss import loss_gradient, outcome_gradients
from chesseval.backends.cpu.program import OUTCOMES, PENALTY, PSQT
from chesseval.board.bits import popcount
from chesseval.features.listing import colour_of, list_blocks, list_pieces, set_bitboards
from chesseval.runtime.jit import Array, f32, flag, i64, inline, kernel, routine
from chesseval.runtime.simd import element, fence, item, load, prefetch, store, zeros

AHEAD = 8  # positions to prefetch ahead, since they are not taken in the order in which they lie in memory


@inline
def prefetch_position(batch: KernelBatch, part: BatchShare, n: int) -> None:
    coming = item(part.positions, min(n, len(part.positions) - 1))
    for end in range(2):  # a row may lie across two cache lines
        prefetch(batch.boards, 4 * coming + 3 * end)
        prefetch(batch.labels, 3 * coming + 2 * end)


@routine
def sum_chunk(net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch, first: int, entry: int) -> int:
    """List and sum the rows of the chunk that starts at the part's position `first`. Return the next free entry."""
    lookup, lists, spans, sums = net.lookup, batch.lists, batch.spans, scratch.sums
    tiles, bias, count = len(net.packed), net.packed.shape[1] - 1, min(CHUNK, len(part.positions) - first)
    for n in range(first, first + count):
        position = part.positions[n]
        prefetch_position(batch, part, n + AHEAD)
        board = batch.boards[position]
        for view in range(lookup.views):
            colour, slot = colour_of(board, view, lookup.views), part.slots[n, view]
            spans[slot, 0], lists[entry] = entry, bias
            entry = list_pieces(lookup.table, board, colour, batch.kings[position, view], lists, entry + 1)
            if len(lookup.blocks):
                set_bitboards(board, colour, scratch.listing)
                entry = list_blocks(lookup.blocks, scratch.listing, lists, entry)
            spans[slot, 1] = entry
    slots, large = count * lookup.views, bias > layout.CACHED_ROWS
    for tile in range(tiles):
        weights, out = net.packed[tile], sums[tile]
        start = load(weights, bias * TILE, TILE)
        for i in range(slots):
            slot, running = item(part.slots, first * lookup.views + i), start
            for at in range(item(spans, 2 * slot) + 1, item(spans, 2 * slot + 1)):
                if large:
                    coming = item(lists, at + layout.LISTED_AHEAD) * TILE
                    prefetch(weights, coming)
                    prefetch(weights, coming + layout.LANES)
                running += load(weights, item(lists, at) * TILE, TILE)
            store(out, i * TILE, running)
    return entry


@inline
def record_score(net: KernelNet, batch: KernelBatch, position: int, out: float, totals: Array) -> float:
    """From the head's output, record a position's score, or its loss if labelled. Return that output's gradient."""
    sign = 1 - 2 * colour_of(batch.boards[position], 0, net.lookup.views)
    if len(batch.labels) == 0:
        batch.scores[position] = sign * out
        return f32(0)
    logit, labels = np.float64(f32(sign * out) * net.shape.logit_scale), batch.labels[position]
    return f32(loss_gradient(net.shape, logit, labels, totals) * sign * net.shape.logit_scale)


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
                at = op.weight + item(batch.lists, entry) * net.shape.buckets + group.bucket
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


@routine
def _run_head(net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch, first: int, group: Group) -> None:
    shape, views, values, half = net.shape, net.lookup.views, group.values, len(group.values) // 2
    inputs, output = net.program[0], net.program[-1]
    for row in range(group.rows):
        n = scratch.group[row]
        prefetch_position(batch, part, first + n)
        for view in range(views):
            activate(shape, scratch.sums[:, n * views + view], values[row * inputs.stride + view * shape.outputs :])
        if shape.has_psqt:
            _psqt(net, batch, part.slots[first + n], group, row, part.grads, flag(False))
    run_forward(net.program, net.head, group)
    if len(batch.labels):
        for i in range(half + inputs.sole_reader * GROUP * inputs.stride, len(values), HEAD_LANES):
            store(values, i, zeros(HEAD_LANES))
    for row in range(group.rows):
        at = output.a + row * output.a_stride
        position = part.positions[first + scratch.group[row]]
        values[half + at] = record_score(net, batch, position, values[at], part.totals)
    if len(batch.labels) == 0:
        return

    _side_losses(net, batch, part.positions[first:], scratch, group)
    run_backward(net.program, net.head, part.grads, group)
    for row in range(group.rows):
        n = scratch.group[row]
        for view in range(views):
            d_out = values[half + row * inputs.stride + view * shape.outputs :]
            slot = part.slots[first + n, view]
            write_deltas(shape, scratch.sums[:, n * views + view], d_out, batch.deltas[:, slot], scratch.largest)
        if shape.has_psqt:
            _psqt(net, batch, part.slots[first + n], group, row, part.grads, flag(True))


@kernel
def forward_program(net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch) -> None:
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
