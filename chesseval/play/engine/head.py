"""From accumulators to the quantised score. `model.operations` defines the numbers, and `program` lays them out."""

from typing import Any

import numpy as np

from chesseval.backends.fusion import LINEAR, PAIRWISE, SQUARE
from chesseval.board.bits import popcount
from chesseval.board.state import TURN, occupancy
from chesseval.model.dense import SUMMATIONS
from chesseval.play.engine.program import (
    CLIP,
    COPY,
    DOUBLES,
    FINISH,
    FLUSH,
    INSTRUCTION,
    LANES,
    MATMUL,
    NARROW,
    PRODUCT,
    RESCALE,
    SINGLE_OUTPUT,
    SUM,
    TOGETHER,
)
from chesseval.runtime.jit import Array, inline, routine
from chesseval.runtime.pointers import float64s, int16s, int32s, record_viewer
from chesseval.runtime.simd import (
    as_int64,
    at_least,
    at_most,
    floor,
    item,
    load,
    nearest_float32,
    pair_products,
    store,
    total,
    trunc,
)

_DOUBLE, _SINGLE = SUMMATIONS.index("double"), SUMMATIONS.index("single")
_FOUR_VECTORS = 4 * DOUBLES
_instruction = record_viewer(INSTRUCTION)


@inline
def _sums_of(net: Any, ply: int, view: int) -> Any:
    return int16s(net.sums, (2 * ply + view) * net.width)


@inline
def _no_products(vectors: Any) -> Any:
    return pair_products(load(vectors, 0, LANES), load(vectors, 0, LANES) * 0)


@inline
def _output_sum(net: Any, sums: Any, weights: Any) -> int:
    """Return the dot product of one view's activations and the output weights."""
    padded, top, activation = net.padded, net.top, net.activation
    result = 0
    for block in range(0, padded, FLUSH):
        lanes = _no_products(sums)
        for i in range(block, min(block + FLUSH, padded), LANES):
            a = at_most(at_least(load(sums, i, LANES), 0), top)
            factor = load(weights, i, LANES)
            if activation == SQUARE:
                factor = factor * a
            elif activation == PAIRWISE:
                factor = factor * at_most(at_least(load(sums, padded + i, LANES), 0), top)
            lanes += pair_products(a, factor)
        result += total(as_int64(lanes))
    return result


@inline
def _activate(net: Any, sums: Any, out: Any) -> None:
    """Write one view's activations in 16 bits. Products are formed in 32 bits only if they need that."""
    padded, top = net.padded, np.int32(net.top)
    half, shift = np.int32(net.half), np.int32(net.shift & 31)
    partner = padded * (net.activation == PAIRWISE)
    multiplies = net.activation != LINEAR
    if net.top * (net.top if multiplies else 1) + net.half <= 0xFFFF and shift < 16:
        for i in range(0, padded, LANES):
            x = at_most(at_least(load(sums, i, LANES), 0), top)
            if multiplies:
                x = x * at_most(at_least(load(sums, partner + i, LANES), 0), top)
            store(out, i, x + half >> shift)
        return
    for i in range(padded):
        other = min(max(sums[i + partner], np.int32(0)), top) if multiplies else np.int32(1)
        out[i] = np.int32(min(max(sums[i], np.int32(0)), top) * other + half) >> shift


@routine
def _narrow_sums(net: Any, ply: int, stm: int, bucket: int) -> None:
    inputs, x = net.views * net.padded, int16s(net.activations, 0)
    for view in range(net.views):
        _activate(net, _sums_of(net, ply, stm ^ view), int16s(net.activations, view * net.padded))
    for j in range(0, net.outputs, TOGETHER):
        weights = int16s(net.first, (bucket * net.outputs + j) * inputs)
        sums = 0, 0, 0, 0
        for block in range(0, inputs, FLUSH):
            a = b = c = d = _no_products(x)
            for i in range(block, min(block + FLUSH, inputs), LANES):
                vector = load(x, i, LANES)
                a += pair_products(vector, load(weights, i, LANES))
                b += pair_products(vector, load(weights, inputs + i, LANES))
                c += pair_products(vector, load(weights, 2 * inputs + i, LANES))
                d += pair_products(vector, load(weights, 3 * inputs + i, LANES))
            totals = total(as_int64(a)), total(as_int64(b)), total(as_int64(c)), total(as_int64(d))
            sums = sums[0] + totals[0], sums[1] + totals[1], sums[2] + totals[2], sums[3] + totals[3]
        out = float64s(net.numbers, net.sums_at + j)
        out[0], out[1], out[2], out[3] = sums


