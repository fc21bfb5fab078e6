"""Phase 1 of a step: from boards to scores, the loss, the head's gradient and the deltas. See `layout`."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from chesseval.board.bits import mix, popcount
from chesseval.board.positions import turn_of
from chesseval.kernels.cpu.arrange import list_features
from chesseval.kernels.cpu.heads import (
    dense_backward,
    dense_forward,
    linear_backward,
    linear_forward,
    psqt_backward,
    psqt_forward,
)
from chesseval.kernels.cpu.layout import CHUNK, CROSS_ENTROPY, LANES, LINEAR, PAIRWISE, POWER_ERROR, ROW, SQUARE, TILE
from chesseval.runtime.jit import Array, f32, inline, kernel
from chesseval.runtime.simd import (
    as_float32,
    at_least,
    at_most,
    fence,
    inside,
    item,
    load,
    store,
    stream_halves,
)


@inline
def _accumulate(packed: Array, lists: Array, slots: Array, count: int, sums: Array) -> None:
    """`sums[i]` for the first `count` of `slots`, a tile at a time."""
    tiles, features, _ = packed.shape
    for tile in range(tiles):
        weights = packed[tile]
        for i in range(count):
            start = item(slots, i) * ROW
            running = load(weights, (features - 1) * TILE, TILE)
            for at in range(start + 2, start + 1 + item(lists, start)):
                running += load(weights, item(lists, at) * TILE, TILE)
            store(sums, i * sums.shape[1] + tile * TILE, running)


@inline
def _activate(shape: Any, sums: Array, x: Array, start: int) -> None:
    """One view's activations, into `x` from `start`."""
    outputs, top, unit, activation = shape.inputs // shape.views, shape.top, shape.unit, shape.activation
    for i in range(0, outputs, LANES):
        value = as_float32(at_most(at_least(load(sums, i, LANES), 0), top))
        if activation == SQUARE:
            value = value * value
        elif activation == PAIRWISE:
            value = value * as_float32(at_most(at_least(load(sums, outputs + i, LANES), 0), top))
        store(x, start + i, value * unit)


@inline
def _pair_slope(own: Any, other: Any, top: int) -> Any:
    """Of the product of two clipped sums, with respect to the first."""
    return as_float32(at_most(inside(own, top), 1) * at_most(at_least(other, 0), top))


def _delta_writer(whole: bool) -> Callable[..., None]:
    @inline
    def _emit(deltas: Array, slot: int, column: int, delta: Any, dither: float) -> None:
        delta = delta + dither if whole else delta
        stream_halves(deltas, ((column >> 6) * deltas.shape[1] + slot) * TILE + (column & TILE - 1), delta, whole)

    @inline
    def _write_deltas(
        shape: Any, sums: Array, above: Array, start: int, factor: float, deltas: Array, slot: int, dither: float
    ) -> None:
        """One view's deltas, where the gradient of its activations is `factor` times `above` from `start`."""
        outputs, top, activation = shape.inputs // shape.views, shape.top, shape.activation
        factor *= shape.delta_unit
        for i in range(0, outputs, LANES):
            own, slope = load(sums, i, LANES), load(above, start + i, LANES) * factor
            if activation == SQUARE:
                _emit(deltas, slot, i, slope * as_float32(inside(own, top)), dither)
            elif activation == LINEAR:
                _emit(deltas, slot, i, slope * as_float32(at_most(inside(own, top), 1)), dither)
            else:
                other = load(sums, outputs + i, LANES)
                _emit(deltas, slot, i, slope * _pair_slope(own, other, top), dither)
                _emit(deltas, slot, outputs + i, slope * _pair_slope(other, own, top), dither)

    return _write_deltas


_write_whole, _write_bfloat16 = _delta_writer(whole=True), _delta_writer(whole=False)


@inline
def _sigmoid(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-logit))


