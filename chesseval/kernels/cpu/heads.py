"""What follows the first layer, for one position, forwards and backwards.

`weights` and `grads` are the flat head. `x` holds the activations, and `work` is scratch for the dense layers.
The first dense layer is [bucket][block of 16 outputs][input][16] and the second [bucket][input][output]: most
activations are 0, and each of the others then costs one vector operation.
"""

from typing import Any

import numpy as np

from chesseval.config.model import MAX_DENSE, STOCKFISH_BUCKETS
from chesseval.kernels.cpu.layout import DENSE_LANES, LANES, ROW, STOCKFISH_SHRINK
from chesseval.runtime.jit import Array, inline, routine
from chesseval.runtime.simd import item, load, store, total, zeros

# Rows of `work`: the sums, activations and gradients of the first and the second dense layer.
SUM1, ACT1, GRAD1, SUM2, ACT2, GRAD2 = range(0, 6 * MAX_DENSE, MAX_DENSE)
WORK_SIZE = 6 * MAX_DENSE
_SKIP = 15  # Stockfish adds this output of its first dense layer straight to the score
_SHRINK, _ZERO, _ONE, _TWO = np.array([STOCKFISH_SHRINK, 0, 1, 2], np.float32)


@inline
def linear_forward(shape: Any, weights: Array, bucket: int, x: Array) -> float:
    sums, start = zeros(LANES), shape.out_weight + bucket * shape.inputs
    for i in range(0, shape.inputs, LANES):
        sums += load(x, i, LANES) * load(weights, start + i, LANES)
    return total(sums) + weights[shape.out_bias + bucket]


@inline
def linear_backward(shape: Any, grads: Array, bucket: int, x: Array, slope: float) -> None:
    start = shape.out_weight + bucket * shape.inputs
    for i in range(0, shape.inputs, LANES):
        store(grads, start + i, load(grads, start + i, LANES) + load(x, i, LANES) * slope)
    grads[shape.out_bias + bucket] += slope


@inline
def _clip(value: float) -> float:
    return min(max(value, _ZERO), _ONE)


@inline
def _open(value: float) -> float:
    """The slope of `_clip`."""
    return _ONE if (value > _ZERO) & (value < _ONE) else _ZERO


@routine
def dense_forward(shape: Any, weights: Array, bucket: int, x: Array, active: Array, work: Array) -> float:
    """Leaves the number of non-zero activations, and then their indices, in `active`."""
    inputs, first, second = shape.inputs, shape.first, shape.second
    count = 0
    for i in range(inputs):
        active[count + 1 & 0xFFFF] = i
        count += x[i] != _ZERO
    active[0] = count
    for block in range(0, first, DENSE_LANES):
        start = shape.l1_weight + (bucket * first + block) * inputs
        sums = load(weights, shape.l1_bias + bucket * first + block, DENSE_LANES)
        for n in range(1, count + 1):
            i = item(active, n) & 0xFFFF
            sums += load(weights, start + i * DENSE_LANES, DENSE_LANES) * x[i]
        store(work, SUM1 + block, sums)

    middle = 2 * first if shape.stockfish else first
    for j in range(first):
        y = work[SUM1 + j]
        if shape.stockfish:
            work[ACT1 + j], work[ACT1 + first + j] = _clip(_SHRINK * y * y), _clip(y)
        else:
            work[ACT1 + j] = _clip(y) * _clip(y)
    for block in range(0, second, DENSE_LANES):
        start = shape.l2_weight + bucket * middle * second + block
        sums = load(weights, shape.l2_bias + bucket * second + block, DENSE_LANES)
        for j in range(middle):
            sums += load(weights, start + j * second, DENSE_LANES) * work[ACT1 + j]
        store(work, SUM2 + block, sums)

    out = weights[shape.out_bias + bucket] + (work[SUM1 + _SKIP] if shape.stockfish else _ZERO)
    for k in range(second):
        z = _clip(work[SUM2 + k])
        work[ACT2 + k] = z if shape.stockfish else z * z
        out += work[ACT2 + k] * weights[shape.out_weight + bucket * second + k]
    return out


@routine
def dense_backward(
    shape: Any, weights: Array, grads: Array, bucket: int, x: Array, active: Array, work: Array, slope: float
) -> None:
    """After `dense_forward`. Puts the gradients of the non-zero activations in the second half of `x`."""
    inputs, first, second = shape.inputs, shape.first, shape.second
    grads[shape.out_bias + bucket] += slope
    for k in range(second):
        at, z = shape.out_weight + bucket * second + k, work[SUM2 + k]
        grads[at] += slope * work[ACT2 + k]
        work[GRAD2 + k] = slope * weights[at] * _open(z) * (_ONE if shape.stockfish else _TWO * z)
        grads[shape.l2_bias + bucket * second + k] += work[GRAD2 + k]

    middle = 2 * first if shape.stockfish else first
    for j in range(middle):
        sums = zeros(DENSE_LANES)
        for block in range(0, second, DENSE_LANES):
            at, above = shape.l2_weight + (bucket * middle + j) * second + block, load(work, GRAD2 + block, DENSE_LANES)
            store(grads, at, load(grads, at, DENSE_LANES) + above * work[ACT1 + j])
            sums += load(weights, at, DENSE_LANES) * above
        work[GRAD1 + j] = total(sums)
    for j in range(first):
        y = work[SUM1 + j]
        if shape.stockfish:
            squared = work[GRAD1 + j] * _open(_SHRINK * y * y) * _TWO * _SHRINK * y
            work[GRAD1 + j] = slope if j == _SKIP else squared + work[GRAD1 + first + j] * _open(y)
        else:
            work[GRAD1 + j] *= _open(y) * _TWO * y
        grads[shape.l1_bias + bucket * first + j] += work[GRAD1 + j]

    for block in range(0, first, DENSE_LANES):
        start, above = shape.l1_weight + (bucket * first + block) * inputs, load(work, GRAD1 + block, DENSE_LANES)
        for n in range(1, item(active, 0) + 1):
            i = item(active, n) & 0xFFFF
            at, own = start + i * DENSE_LANES, inputs + i & 0xFFFF
            store(grads, at, load(grads, at, DENSE_LANES) + above * x[i])
            x[own] = total(load(weights, at, DENSE_LANES) * above) + (x[own] if block else _ZERO)


@inline
def psqt_forward(shape: Any, weights: Array, bucket: int, lists: Array, slot: int) -> float:
    out = _ZERO
    for at in range(slot * ROW + 2, slot * ROW + 1 + item(lists, slot * ROW)):
        out += weights[shape.psqt + item(lists, at) * STOCKFISH_BUCKETS + bucket]
    return out


@inline
def psqt_backward(shape: Any, grads: Array, bucket: int, lists: Array, slot: int, slope: float) -> None:
    for at in range(slot * ROW + 2, slot * ROW + 1 + item(lists, slot * ROW)):
        grads[shape.psqt + item(lists, at) * STOCKFISH_BUCKETS + bucket] += slope
