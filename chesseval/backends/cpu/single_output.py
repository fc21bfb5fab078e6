"""Phase 1 of a step, for a head that is only an activation and an output layer. See `layout`."""

from typing import Any

from chesseval.backends.cpu.activation import clipped, pairs, place
from chesseval.backends.cpu.first_layer import drop, sum_chunk
from chesseval.backends.cpu.layout import (
    CHUNK,
    LANES,
    TILE,
    BatchShare,
    Forward,
    KernelBatch,
    KernelNet,
    Scratch,
    part_of,
    scratch_of,
)
from chesseval.backends.cpu.loss import record_score
from chesseval.backends.fusion import PAIRWISE, SQUARE
from chesseval.board.bits import mix, popcount
from chesseval.runtime.jit import Array, f32, inline, kernel
from chesseval.runtime.simd import (
    as_int16,
    fence,
    from_nonnegative_int16,
    load,
    store,
    stream,
    total,
    where_between,
    zeros,
)


@inline
def _products(shape: Any, sums: Array, weights: Array) -> Any:
    """Return a view's activations times their weights, by lane. Padding meets the weights that follow, but is 0."""
    top, products, others = shape.top, zeros(LANES), zeros(LANES)  # Two sums do not wait for each other.
    if shape.activation == PAIRWISE:
        for tile in range(len(sums)):
            products += pairs(sums, tile, top) * load(weights, tile * LANES, LANES)
        return products
    is_square = shape.activation == SQUARE
    for tile in range(len(sums)):
        low = from_nonnegative_int16(clipped(sums, tile, 0, top))
        high = from_nonnegative_int16(clipped(sums, tile, LANES, top))
        products += (low * low if is_square else low) * load(weights, tile * TILE, LANES)
        others += (high * high if is_square else high) * load(weights, tile * TILE + LANES, LANES)
    return products + others


@inline
def _emit(out: Array, tile: int, lane: int, value: Any, top: int, delta: Any) -> None:
    stream(out, place(out, tile, lane), where_between(value, 0, top, as_int16(delta)))


@inline
def _backward(shape: Any, sums: Array, d_out: float, dither: float, levels: Array, grads: Array, out: Array) -> None:
    """Add to the gradient of one view's output weights, with which `grads` begins, and write the view's deltas."""
    top = shape.top
    if shape.activation == PAIRWISE:
        for tile in range(len(sums)):
            first, second, i = clipped(sums, tile, 0, top), clipped(sums, tile, LANES, top), tile * LANES
            store(grads, i, load(grads, i, LANES) + pairs(sums, tile, top) * d_out)
            level = load(levels, i, LANES) * d_out
            _emit(out, tile, 0, first, top, from_nonnegative_int16(second) * level + dither)
            _emit(out, tile, LANES, second, top, from_nonnegative_int16(first) * level + dither)
    elif shape.activation == SQUARE:
        for tile in range(len(sums)):
            for lane in range(0, TILE, LANES):
                value, i = clipped(sums, tile, lane, top), tile * TILE + lane
                d_weight = from_nonnegative_int16(value) * d_out
                store(grads, i, load(grads, i, LANES) + d_weight * from_nonnegative_int16(value))
                _emit(out, tile, lane, value, top, d_weight * load(levels, i, LANES) + dither)
    else:
        for tile in range(len(sums)):
            for lane in range(0, TILE, LANES):
                value, i = clipped(sums, tile, lane, top), tile * TILE + lane
                store(grads, i, load(grads, i, LANES) + from_nonnegative_int16(value) * d_out)
                _emit(out, tile, lane, value, top, load(levels, i, LANES) * d_out + dither)


@inline
def _run_head(net: KernelNet, batch: KernelBatch, positions: Array, scratch: Scratch) -> None:
    shape, layer, views = net.shape, net.program[1], net.lookup.views
    for n in range(len(positions)):
        bucket = scratch.buckets[n] = shape.bucket_by_pieces[popcount(batch.boards[positions[n], 0])]
        weights, products = layer.weight + 4 * bucket * layer.a_stride, zeros(LANES)
        for view in range(views):
            sums = scratch.sums[n * views + view]
            products += _products(shape, sums, net.head[weights + view * shape.outputs :])
        scratch.outputs[n] = total(products) * shape.unit + net.head[layer.bias + bucket * layer.stride]


@inline
def _pass_back(net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch, first: int, n: int) -> None:
    shape, layer, views = net.shape, net.program[1], net.lookup.views
    board, bucket, d_out = batch.boards[part.positions[first + n]], scratch.buckets[n], scratch.outputs[n]
    part.grads[layer.bias + bucket * layer.stride] += d_out
    # Plain rounding would lose every delta under half a step, which costs 2% of validation loss. An offset from
    # the position's hash makes them count on average, whatever batch or rank it is in.
    dither = f32(2 * (mix(board[0] ^ board[1]) & 255) - 255) * f32(1 / 512)
    for view in range(views):
        grads = part.grads[layer.weight + 4 * bucket * layer.a_stride + view * shape.outputs :]
        sums, deltas = scratch.sums[n * views + view], batch.deltas[:, part.slots[first + n, view]]
        _backward(shape, sums, d_out * shape.unit, dither, net.levels[bucket, view], grads, deltas)


@kernel
def forward_single_output(work: Forward, number: int, thread: int) -> None:
    """Each stage has a loop of its own, so that the processor works on several positions at once."""
    net, batch, part, scratch = work.net, work.batch, part_of(work.batch, number), scratch_of(work.scratch, thread)
    entry, outputs = part.first_entry, scratch.outputs
    for first in range(0, len(part.positions), CHUNK):
        entry = sum_chunk(net, batch, part, scratch, first, entry)
        positions = part.positions[first : first + CHUNK]
        _run_head(net, batch, positions, scratch)
        for n in range(len(positions)):
            outputs[n] = record_score(net, batch, positions[n], outputs[n], part.totals)
        kept, dropped = 0, CHUNK  # The two kinds fill `group` from its ends, without a branch.
        for n in range(len(positions) if len(batch.labels) else 0):
            scratch.group[kept] = scratch.group[dropped - 1] = n
            kept, dropped = kept + (outputs[n] != 0), dropped - (outputs[n] == 0)
        for n in scratch.group[dropped:]:
            drop(batch, part.slots[first + n])
        for n in scratch.group[:kept]:
            _pass_back(net, batch, part, scratch, first, n)
    fence()