@inline
def _loss_slope(shape: Any, logit: float, cp: float, result: float, totals: Array) -> float:
    """Add a row to the totals (see `model.loss.Totals`), and return its loss's slope. All is for White."""
    predicted, target = _sigmoid(logit), 0.0
    if cp == cp:
        target = _sigmoid(np.float64(cp * shape.label_scale))
        totals[1] += (predicted - target) * (predicted - target)
        totals[4] += 1
    if result == result:
        target += (shape.result_weight if cp == cp else 1.0) * (result - target)
        totals[2] += (predicted - result) * (predicted - result)
        totals[5] += 1
    elif cp != cp:
        return 0.0
    totals[3] += 1
    error = predicted - target
    if shape.loss == CROSS_ENTROPY:
        totals[0] += math.log1p(math.exp(-abs(logit))) + (logit if logit > 0 else 0.0) - logit * target
        return error
    power = np.float64(shape.power) if shape.loss == POWER_ERROR else 2.0
    steep = math.copysign(math.pow(abs(error), power - 1), error) if shape.loss == POWER_ERROR else error
    totals[0] += steep * error
    return power * steep * predicted * (1 - predicted)


@cache
def forward_kernel(dense: bool) -> Callable[..., None]:
    """The kernel for nets with or without dense layers. Two, so that neither pays for compiling the other."""

    @kernel
    def forward(
        shape: Any,
        packed: Array,
        weights: Array,
        table: Array,
        boards: Array,
        kings: Array,
        labels: Array,
        rows: Array,
        slots: Array,
        lists: Array,
        sums: Array,
        x: Array,
        active: Array,
        work: Array,
        scores: Array,
        levels: Array,
        deltas: Array,
        grads: Array,
        totals: Array,
    ) -> None:
        """Score `rows` of the batch, whose slots are `slots` [rows, views]. Learn too, unless `labels` is empty.

        `levels` is the output weights, each divided by its unit's step.
        """
        views, outputs = shape.views, shape.inputs // shape.views
        for first in range(0, len(rows), CHUNK):
            count = min(CHUNK, len(rows) - first)
            for n in range(first, first + count):
                board = boards[rows[n]]
                for view in range(views):
                    colour = turn_of(board[3]) & views - 1 ^ view
                    list_features(board, colour, table, kings[rows[n], view], shape.features, lists[slots[n, view]])
            _accumulate(packed, lists, slots[first:], count * views, sums)

            for n in range(first, first + count):
                row, own = rows[n], (n - first) * views
                bucket = (popcount(boards[row, 0]) - shape.bucket_base) // shape.bucket_span
                for view in range(views):
                    _activate(shape, sums[own + view], x, view * outputs)
                if dense:
                    out = dense_forward(shape, weights, bucket, x, active, work)
                    for view in range(views * shape.stockfish):
                        out += f32(0.5 - view) * psqt_forward(shape, weights, bucket, lists, slots[n, view])
                else:
                    out = linear_forward(shape, weights, bucket, x)
                sign = 1 - 2 * (turn_of(boards[row, 3]) & views - 1)
                scores[row] = sign * out
                if len(labels) == 0:
                    continue

                logit = np.float64(scores[row] * shape.logit_scale)
                slope = _loss_slope(shape, logit, labels[row, 0], labels[row, 1], totals)
                slope = f32(slope * sign * shape.logit_scale)
                if dense:
                    dense_backward(shape, weights, grads, bucket, x, active, work, slope)
                    for view in range(views * shape.stockfish):
                        psqt_backward(shape, grads, bucket, lists, slots[n, view], f32(0.5 - view) * slope)
                    for view in range(views):
                        start = shape.inputs + view * outputs
                        _write_bfloat16(shape, sums[own + view], x, start, f32(1), deltas, slots[n, view], f32(0))
                else:
                    linear_backward(shape, grads, bucket, x, slope)
                    # Plain rounding would lose every delta under half a step, which costs 2% of validation loss. An
                    # offset from the position's hash makes them count on average, whatever batch or rank it is in.
                    dither = f32(2 * (mix(boards[row, 0] ^ boards[row, 1]) & 255) - 255) * f32(1 / 512)
                    for view in range(views):
                        start = bucket * shape.inputs + view * outputs
                        _write_whole(shape, sums[own + view], levels, start, slope, deltas, slots[n, view], dither)
        fence()

    return forward
