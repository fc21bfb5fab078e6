"""The built-in losses, for one position. `model.loss` defines them."""

import math
from typing import Any

import numpy as np

from chesseval.backends.cpu.layout import CROSS_ENTROPY, GIVEN, SQUARED_ERROR, SQUARES, WIN_RATE, KernelBatch, KernelNet
from chesseval.backends.cpu.sampling import sampled
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.features.listing import colour_of
from chesseval.model.loss import MATE_DECAY, MATE_UNITS
from chesseval.runtime.jit import Array, f32, inline


@inline
def _sigmoid(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-logit))


@inline
def _win_rate(units: float, offset: float, scale: float) -> tuple[float, float]:
    """Return the win rate and its derivative."""
    win, loss = _sigmoid((units - offset) / scale), _sigmoid((-units - offset) / scale)
    return (1 + win - loss) / 2, (win * (1 - win) + loss * (1 - loss)) / (2 * scale)


@inline
def _label_units(cp: float, units_per_cp: float) -> float:
    if abs(cp) < MATE_THRESHOLD:
        return cp * units_per_cp
    return math.copysign(MATE_UNITS * (1 + math.pow(MATE_DECAY, max(MATE_CP - abs(cp), 0.0))), cp)


@inline
def loss_gradient(shape: Any, logit: float, labels: Array, totals: Array) -> float:
    """Add a row to the totals (see `model.loss.Totals`), and return its loss's gradient. All is for White."""
    cp, result = labels[0], labels[1]
    if shape.loss == GIVEN:
        return np.float64(cp)
    predicted, target = _sigmoid(logit), 0.0
    fitted, derivative = predicted, predicted * (1 - predicted)
    if cp == cp:
        target = _sigmoid(np.float64(cp * shape.label_scale))
        totals[1] += (predicted - target) * (predicted - target)
        totals[4] += 1
    if shape.loss == WIN_RATE:
        terms = shape.win_rate
        fitted, derivative = _win_rate(logit * terms[0] / shape.label_scale, terms[1], terms[2])
        derivative *= terms[0] / shape.label_scale
        target = _win_rate(_label_units(np.float64(cp), terms[0]), terms[1], terms[3])[0] if cp == cp else 0.0
    if result == result:
        target += (labels[2] if cp == cp else 1.0) * (result - target)
        totals[2] += (predicted - result) * (predicted - result)
        totals[5] += 1
    elif cp != cp:
        return 0.0
    totals[3] += 1
    error = fitted - target
    if shape.loss == CROSS_ENTROPY:
        totals[0] += math.log1p(math.exp(-abs(logit))) + (logit if logit > 0 else 0.0) - logit * target
        return error
    power = 2.0 if shape.loss == SQUARED_ERROR else np.float64(shape.power)
    signed_power = error if shape.loss == SQUARED_ERROR else math.copysign(math.pow(abs(error), power - 1), error)
    totals[0] += signed_power * error
    return power * signed_power * derivative


@inline
def record_score(net: KernelNet, batch: KernelBatch, position: int, out: float, totals: Array) -> float:
    """From the head's output, record a position's score, or its loss if labelled. Return that output's gradient."""
    board = batch.boards[position]
    sign = 1 - 2 * colour_of(board, 0, net.lookup.views)
    if len(batch.labels) == 0:
        batch.scores[position] = sign * out
        return f32(0)
    grad = loss_gradient(net.shape, np.float64(f32(sign * out) * net.shape.logit_scale), batch.labels[position], totals)
    totals[SQUARES] += grad * grad
    return f32(sampled(grad, batch.threshold[0], board, batch.seed) * sign * net.shape.logit_scale)


@inline
def outcome_gradients(logits: Array, lead: float, weight: float, grads: Array) -> None:
    """Write the gradient of `model.loss.outcome_losses`. `lead` is the first view's result, from -1 to 1."""
    most = max(logits[0], logits[1], logits[2])
    odds = math.exp(logits[0] - most), math.exp(logits[1] - most), math.exp(logits[2] - most)
    shares = max(lead, 0.0), 1.0 - abs(lead), max(-lead, 0.0)
    for i in range(3):
        grads[i] = weight * (odds[i] / (odds[0] + odds[1] + odds[2]) - shares[i])
