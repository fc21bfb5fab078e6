"""What `cuda.tail` composes its kernel of: the forms of `model.operations` and `model.loss` on a tile of positions.

A value is float32 [position][unit], padded to a power of two. The padding may hold anything finite, and its gradient
is zero. `bucket` and `row` are columns.
"""

import math

import triton
import triton.language as tl
from triton.language import target_info

from chesseval.backends.cuda.sums import nearest
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.model.loss import MATE_DECAY, MATE_UNITS

_MATE_CP, _MATE_THRESHOLD, _MATE_UNITS = map(tl.constexpr, (MATE_CP, MATE_THRESHOLD, MATE_UNITS))
_MATE_FADING = tl.constexpr(math.log(MATE_DECAY))


@triton.jit
def lanes(x: tl.tensor) -> tl.tensor:
    return tl.arange(0, x.shape[1])[None, :]


@triton.jit
def read(table: tl.tensor, start: tl.tensor, valid: tl.tensor, WIDTH: tl.constexpr, PADDED: tl.constexpr) -> tl.tensor:
    """Load `WIDTH` numbers from each position's `start`."""
    lane = tl.arange(0, PADDED)[None, :]
    return tl.load(table + start + lane, valid & (lane < WIDTH), 0)


@triton.jit
def write(table: tl.tensor, row: tl.tensor, valid: tl.tensor, x: tl.tensor, WIDTH: tl.constexpr) -> None:
    tl.store(table + row * WIDTH + lanes(x), x, valid & (lanes(x) < WIDTH))


@triton.jit
def moved(x: tl.tensor, START: tl.constexpr, LENGTH: tl.constexpr, TO: tl.constexpr, PADDED: tl.constexpr) -> tl.tensor:
    """Return a run of units in its new place, with zeros beside it."""
    lane = tl.arange(0, PADDED)[None, :] + tl.zeros((x.shape[0], PADDED), tl.int32)
    inside = (lane >= TO) & (lane < TO + LENGTH)
    return tl.where(inside, tl.gather(x, tl.where(inside, lane - TO + START, 0), 1), 0.0)


@triton.jit
def _cells(OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, HIGH: tl.constexpr, WIDE: tl.constexpr) -> tuple:
    """Return the places of one bucket's weights, [output][input], and a mask that leaves out the padding."""
    output, given = tl.arange(0, HIGH)[:, None], tl.arange(0, WIDE)[None, :]
    return output * INPUTS + given, (output < OUTPUTS) & (given < INPUTS)


@triton.jit
def _as_used(weight: tl.tensor, mask: tl.tensor, SCALE: tl.constexpr) -> tl.tensor:
    """Load weights, rounded as the float net uses them. `SCALE` is 0 for weights that are not rounded."""
    values = tl.load(weight, mask, 0)
    if SCALE != 0:
        values = nearest(values * SCALE) * (1 / SCALE)
    return values


