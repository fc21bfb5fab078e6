"""From accumulators to the quantised score. `model.operations` defines the numbers, and `net` lays them out."""

from typing import Any

import numpy as np

from chesseval.backends.fusion import LINEAR, PAIRWISE, SQUARE
from chesseval.board.bits import lowest, popcount, without_lowest
from chesseval.board.state import TURN, occupancy
from chesseval.model.dense import SUMMATIONS
from chesseval.model.operations import ROUNDINGS
from chesseval.play.engine.accumulators import list_at, piece_row
from chesseval.play.engine.net import (
    CLIP,
    COPY,
    DOUBLES,
    FINISH,
    FLUSH,
    LANES,
    NARROW,
    PRODUCT,
    RESCALE,
    SINGLE_OUTPUT,
    SUM,
    TO_FLOAT,
    EngineNet,
)
from chesseval.runtime.jit import Array, inline, routine
from chesseval.runtime.simd import as_int64, at_least, at_most, element, item, load, pair_products, store, total

_TRUNC, _NEAREST = ROUNDINGS.index("trunc"), ROUNDINGS.index("nearest")
_DOUBLE, _SINGLE = SUMMATIONS.index("double"), SUMMATIONS.index("single")


@inline
def _output_sum(settings: Any, sums: Array, weights: Array, start: int) -> int:
    """Return the dot product of one view's activations and the output weights."""
    padded, top, activation = settings.padded, settings.top, settings.activation
    result = 0
    for block in range(0, padded, FLUSH):
        lanes = pair_products(load(sums, 0, LANES), load(sums, 0, LANES) * 0)
        for i in range(block, min(block + FLUSH, padded), LANES):
            a = at_most(at_least(load(sums, i, LANES), 0), top)
            factor = load(weights, start + i, LANES)
            if activation == SQUARE:
                factor = factor * a
            elif activation == PAIRWISE:
                factor = factor * at_most(at_least(load(sums, padded + i, LANES), 0), top)
            lanes += pair_products(a, factor)
        result += total(as_int64(lanes))
    return result


@routine
def _narrow_sums(net: EngineNet, sums: Array, stm: int, bucket: int) -> None:
    settings, weights = net.settings, net.first
    padded, top = settings.padded, np.int32(settings.top)
    half, shift = np.int32(settings.half), settings.shift & 31
    inputs = settings.views * padded
    partner = padded * (settings.activation == PAIRWISE)
    x = weights[len(weights) - inputs :]  # the room for the activations
    multiplies = settings.activation != LINEAR
    for view in range(settings.views):
        source, target = sums[stm ^ view], x[view * padded :]
        for i in range(padded):
            other = min(max(element(source, i + partner), np.int32(0)), top) if multiplies else np.int32(1)
            target[np.uint64(i)] = np.int32(min(max(element(source, i), np.int32(0)), top) * other + half) >> shift
    for j in range(settings.outputs):
        start, result = (bucket * settings.outputs + j) * inputs, 0
        for block in range(0, inputs, FLUSH):
            lanes = pair_products(load(x, block, LANES), load(weights, start + block, LANES))
            for i in range(block + LANES, min(block + FLUSH, inputs), LANES):
                lanes += pair_products(load(x, i, LANES), load(weights, start + i, LANES))
            result += total(as_int64(lanes))
        net.numbers[settings.sums_at + j] = result


