"""The exact integer net, with accumulators that follow the moves. `export.quantised` defines the numbers."""

from typing import Any, NamedTuple

import numpy as np

from chesseval.board.bits import lowest, popcount, shr, without_lowest
from chesseval.board.positions import KING
from chesseval.board.state import COLOUR, TURN, kind_at, king_square, occupancy
from chesseval.config.model import MAX_DENSE, STOCKFISH_BUCKETS
from chesseval.errors import NetError
from chesseval.export.bounds import worst_cases
from chesseval.export.quantised import PRODUCT_SHIFT, Quantised
from chesseval.kernels.cpu.layout import LANES, LINEAR, PAIRWISE, SQUARE, aligned
from chesseval.model.tiled_layout import TiledLayout
from chesseval.runtime.jit import Array, inline, routine
from chesseval.runtime.simd import as_int64, at_least, at_most, item, load, pair_products, store, total

_FLUSH = 512  # inputs whose products are sure to fit 32-bit lanes
_SIZES = "views activation top inputs bucket_base bucket_span stockfish first second qa qb eval_scale"
_SHAPE = np.dtype(
    [(name, np.int64) for name in _SIZES.split()]
    + [("l1_unit", np.float64), ("frames", np.int64, 64), ("table", np.int32, 64 * 768)]
    + [("hidden", np.float64, MAX_DENSE)],
    align=True,
)


class Net(NamedTuple):
    """A net's arrays, padded for vector loads, with scratch space: one for each searching thread."""

    shape: Any
    rows: Array  # int16 [features + 1][width]; the last is the bias
    first: Array  # int16 [bucket][output][input]: the layer after the activations
    rest: Array  # float64 [bucket][...]: that layer's biases, then each later unit's weights and bias
    psqt: Array  # int32 [feature][bucket]
    x: Array  # int16 [input]


def prepare(net: Quantised) -> Net:
    config, arrays, layout = net.architecture.config, net.arrays, TiledLayout(net.architecture)
    for layer, what, reach, limit in worst_cases(net):
        if layer == "out_weight" and reach > limit:
            raise NetError(f"the built-in engine cannot play this net: the {what} of layer {layer} can overflow")
    shape = np.zeros(1, _SHAPE)[0]
    for name in ("views", "activation", "top", "inputs", "bucket_base", "bucket_span", "stockfish"):
        shape[name] = layout.shape[name]
    shape["qa"], shape["qb"], shape["eval_scale"] = config.qa, config.qb, config.eval_scale
    shape["first"], shape["second"] = config.dense or (1, 0)
    shape["l1_unit"], shape["frames"] = np.float32(net.l1_unit), net.architecture.features.king_frames()
    shape["table"] = net.architecture.features.index.ravel()

    rows = aligned((len(arrays["feature_weight"]) + 1, layout.width), np.int16)
    rows[:-1, layout.columns], rows[-1, layout.columns] = arrays["feature_weight"], arrays["feature_bias"]
    buckets = config.output_buckets
    first = aligned((buckets, shape["first"], shape["inputs"]), np.int16)
    first[..., layout.inputs] = arrays["l1_weight" if config.dense else "out_weight"].reshape(
        buckets, shape["first"], -1
    )
    rest = [arrays["out_bias"]]
    if config.dense:
        units = np.concatenate([arrays["l2_weight"], arrays["l2_bias"][..., None]], axis=2)
        rest = [arrays["l1_bias"], units, arrays["out_weight"], *rest]
    flat = np.hstack([part.reshape(buckets, -1).astype(np.float64) for part in rest])
    psqt = np.array(arrays.get("psqt", np.zeros((0, STOCKFISH_BUCKETS))), np.int32)
    return Net(shape, rows, first, flat, psqt, aligned(int(shape["inputs"]), np.int16))


@inline
def _feature(net: Net, state: Array, view: int, square: int) -> int:
    """Of the piece on a square; -1 if there is none, or if it has no feature."""
    if not shr(occupancy(state), square) & 1:
        return -1
    piece = kind_at(state, square) + 6 * (shr(state[COLOUR + 1 - view], square) & 1)
    return net.shape.table[768 * (king_square(state, view) ^ 56 * view) + 64 * piece + (square ^ 56 * view) & 0xFFFF]


@inline
def _shift(net: Net, source: Array, added: int, removed: int, target: Array) -> None:
    rows, width = net.rows, net.rows.shape[1]
    for i in range(0, width, LANES):
        sums = load(source, i, LANES)
        if added >= 0:
            sums = sums + load(rows, added * width + i, LANES)
        if removed >= 0:
            sums = sums - load(rows, removed * width + i, LANES)
        store(target, i, sums)


@routine
def follow(net: Net, before: Array, after: Array, old: Array, new: Array, refresh: bool) -> None:
    """Make `new` the accumulators [view][width] of `after`, from `old`, which are those of `before`."""
    changed = before[COLOUR] ^ after[COLOUR] | before[COLOUR + 1] ^ after[COLOUR + 1] | before[KING] ^ after[KING]
    for view in range(net.shape.views):
        frames = net.shape.frames
        afresh = (
            refresh or frames[king_square(before, view) ^ 56 * view] != frames[king_square(after, view) ^ 56 * view]
        )
        source, squares = (net.rows[-1], occupancy(after)) if afresh else (old[view], changed)
        while squares:
            removed = -1 if afresh else _feature(net, before, view, lowest(squares))
            _shift(net, source, _feature(net, after, view, lowest(squares)), removed, new[view])
            source, squares = new[view], without_lowest(squares)


