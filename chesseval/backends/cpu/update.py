"""The end of a step: AdamW. See `layout`.

With more threads than tiles, a tile's rows are shared out too. A row's weights and moments lie side by side,
[row][2][64], and so make one stream through memory. That stream bounds a large table's speed, so a weight's two moments
share 32 bits, as bfloat16: the square above, and the mean below. The square changes by less than its last bit in most
steps, so it is rounded at random. The head's moments are float32.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.backends.cpu.gather import AHEAD, Deltas, gather, prefetch_row
from chesseval.backends.cpu.layout import CACHED_ROWS, HEAD_LANES, TILE, Packed
from chesseval.board.bits import mix, shr
from chesseval.runtime.jit import Array, inline, kernel, routine
from chesseval.runtime.simd import (
    as_float32,
    as_int16,
    at_least,
    at_most,
    bits_of,
    fence,
    from_bits,
    item,
    load,
    narrowed,
    rint,
    sqrt,
    store,
    stream,
    zeros,
)

STATE = 2 * TILE
HEAD_TASK = 1 << 14  # weights of the head that one task updates
# Added to every gradient, so that the moments of dead units do not decay into denormal numbers, which are slow.
_FLOOR = np.float32(1e-16)


class RowInfo(NamedTuple):
    """Each array has an entry for each row of a tile, the factorisers' rows included."""

    tensor: Array  # uint16: its entry among the ADAM records
    factor: Array  # int32: the factoriser's row that is added to it, or 0 for none
    owner: Array  # uint8: the part that takes it, which also takes its factoriser's row
    touched: Array  # uint8: whether the batch has it


class Tiles(NamedTuple):
    rows: RowInfo
    state: Array  # float32 [tile][row][weights, moments][64]
    grads: Array  # float32 [tile][row][64] if `are_gathered`, and else [thread][row][64]; zeros between steps
    are_gathered: bool
    packed: Packed


def put_mean(words: Array, mean: Array) -> None:
    words.view(np.uint32)[:] |= mean.view(np.uint32) + 0x8000 >> 16


def put_square(words: Array, square: Array) -> None:
    words.view(np.uint32)[:] |= square.view(np.uint32) + 0x8000 & 0xFFFF0000


def take_mean(mean: Array, words: Array) -> None:
    np.left_shift(words.view(np.uint32), 16, out=mean.view(np.uint32))


def take_square(square: Array, words: Array) -> None:
    np.bitwise_and(words.view(np.uint32), 0xFFFF0000, out=square.view(np.uint32))


class FlatHead(NamedTuple):
    state: Array  # float32 [weight, mean, square][size]
    limits: Array  # float32 [size]; 0 for padding
    tensor: Array  # for each vector: its entry among the ADAM records
    used: Array  # the weights as the forward pass reads them


@inline
def _adam(adam: Any, weight: Any, mean: Any, square: Any, grad: Any, limit: Any) -> tuple[Any, Any, Any]:
    """Return a vector of weights and their moments after one step."""
    grad = grad * adam.scale + _FLOOR
    mean, square = (mean - grad) * adam.beta1 + grad, (square - grad * grad) * adam.beta2 + grad * grad
    weight = weight * adam.keep - mean * adam.rate / (sqrt(square) + adam.eps)
    return at_most(at_least(weight, zeros(HEAD_LANES) - limit), limit), mean, square


@inline
def _step_row(adam: Any, state: Array, grad: Array, row: int) -> None:
    die = shr(mix(row << 32 | adam.step), 48)
    for lane in range(0, TILE, HEAD_LANES):
        at = row * STATE + lane
        moments = bits_of(load(state, at + TILE, HEAD_LANES))
        before = load(state, at, HEAD_LANES), from_bits(moments * 0x10000), from_bits(moments & -0x10000)
        weight, mean, square = _adam(adam, *before, load(grad, row * TILE + lane, HEAD_LANES), adam.limit)
        store(state, at, weight)
        store(state, at + TILE, from_bits((bits_of(square) + die & -0x10000) + (bits_of(mean) + 0x8000 >> 16)))
        store(grad, row * TILE + lane, zeros(HEAD_LANES))