@routine
def _plain_sums(net: EngineNet, sums: Array, stm: int) -> None:
    """Copy the accumulators to `net.numbers`, without the padding that may lie between their halves."""
    settings = net.settings
    hidden = settings.outputs
    gap = settings.padded - hidden // 2 if settings.activation == PAIRWISE else 0
    for view in range(settings.views):
        for i in range(hidden):
            net.numbers[settings.sums_at + view * hidden + i] = sums[stm ^ view, i + gap * (i >= hidden // 2)]


@routine
def _psqt(net: EngineNet, state: Array, ply: int, stm: int, bucket: int) -> float:
    settings, result = net.settings, 0.0
    table = settings.psqt_table + bucket
    for view in range(settings.views):
        sign = 1 if view == stm else -1
        squares, at = occupancy(state), list_at(net, ply, view)
        while squares:
            row, squares = piece_row(net, state, view, lowest(squares)), without_lowest(squares)
            result += sign * element(net.numbers, table + row * settings.buckets) if row >= 0 else 0.0
        for i in range(at + 1, at + 1 + item(net.lists, at)):
            result += sign * element(net.numbers, table + item(net.lists, i) * settings.buckets)
    return np.trunc(result / settings.views)


@inline
def _as_float32(value: float) -> float:
    return np.float64(np.float32(value))


@inline
def _rescaled(step: Any, value: float) -> float:
    half = np.floor(step.over * 0.5) if step.rounding == _NEAREST else 0.0
    quotient = (value * step.times + half) / step.over
    return np.trunc(quotient) if step.rounding == _TRUNC else np.floor(quotient)


@routine
def _matmul(step: Any, numbers: Array, bucket: int) -> None:
    """Compute a dense layer's sums. Each is added up in the order of the inputs, as in the net's target engine."""
    stride = (step.width + DOUBLES - 1) & -DOUBLES
    inputs, lanes = step.inputs, step.lanes
    matrix = step.b + bucket * (inputs + 1) * stride
    if step.summation == _DOUBLE and lanes == 1:
        for j in range(0, stride, DOUBLES):
            sums = load(numbers, matrix + inputs * stride + j, DOUBLES)
            for i in range(inputs):
                sums += load(numbers, matrix + i * stride + j, DOUBLES) * element(numbers, step.a + i)
            store(numbers, step.out + j, sums)
        return
    partial = numbers[step.out + stride : step.out + stride + lanes]
    for j in range(step.width):
        bias = numbers[matrix + inputs * stride + j]
        for lane in range(lanes):
            partial[lane] = bias if lanes == 1 else 0.0
        for i in range(inputs):
            product = numbers[matrix + i * stride + j] * numbers[step.a + i]
            value = partial[i & lanes - 1] + (_as_float32(product) if step.summation == _SINGLE else product)
            partial[i & lanes - 1] = value if step.summation == _DOUBLE else _as_float32(value)
        left = lanes
        while left := left // 2:
            for lane in range(left):
                partial[lane] = _as_float32(partial[lane] + partial[lane + left])
        numbers[step.out + j] = partial[0] + (0.0 if lanes == 1 else bias)


@inline
def _run(step: Any, numbers: Array, bucket: int) -> None:
    kind, width = step.kind, step.width
    out, a, b = numbers[np.uint64(step.out) :], numbers[np.uint64(step.a) :], numbers[np.uint64(step.b) :]
    if kind == FINISH:
        for i in range(width):
            value = _rescaled(step, element(a, i))
            out[i] = (value if step.is_integer else _as_float32(value) * step.unit) + element(b, bucket * width + i)
    elif kind == RESCALE:
        for i in range(width):
            out[i] = _rescaled(step, element(a, i))
    elif kind == CLIP:
        for i in range(width):
            out[i] = min(max(element(a, i) + step.offset, step.low), step.high)
    elif kind in (PRODUCT, SUM):
        for i in range(width):
            out[i] = element(a, i) * element(b, i) if kind == PRODUCT else element(a, i) + element(b, i)
    elif kind in (TO_FLOAT, COPY):
        for i in range(width):
            out[i] = element(a, i) if kind == COPY else _as_float32(element(a, i)) * step.times
    else:
        _matmul(step, numbers, bucket)
    if not step.is_integer and kind != COPY:
        for i in range(width):
            out[i] = _as_float32(element(out, i))


@routine
def score(net: EngineNet, state: Array, sums: Array, ply: int) -> int:
    """Return the score for the side to move, in the net's own units."""
    settings, numbers, views = net.settings, net.numbers, net.settings.views
    stm = state[TURN] & views - 1  # the view of the side to move; White's if the net has only one
    bucket = settings.bucket_by_pieces[popcount(occupancy(state))]
    if settings.first == SINGLE_OUTPUT:
        value = 0
        for view in range(views):
            value += _output_sum(settings, sums[ply, stm ^ view], net.first, (bucket * views + view) * settings.padded)
        numbers[settings.sums_at] = value
    elif settings.first == NARROW:
        _narrow_sums(net, sums[ply], stm, bucket)
    else:
        _plain_sums(net, sums[ply], stm)
    if settings.psqt_at >= 0:
        numbers[settings.psqt_at] = _psqt(net, state, ply, stm, bucket)
    for step in net.program:
        _run(step, numbers, bucket)
    value = int(numbers[settings.score_at])
    return value if stm == state[TURN] else -value
