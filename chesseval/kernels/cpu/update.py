"""Phase 3 of a step: each feature's gradient, and AdamW. See `layout`.

With more threads than tiles, a tile's features are shared out too: `owner[feature]` says which part takes each.
A weight and its two moments lie side by side, [feature][3][64], and so make one stream through memory.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from chesseval.kernels.cpu.layout import DENSE_LANES, LANES, RUN, SPAN, TILE
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import (
    as_int16,
    at_least,
    at_most,
    from_bfloat16,
    from_whole,
    item,
    load,
    prefetch,
    rint,
    sqrt,
    store,
    zeros,
)

STATE = 3 * TILE
# Added to every gradient, so that the moments of dead units do not decay into denormal numbers, which are slow.
_FLOOR = np.float32(1e-16)


@cache
def gather_kernel(whole: bool) -> Callable[..., None]:
    """The kernel for deltas that are whole numbers, or bfloat16."""

    @kernel
    def gather(
        deltas: Array, steps: Array, slots: int, users: Array, groups: Array, owner: Array, part: int, grad: Array
    ) -> None:
        """Add one tile's deltas, times each unit's entry in `steps`, to `grad` [feature][64]."""
        for span in range((slots + SPAN - 1) // SPAN):
            own, listed, ends = deltas[span * SPAN :], users[span], groups[span]
            # The rows are about to be read in scattered order, which the hardware cannot foresee.
            for at in range(0, min(SPAN, slots - span * SPAN) * TILE, LANES):
                prefetch(own, at)
            for group in range(1, ends[0, 0] + 1):
                feature, end = item(ends, 2 * group), item(ends, 2 * group + 1)
                if item(owner, feature) != part:
                    continue
                low, high = load(grad, feature * TILE, LANES), load(grad, feature * TILE + LANES, LANES)
                at = item(ends, 2 * group - 1)
                while at < end:
                    first, second = (
                        load(own, item(listed, at) * TILE, LANES),
                        load(own, item(listed, at) * TILE + LANES, LANES),
                    )
                    stop = min(at + RUN, end) if whole else at + 1
                    for other in range(at + 1, stop):
                        first += load(own, item(listed, other) * TILE, LANES)
                        second += load(own, item(listed, other) * TILE + LANES, LANES)
                    low += (from_whole(first) if whole else from_bfloat16(first)) * load(steps, 0, LANES)
                    high += (from_whole(second) if whole else from_bfloat16(second)) * load(steps, LANES, LANES)
                    at = stop
                store(grad, feature * TILE, low)
                store(grad, feature * TILE + LANES, high)

    return gather


@inline
def _adam(adam: Any, state: Array, at: int, stride: int, grad: Any, limit: Any) -> Any:
    """Step 16 weights at `at`, whose moments are one and two strides on. Returns the weights."""
    grad = grad * adam.scale + _FLOOR
    mean = (load(state, at + stride, DENSE_LANES) - grad) * adam.beta1 + grad
    square = (load(state, at + 2 * stride, DENSE_LANES) - grad * grad) * adam.beta2 + grad * grad
    weight = load(state, at, DENSE_LANES) * adam.keep - mean * adam.rate / (sqrt(square) + adam.eps)
    weight = at_most(at_least(weight, zeros(DENSE_LANES) - limit), limit)
    store(state, at, weight)
    store(state, at + stride, mean)
    store(state, at + 2 * stride, square)
    return weight


@inline
def _step_row(adam: Any, state: Array, grad: Array, row: int) -> None:
    for lane in range(0, TILE, DENSE_LANES):
        _adam(adam, state, row * STATE + lane, TILE, load(grad, row * TILE + lane, DENSE_LANES), adam.limit)
        store(grad, row * TILE + lane, zeros(DENSE_LANES))


@kernel
def update_tile(
    adam: Any, state: Array, grad: Array, packed: Array, touched: Array, factor: Array, owner: Array, part: int
) -> None:
    """Step the rows that the batch touched, clear their gradients, and round the weights into `packed`.

    The factoriser's rows follow the features' in `state` and `grad`. `factor[feature]` is such a row, or 0 for none.
    """
    features = len(packed)
    if len(state) > features:
        for feature in range(features):
            if touched[feature] & (owner[feature] == part) & (factor[feature] > 0):
                at = item(factor, feature) * TILE
                store(grad, at, load(grad, at, TILE) + load(grad, feature * TILE, TILE))
    for row in range(len(state) - 1, -1, -1):
        if owner[row] != part:
            continue
        if touched[row]:
            _step_row(adam, state, grad, row)
        if row < features and (touched[row] or factor[row]):
            weight = load(state, row * STATE, TILE)
            if factor[row]:
                weight += load(state, item(factor, row) * STATE, TILE)
            store(packed, row * TILE, as_int16(rint(weight * adam.qa)))


@kernel
def update_head(
    adam: Any, state: Array, grads: Array, limits: Array, scales: Array, weights: Array, first: int, last: int
) -> None:
    """Step part of the flat head, `state` [3][size], with the sum of `grads` [parts][size], which it clears.

    `weights` gets the result, rounded where `scales` is not 0.
    """
    size = len(weights)
    for at in range(first, last, DENSE_LANES):
        grad = zeros(DENSE_LANES)
        for part in range(len(grads)):
            grad += load(grads, part * size + at, DENSE_LANES)
            store(grads, part * size + at, zeros(DENSE_LANES))
        weight = _adam(adam, state, at, size, grad, load(limits, at, DENSE_LANES))
        store(weights, at, rint(weight * scales[at]) / scales[at] if scales[at] else weight)