@triton.jit
def _product(a: tl.tensor, b: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Only NVIDIA's cards have both kinds of TF32. Others multiply in full precision."""
    if target_info.is_cuda():
        return tl.dot(a, b, input_precision=PRECISION)
    else:
        return tl.dot(a, b, input_precision="ieee")


@triton.jit
def dense(
    x: tl.tensor, weight: tl.tensor, bucket: tl.tensor, out: tl.tensor,
    BUCKETS: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, SCALE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return a dense layer's outputs. `out` comes as the bias, to which the products are added."""
    cell, mask = _cells(OUTPUTS, INPUTS, out.shape[1], x.shape[1])
    for each in range(BUCKETS):
        matrix = _as_used(weight + each * OUTPUTS * INPUTS + cell, mask, SCALE)
        out += tl.where(bucket == each, _product(x, tl.trans(matrix), "tf32x3"), 0.0)
    return out


@triton.jit
def dense_backward(
    d_out: tl.tensor, x: tl.tensor, weight: tl.tensor, bucket: tl.tensor, grad: tl.tensor,
    BUCKETS: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, SCALE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Store the tile's gradient of the weights, and return that of `x`."""
    cell, mask = _cells(OUTPUTS, INPUTS, d_out.shape[1], x.shape[1])
    d_in = tl.zeros_like(x)
    for each in range(BUCKETS):
        own, at = tl.where(bucket == each, d_out, 0.0), each * OUTPUTS * INPUTS + cell
        d_in += _product(own, _as_used(weight + at, mask, SCALE), "tf32")
        tl.store(grad + at, _product(tl.trans(own), x, "tf32"), mask)
    return d_in


@triton.jit
def bias_backward(
    d_out: tl.tensor, bucket: tl.tensor, grad: tl.tensor, BUCKETS: tl.constexpr, OUTPUTS: tl.constexpr
) -> None:
    lane = tl.arange(0, d_out.shape[1])
    for each in range(BUCKETS):
        tl.store(grad + each * OUTPUTS + lane, tl.sum(tl.where(bucket == each, d_out, 0.0), 0), lane < OUTPUTS)


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(tl.minimum(-x, 80.0, propagate_nan=tl.PropagateNan.ALL)))


@triton.jit
def _win_rate(units: tl.tensor, OFFSET: tl.constexpr, SCALE: tl.constexpr) -> tuple:
    """Return the win rate and its derivative."""
    win, loss = _sigmoid((units - OFFSET) / SCALE), _sigmoid((-units - OFFSET) / SCALE)
    return (1 + win - loss) / 2, (win * (1 - win) + loss * (1 - loss)) / (2 * SCALE)


@triton.jit
def loss_gradient(
    logit: tl.tensor, cp: tl.tensor, result: tl.tensor, weight: tl.tensor, totals: tl.tensor,
    SCALE: tl.constexpr, POWER: tl.constexpr,
    UNITS: tl.constexpr, OFFSET: tl.constexpr, PREDICTION_SCALE: tl.constexpr, LABEL_SCALE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Store the tile's `Totals`, and return the loss's gradient by the logit.

    A `POWER` of 0 stands for cross-entropy. The last four arguments are `win_rate_terms`.
    """
    has_cp, has_result = cp == cp, result == result
    cp = tl.where(has_cp, cp, 0.0)
    labelled, p, by_score = has_cp | has_result, _sigmoid(logit), _sigmoid(cp / SCALE)
    fitted, derivative, wanted = p, p * (1 - p), by_score
    if UNITS != 0:
        mate = (1 + tl.exp(tl.maximum(-tl.abs(cp) + _MATE_CP, 0.0) * _MATE_FADING)) * _MATE_UNITS
        units = tl.where(tl.abs(cp) >= _MATE_THRESHOLD, tl.where(cp > 0, mate, -mate), cp * UNITS)
        fitted, derivative = _win_rate(logit * (SCALE * UNITS), OFFSET, PREDICTION_SCALE)
        wanted, derivative = _win_rate(units, OFFSET, LABEL_SCALE)[0], derivative * (SCALE * UNITS)
    result = tl.where(has_result, result, wanted)
    target = tl.where(has_cp, wanted + weight * (result - wanted), result)
    error = fitted - target
    if POWER == 0:
        loss = tl.log(1 + tl.exp(-tl.abs(logit))) + tl.where(logit > 0, logit, 0.0) - logit * target
        gradient = error
    else:
        signed_power = error
        if POWER != 2:
            size = tl.exp((POWER - 1) * tl.log(tl.maximum(tl.abs(error), 1e-30)))
            signed_power = tl.where(error > 0, size, tl.where(error < 0, -size, 0.0))
        loss, gradient = signed_power * error, POWER * signed_power * derivative
    tl.store(totals, tl.sum(tl.where(labelled, loss, 0.0)))
    tl.store(totals + 1, tl.sum(tl.where(has_cp, (p - by_score) * (p - by_score), 0.0)))
    tl.store(totals + 2, tl.sum(tl.where(has_result, (p - result) * (p - result), 0.0)))
    tl.store(totals + 3, tl.sum(labelled.to(tl.float32)))
    tl.store(totals + 4, tl.sum(has_cp.to(tl.float32)))
    tl.store(totals + 5, tl.sum(has_result.to(tl.float32)))
    return tl.where(labelled, gradient, 0.0)
