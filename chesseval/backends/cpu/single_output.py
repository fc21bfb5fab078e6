"""Phase 1 of a step, for a head that is only an activation and an output layer. See `layout`."""

from typing import Any

from chesseval.backends.cpu.activation import clipped, pairs, place
from chesseval.backends.cpu.forward import AHEAD, prefetch_position, record_score, sum_chunk
from chesseval.backends.cpu.layout import CHUNK, LANES, TILE, BatchShare, KernelNet, Rows, Scratch
from chesseval.backends.fusion import PAIRWISE, SQUARE
from chesseval.board.bits import mix, popcount
from chesseval.runtime.jit import Array, f32, inline, kernel
from chesseval.runtime.simd import as_whole, fence, from_natural, load, store, stream, total, where_between, zeros


@inline
def _products(shape: Any, sums: Array, weights: Array, products: Any) -> Any:
    """Adds a view's activations times their weights. Padding meets the weights that follow, but is 0."""
    top = shape.top
    if shape.activation == PAIRWISE:
        for tile in range(len(sums)):
            products += pairs(sums, tile, top) * load(weights, tile * LANES, LANES)
    elif shape.activation == SQUARE:
        for tile in range(len(sums)):
            for lane in range(0, TILE, LANES):
                value = from_natural(clipped(sums, tile, lane, top))
                products += value * value * load(weights, tile * TILE + lane, LANES)
    else:
        for tile in range(len(sums)):
            for lane in range(0, TILE, LANES):
                products += from_natural(clipped(sums, tile, lane, top)) * load(weights, tile * TILE + lane, LANES)
    return products


@inline
def _emit(out: Array, tile: int, lane: int, value: Any, top: int, delta: Any) -> None:
    stream(out, place(out, tile, lane), where_between(value, 0, top, as_whole(delta)))


@inline
def _learn(shape: Any, sums: Array, slope: float, dither: float, levels: Array, grads: Array, out: Array) -> None:
    """For one view, with whose weights `grads` begins."""
    top = shape.top
    if shape.activation == PAIRWISE:
        for tile in range(len(sums)):
            first, second, i = clipped(sums, tile, 0, top), clipped(sums, tile, LANES, top), tile * LANES
            store(grads, i, load(grads, i, LANES) + pairs(sums, tile, top) * slope)
            level = load(levels, i, LANES) * slope
            _emit(out, tile, 0, first, top, from_natural(second) * level + dither)
            _emit(out, tile, LANES, second, top, from_natural(first) * level + dither)
    elif shape.activation == SQUARE:
        for tile in range(len(sums)):
            for lane in range(0, TILE, LANES):
                value, i = clipped(sums, tile, lane, top), tile * TILE + lane
                rise = from_natural(value) * slope
                store(grads, i, load(grads, i, LANES) + rise * from_natural(value))
                _emit(out, tile, lane, value, top, rise * load(levels, i, LANES) + dither)
    else:
        for tile in range(len(sums)):
            for lane in range(0, TILE, LANES):
                value, i = clipped(sums, tile, lane, top), tile * TILE + lane
                store(grads, i, load(grads, i, LANES) + from_natural(value) * slope)
                _emit(out, tile, lane, value, top, load(levels, i, LANES) * slope + dither)


@kernel
def forward_single_output(net: KernelNet, rows: Rows, part: BatchShare, scratch: Scratch) -> None:
    shape, head, layer, views, entry = net.shape, net.head, net.program[1], net.lookup.views, part.first_entry
    for first in range(0, len(part.positions), CHUNK):
        entry = sum_chunk(net, rows, part, scratch, first, entry)
        for n in range(first, min(first + CHUNK, len(part.positions))):
            position, sums = part.positions[n], scratch.sums[:, (n - first) * views :]
            board = rows.boards[position]
            prefetch_position(rows, part, n + AHEAD)
            bucket = shape.bucket_by_pieces[popcount(board[0])]
            weights, bias = layer.weight + 4 * bucket * layer.a_stride, layer.bias + bucket * layer.stride
            products = zeros(LANES)
            for view in range(views):
                products = _products(shape, sums[:, view], head[weights + view * shape.outputs :], products)
            slope = record_score(net, rows, position, total(products) * shape.unit + head[bias], part.totals)
            if len(rows.labels) == 0:
                continue

            part.grads[bias] += slope
            # Plain rounding would lose every delta under half a step, which costs 2% of validation loss. An
            # offset from the position's hash makes them count on average, whatever batch or rank it is in.
            dither = f32(2 * (mix(board[0] ^ board[1]) & 255) - 255) * f32(1 / 512)
            for view in range(views):
                levels, grads = net.levels[bucket, view], part.grads[weights + view * shape.outputs :]
                deltas = rows.deltas[:, part.slots[n, view]]
                _learn(shape, sums[:, view], slope * shape.unit, dither, levels, grads, deltas)
    fence()