@routine
def _plain_sums(net: Any, ply: int, stm: int) -> None:
    """Copy the accumulators to `net.numbers`, without the padding that may lie between their halves."""
    hidden = net.outputs
    gap = net.padded - hidden // 2 if net.activation == PAIRWISE else 0
    for view in range(net.views):
        sums, out = _sums_of(net, ply, stm ^ view), float64s(net.numbers, net.sums_at + view * hidden)
        for i in range(hidden // 2):
            out[i] = sums[i]
        for i in range(hidden // 2, hidden):
            out[i] = sums[i + gap]


@inline
def _psqt(net: Any, ply: int, stm: int, bucket: int) -> float:
    sums = int32s(net.psqt_sums, 2 * ply * net.psqt_width + bucket)
    if net.views == 1:
        return np.float64(sums[0])
    return np.trunc((sums[stm * net.psqt_width] - sums[(stm ^ 1) * net.psqt_width]) / 2)


@inline
def _as_float32(value: float) -> float:
    return np.float64(np.float32(value))


@routine
def _matmul_in_lanes(step: Any, x: Any, matrix: Any, out: Any, stride: int) -> None:
    """Add up each sum as the net's target engine does: in so many lanes, and rounding where that rounds."""
    inputs, lanes = step.inputs, step.lanes
    for j in range(step.width):
        bias = matrix[inputs * stride + j]
        for lane in range(stride, stride + lanes):  # The partial sums lie after the outputs.
            out[lane] = bias if lanes == 1 else 0.0
        for i in range(inputs):
            product, lane = matrix[i * stride + j] * x[i], stride + (i & lanes - 1)
            value = out[lane] + (_as_float32(product) if step.summation == _SINGLE else product)
            out[lane] = value if step.summation == _DOUBLE else _as_float32(value)
        left = lanes
        while left := left // 2:
            for lane in range(stride, stride + left):
                out[lane] = _as_float32(out[lane] + out[lane + left])
        out[j] = _as_float32(out[stride] + (0.0 if lanes == 1 else bias))


def _column_summer(lanes: int) -> Any:
    @inline
    def sum_columns(step: Any, x: Any, matrix: Any, out: Any, stride: int, first: int) -> None:
        sums = load(matrix, step.inputs * stride + first, lanes)
        for i in range(step.inputs):
            sums += load(matrix, i * stride + first, lanes) * x[i]
        store(out, first, sums if step.is_integer else nearest_float32(sums))

    return sum_columns


_sum_four_vectors, _sum_vector = _column_summer(_FOUR_VECTORS), _column_summer(DOUBLES)


@inline
def _matmul(step: Any, numbers: int, bucket: int) -> None:
    """Compute a dense layer's sums, each in the order of the inputs."""
    stride = (step.width + DOUBLES - 1) & -DOUBLES
    x, out = float64s(numbers, step.a), float64s(numbers, step.out)
    matrix = float64s(numbers, step.b + bucket * (step.inputs + 1) * stride)
    if step.summation != _DOUBLE or step.lanes > 1:
        _matmul_in_lanes(step, x, matrix, out, stride)
        return
    for j in range(0, stride & -_FOUR_VECTORS, _FOUR_VECTORS):
        _sum_four_vectors(step, x, matrix, out, stride, j)
    for j in range(stride & -_FOUR_VECTORS, stride, DOUBLES):
        _sum_vector(step, x, matrix, out, stride, j)


@inline
def _rescaled(step: Any, vector: Any) -> Any:
    vector = vector * step.times + step.offset
    vector = vector if step.over == 1 else vector / step.over
    return trunc(vector) if step.truncates else floor(vector)


@inline
def _rescaled_number(step: Any, value: float) -> float:
    quotient = (value * step.times + step.offset) / step.over
    return np.trunc(quotient) if step.truncates else np.floor(quotient)


@inline
def _elementwise(step: Any, numbers: int, bucket: int) -> None:
    kind, stride = step.kind, (step.width + DOUBLES - 1) & -DOUBLES
    out, a, b = float64s(numbers, step.out), float64s(numbers, step.a), float64s(numbers, step.b)
    for i in range(0, stride, DOUBLES):
        x = load(a, i, DOUBLES)
        if kind == CLIP:
            x = at_most(at_least(x + step.offset, step.low), step.high)
        elif kind == PRODUCT:
            x = x * load(b, i, DOUBLES)
        elif kind == SUM:
            x = x + load(b, i, DOUBLES)
        elif kind == RESCALE:
            x = _rescaled(step, x)
        elif kind == FINISH:
            x = _rescaled(step, x)
            x = (x if step.is_integer else nearest_float32(x) * step.unit) + load(b, bucket * stride + i, DOUBLES)
        else:
            x = nearest_float32(x) * step.times
        store(out, i, x if step.is_integer else nearest_float32(x))


@routine
def _run_program(net: Any, bucket: int) -> int:
    for number in range(net.steps):
        step = _instruction(net.instructions, number)
        if step.kind == MATMUL:
            _matmul(step, net.numbers, bucket)
        elif step.kind == COPY:
            for i in range(step.width):
                float64s(net.numbers, step.out)[i] = float64s(net.numbers, step.a)[i]
        else:
            _elementwise(step, net.numbers, bucket)
    return int(float64s(net.numbers, net.score_at)[0])


@routine
def score(net: Any, state: Array, ply: int) -> int:
    """Return the score for the side to move, in the net's own units, from the accumulators at `ply`."""
    stm = state[TURN] & net.views - 1  # the view of the side to move; White's if the net has only one
    sign = 1 if stm == state[TURN] else -1
    bucket = item(net.bucket_by_pieces, popcount(occupancy(state)))
    if net.form == SINGLE_OUTPUT:
        value = 0
        for view in range(net.views):
            weights = int16s(net.first, (bucket * net.views + view) * net.padded)
            value += _output_sum(net, _sums_of(net, ply, stm ^ view), weights)
        if net.only_rescales:
            finish, last = _instruction(net.instructions, 0), _instruction(net.instructions, 1)
            output = _rescaled_number(finish, np.float64(value)) + float64s(net.numbers, finish.b)[bucket * DOUBLES]
            return sign * int(_rescaled_number(last, output))
        float64s(net.numbers, net.sums_at)[0] = value
    elif net.form == NARROW:
        _narrow_sums(net, ply, stm, bucket)
    else:
        _plain_sums(net, ply, stm)
    if net.psqt_at >= 0:
        float64s(net.numbers, net.psqt_at)[0] = _psqt(net, ply, stm, bucket)
    return sign * _run_program(net, bucket)