@inline
def _truncated(value: int, divisor: int) -> int:
    return value // divisor if value >= 0 else -(-value // divisor)


@inline
def _output_sum(net: Net, sums: Array, weights: Array, start: int) -> int:
    """One view's activations times the output weights."""
    outputs, top, activation = net.shape.inputs // net.shape.views, net.shape.top, net.shape.activation
    result = 0
    for block in range(0, outputs, _FLUSH):
        lanes = pair_products(load(sums, 0, LANES), load(sums, 0, LANES) * 0)
        for i in range(block, min(block + _FLUSH, outputs), LANES):
            a, factor = at_most(at_least(load(sums, i, LANES), 0), top), load(weights, start + i, LANES)
            if activation == SQUARE:
                factor = factor * a
            elif activation == PAIRWISE:
                factor = factor * at_most(at_least(load(sums, outputs + i, LANES), 0), top)
            lanes += pair_products(a, factor)
        result += total(as_int64(lanes))
    return result


@inline
def _first_dense(net: Net, accumulators: Array, mover: int, bucket: int) -> None:
    """The first dense layer's integer sums, into `shape.hidden`."""
    shape, x = net.shape, net.x
    outputs, top, partner = shape.inputs // shape.views, shape.top, shape.activation == PAIRWISE
    shift = 0 if shape.activation == LINEAR else 7 if shape.stockfish else PRODUCT_SHIFT
    half = 1 << PRODUCT_SHIFT - 1 if shift == PRODUCT_SHIFT else 0
    for view in range(shape.views):
        sums, own = accumulators[mover ^ view], x[view * outputs :]
        for i in range(outputs):
            other = min(max(item(sums, i + outputs * partner), 0), top) if shift else 1
            own[i] = min(max(item(sums, i), 0), top) * other + half >> shift
    for j in range(shape.first):
        weights = net.first[bucket, j]
        lanes = pair_products(load(x, 0, LANES), load(weights, 0, LANES))
        for i in range(LANES, shape.inputs, LANES):
            lanes += pair_products(load(x, i, LANES), load(weights, i, LANES))
        shape.hidden[j] = total(as_int64(lanes))


@inline
def _unit(rest: Array, at: int, inputs: Array, count: int) -> float:
    value = rest[at + count]
    for j in range(count):
        value += inputs[j] * rest[at + j]
    return value


@inline
def _screlu(value: float) -> float:
    clipped = np.float32(min(max(np.float64(np.float32(value)), 0.0), 1.0))
    return np.float64(clipped * clipped)


@inline
def _float_tail(shape: Any, rest: Array) -> int:
    hidden, first = shape.hidden, shape.first
    for j in range(first):
        hidden[j] = _screlu(np.float32(hidden[j]) * shape.l1_unit + rest[j])
    out = rest[-1]
    for k in range(shape.second):
        out += _screlu(_unit(rest, first + k * (first + 1), hidden, first)) * rest[len(rest) - 1 - shape.second + k]
    return int(np.float64(np.float32(out)) * shape.eval_scale)


@inline
def _stockfish_tail(net: Net, state: Array, rest: Array, bucket: int) -> int:
    hidden = net.shape.hidden
    out = int(rest[-1]) + _truncated(int(hidden[15] + rest[15]) * 9600, 127 * 64)
    for j in range(15):
        y = int(hidden[j] + rest[j])
        hidden[j], hidden[15 + j] = min(y * y >> 19, 127), min(max(y >> 6, 0), 127)
    for k in range(32):
        out += min(max(int(_unit(rest, 16 + k * 31, hidden, 30)) >> 6, 0), 127) * int(rest[len(rest) - 33 + k])
    psqt, squares, us = 0, occupancy(state), state[TURN]
    while squares:
        psqt += net.psqt[_feature(net, state, us, lowest(squares)), bucket]
        psqt -= net.psqt[_feature(net, state, 1 - us, lowest(squares)), bucket]
        squares = without_lowest(squares)
    return _truncated(_truncated(psqt, 2) + out, 16)


@routine
def _dense_score(net: Net, state: Array, accumulators: Array, mover: int, bucket: int) -> int:
    _first_dense(net, accumulators, mover, bucket)
    if net.shape.stockfish:
        return _stockfish_tail(net, state, net.rest[bucket], bucket)
    return _float_tail(net.shape, net.rest[bucket])


@routine
def score(net: Net, state: Array, accumulators: Array) -> int:
    """For the side to move, in the net's own units."""
    shape = net.shape
    mover, bucket = state[TURN] & shape.views - 1, (popcount(occupancy(state)) - shape.bucket_base) // shape.bucket_span
    if shape.second:
        value = _dense_score(net, state, accumulators, mover, bucket)
    else:
        value = 0
        for view in range(shape.views):
            value += _output_sum(net, accumulators[mover ^ view], net.first[bucket], view * shape.inputs // shape.views)
        value = value if shape.activation == LINEAR else _truncated(value, shape.qa)
        value = _truncated((value + int(net.rest[bucket, 0])) * shape.eval_scale, shape.qa * shape.qb)
    return value if mover == state[TURN] else -value