@inline
def _pack_row(adam: Any, state: Array, factor: Array, row: int, wide: Array, narrow: Array) -> None:
    weight = load(state, row * STATE, TILE)
    if factor[row]:
        weight += load(state, item(factor, row) * STATE, TILE)
    rounded, beyond = as_int16(rint(weight * adam.rounding)), row - (len(wide) - 1)
    if 0 <= beyond < len(narrow):
        store(narrow, beyond * TILE, narrowed(rounded))
    elif len(wide) > CACHED_ROWS:  # A plain store would first fetch the old weights from memory.
        stream(wide, min(row, len(wide) - 1) * TILE, rounded)
    else:
        store(wide, min(row, len(wide) - 1) * TILE, rounded)


@kernel
def reorder_lanes(packed: Array) -> None:
    """Reorder each row's lanes from plain order to that of `simd.as_int16`."""
    for at in range(0, packed.size, TILE):
        store(packed, at, as_int16(as_float32(load(packed, at, TILE))))


@routine
def _update_tile(adam: Array, rows: RowInfo, part: int, state: Array, grad: Array, wide: Array, narrow: Array) -> None:
    """Step the rows that the batch touched, clear their gradients, and round the weights into a tile of `Packed`.

    The factorisers' rows follow the others in `state` and `grad`, and are not packed.
    """
    touched, factor, owner, summed = rows.touched, rows.factor, rows.owner, len(wide) + len(narrow)
    if len(state) > summed:
        for row in range(summed):
            if touched[row] & (owner[row] == part) & (factor[row] > 0):
                at = item(factor, row) * TILE
                store(grad, at, load(grad, at, TILE) + load(grad, row * TILE, TILE))
    for row in range(len(state) - 1, -1, -1):
        coming = row - AHEAD
        if coming >= 0 and len(state) > CACHED_ROWS and owner[coming] == part:
            if touched[coming]:
                prefetch_row(state, coming * STATE, STATE)
                prefetch_row(grad, coming * TILE, TILE)
            elif factor[coming]:
                prefetch_row(state, coming * STATE, TILE)
        if owner[row] != part:
            continue
        settings = adam[rows.tensor[row]]
        if touched[row]:
            _step_row(settings, state, grad, row)
        if row < summed and (touched[row] or factor[row]):
            _pack_row(settings, state, factor, row, wide, narrow)
    fence()


@kernel
def update_tiles(work: tuple[Array, Tiles, Deltas], task: int, thread: int) -> None:
    """There is a task for each part of each tile."""
    adam, tiles, deltas = work
    tile, part = divmod(task, deltas.uses.firsts.shape[1] - 1)
    grad = tiles.grads[tile if tiles.are_gathered else thread]
    if not tiles.are_gathered:
        gather(deltas, tile, part, thread, grad)
    _update_tile(adam, tiles.rows, part, tiles.state[tile], grad, tiles.packed.wide[tile], tiles.packed.narrow[tile])


@kernel
def look_ahead(adam: Array, rows: RowInfo, share: float, slow: Array, state: Array, wide: Array, narrow: Array) -> None:
    """Move a tile's `slow` weights [row][64] towards the trained weights, which then start from there."""
    for row in range(len(state) - 1, -1, -1):
        weight = load(slow, row * TILE, TILE)
        weight += (load(state, row * STATE, TILE) - weight) * share
        store(slow, row * TILE, weight)
        store(state, row * STATE, weight)
        if row < len(wide) + len(narrow):
            _pack_row(adam[rows.tensor[row]], state, rows.factor, row, wide, narrow)
    fence()


@kernel
def update_head(work: tuple[Array, FlatHead, Array], task: int, _thread: int) -> None:
    """Step a stretch of the flat head with the sum of the gradients [parts][size], and clear those."""
    adam, head, grads = work
    size = len(head.limits)
    for at in range(task * HEAD_TASK, min((task + 1) * HEAD_TASK, size), HEAD_LANES):
        grad, settings = zeros(HEAD_LANES), adam[head.tensor[at // HEAD_LANES]]
        for part in range(len(grads)):
            grad += load(grads, part * size + at, HEAD_LANES)
            store(grads, part * size + at, zeros(HEAD_LANES))
        if settings.settled:
            store(head.state, at, load(head.used, at, HEAD_LANES))
            continue
        state = head.state
        before = load(state, at, HEAD_LANES), load(state, size + at, HEAD_LANES), load(state, 2 * size + at, HEAD_LANES)
        weight, mean, square = _adam(settings, *before, grad, load(head.limits, at, HEAD_LANES))
        store(state, at, weight)
        store(state, size + at, mean)
        store(state, 2 * size + at, square)
        scale = settings.rounding
        store(head.used, at, rint(weight * scale) / scale if scale else weight)
