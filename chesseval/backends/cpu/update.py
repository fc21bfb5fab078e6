"""The end of a step: AdamW. See `layout`.

With more threads than tiles, a tile's rows are shared out too. A weight and its two moments lie side by side,
[row][3][64], and so make one stream through memory.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.backends.cpu.gather import AHEAD, prefetch_row
from chesseval.backends.cpu.layout import CACHED_ROWS, HEAD_LANES, TILE
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import as_float32, as_int16, at_least, at_most, item, load, rint, sqrt, store, zeros

STATE = 3 * TILE
# Added to every gradient, so that the moments of dead units do not decay into denormal numbers, which are slow.
_FLOOR = np.float32(1e-16)


class RowInfo(NamedTuple):
    """Each array has an entry for each row of a tile, the factorisers' rows included."""

    tensor: Array  # uint16: its entry among the ADAM records
    factor: Array  # int32: the factoriser's row that is added to it, or 0 for none
    owner: Array  # uint8: the part that takes it, which also takes its factoriser's row
    touched: Array  # uint8: whether the batch has it


class FlatHead(NamedTuple):
    state: Array  # float32 [weight, mean, square][size]
    limits: Array  # float32 [size]; 0 for padding
    tensor: Array  # for each vector: its entry among the ADAM records
    used: Array  # the weights as the forward pass reads them


@inline
def _adam(adam: Any, state: Array, at: int, stride: int, grad: Any, limit: Any) -> Any:
    """Step 16 weights at `at`, whose moments are one and two strides on. Return the weights."""
    grad = grad * adam.scale + _FLOOR
    mean = (load(state, at + stride, HEAD_LANES) - grad) * adam.beta1 + grad
    square = (load(state, at + 2 * stride, HEAD_LANES) - grad * grad) * adam.beta2 + grad * grad
    weight = load(state, at, HEAD_LANES) * adam.keep - mean * adam.rate / (sqrt(square) + adam.eps)
    weight = at_most(at_least(weight, zeros(HEAD_LANES) - limit), limit)
    store(state, at, weight)
    store(state, at + stride, mean)
    store(state, at + 2 * stride, square)
    return weight


@inline
def _step_row(adam: Any, state: Array, grad: Array, row: int) -> None:
    for lane in range(0, TILE, HEAD_LANES):
        _adam(adam, state, row * STATE + lane, TILE, load(grad, row * TILE + lane, HEAD_LANES), adam.limit)
        store(grad, row * TILE + lane, zeros(HEAD_LANES))


@inline
def _pack_row(adam: Any, state: Array, factor: Array, row: int, packed: Array) -> None:
    weight = load(state, row * STATE, TILE)
    if factor[row]:
        weight += load(state, item(factor, row) * STATE, TILE)
    store(packed, row * TILE, as_int16(rint(weight * adam.rounding)))


@kernel
def reorder_lanes(packed: Array) -> None:
    """Reorder each row's lanes from plain order to that of `simd.as_int16`."""
    for at in range(0, packed.size, TILE):
        store(packed, at, as_int16(as_float32(load(packed, at, TILE))))


@kernel
def update_tile(adam: Array, rows: RowInfo, part: int, state: Array, grad: Array, packed: Array) -> None:
    """Step the rows that the batch touched, clear their gradients, and round the weights into `packed`.

    The factorisers' rows follow the others in `state` and `grad`, and are not in `packed`.
    """
    touched, factor, owner, summed = rows.touched, rows.factor, rows.owner, len(packed)
    if len(state) > summed:
        for row in range(summed):
            if touched[row] & (owner[row] == part) & (factor[row] > 0):
                at = item(factor, row) * TILE
                store(grad, at, load(grad, at, TILE) + load(grad, row * TILE, TILE))
    for row in range(len(state) - 1, -1, -1):
        if row >= AHEAD and touched[row - AHEAD] and len(state) > CACHED_ROWS:
            prefetch_row(state, (row - AHEAD) * STATE, STATE)
            prefetch_row(grad, (row - AHEAD) * TILE, TILE)
        if owner[row] != part:
            continue
        settings = adam[rows.tensor[row]]
        if touched[row]:
            _step_row(settings, state, grad, row)
        if row < summed and (touched[row] or factor[row]):
            _pack_row(settings, state, factor, row, packed)


@kernel
def look_ahead(adam: Array, rows: RowInfo, share: float, slow: Array, state: Array, packed: Array) -> None:
    """Move a tile's `slow` weights [row][64] towards the trained weights, which then start from there."""
    for row in range(len(state) - 1, -1, -1):
        weight = load(slow, row * TILE, TILE)
        weight += (load(state, row * STATE, TILE) - weight) * share
        store(slow, row * TILE, weight)
        store(state, row * STATE, weight)
        if row < len(packed):
            _pack_row(adam[rows.tensor[row]], state, rows.factor, row, packed)


@kernel
def update_head(adam: Array, head: FlatHead, grads: Array, first: int, end: int) -> None:
    """Step a stretch of the flat head with the sum of `grads` [parts][size], which it clears."""
    size = len(head.limits)
    for at in range(first, end, HEAD_LANES):
        grad, settings = zeros(HEAD_LANES), adam[head.tensor[at // HEAD_LANES]]
        for part in range(len(grads)):
            grad += load(grads, part * size + at, HEAD_LANES)
            store(grads, part * size + at, zeros(HEAD_LANES))
        if settings.settled:
            store(head.state, at, load(head.used, at, HEAD_LANES))
            continue
        weight = _adam(settings, head.state, at, size, grad, load(head.limits, at, HEAD_LANES))
        scale = settings.rounding
        store(head.used, at, rint(weight * scale) / scale if scale else weight)
