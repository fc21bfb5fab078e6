"""Phase 1 of a step, for a head that is only an activation and an output layer. See `layout`."""

from typing import Any

from chesseval.backends.cpu.activation import clipped, pairs, place
from chesseval.backends.cpu.forward import AHEAD, prefetch_position, record_score, sum_chunk
from chesseval.backends.cpu.layout import CHUNK, LANES, TILE, BatchShare, KernelBatch, KernelNet, Scratch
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
def _products(shape: Any, sums: Array, weights: Array, products: Any) -> Any:
    """Add a view's activations times their weights to `products`. Padding meets the weights that follow, but is 0."""
    top = shape.top
    if shape.activation == PAIRWISE:
        for tile in range(len(sums)):
            products += pairs(sums, tile, top) * load(weights, tile * LANES, LANES)
    elif shape.activation == SQUARE:
        for tile in range(len(sums)):
            for lane in range(0, TILE, LANES):
                value = from_nonnegative_int16(clipped(sums, tile, lane, top))
                products += value * value * load(weights, tile * TILE + lane, LANES)
    else:
        for tile in range(len(sums)):
            for lane in range(0, TILE, LANES):
                products += from_nonnegative_int16(clipped(sums, tile, lane, top)) * load(
                    weights, tile * TILE + lane, LANES
                )
    return products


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


@kernel
def forward_single_output(net: KernelNet, batch: KernelBatch, part: BatchShare, scratch: Scratch) -> None:
    shape, head, layer, views = net.shape, net.head, net.program[1], net.lookup.views
    entry = part.first_entry
    for first in range(0, len(part.positions), CHUNK):
        entry = sum_chunk(net, batch, part, scratch, first, entry)
        for n in range(first, min(first + CHUNK, len(part.positions))):
            position, sums = part.positions[n], scratch.sums[:, (n - first) * views :]
            board = batch.boards[position]
            prefetch_position(batch, part, n + AHEAD)
            bucket = shape.bucket_by_pieces[popcount(board[0])]
            weights, bias = layer.weight + 4 * bucket * layer.a_stride, layer.bias + bucket * layer.stride
            products = zeros(LANES)
            for view in range(views):
                products = _products(shape, sums[:, view], head[weights + view * shape.outputs :], products)
            d_out = record_score(net, batch, position, total(products) * shape.unit + head[bias], part.totals)
            if len(batch.labels) == 0:
                continue

            part.grads[bias] += d_out
            # Plain rounding would lose every delta under half a step, which costs 2% of validation loss. An
            # offset from the position's hash makes them count on average, whatever batch or rank it is in.
            dither = f32(2 * (mix(board[0] ^ board[1]) & 255) - 255) * f32(1 / 512)
            for view in range(views):
                levels, grads = net.levels[bucket, view], part.grads[weights + view * shape.outputs :]
                deltas = batch.deltas[:, part.slots[n, view]]
                _backward(shape, sums[:, view], d_out * shape.unit, dither, levels, grads, deltas)
    fence()
