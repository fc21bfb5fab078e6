"""The built-in losses, for one position. `model.loss` defines them."""

import math
from typing import Any

import numpy as np

from chesseval.backends.cpu.layout import CROSS_ENTROPY, GIVEN, POWER_ERROR
from chesseval.runtime.jit import Array, inline


@inline
def _sigmoid(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-logit))


@inline
def loss_slope(shape: Any, logit: float, cp: float, result: float, totals: Array) -> float:
    """Add a row to the totals (see `model.loss.Totals`), and return its loss's slope. All is for White."""
    if shape.loss == GIVEN:
        return np.float64(cp)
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
