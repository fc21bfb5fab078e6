"""Sparing the backward pass most of the positions that have little to teach.

A position whose loss has a gradient below a threshold goes on only by chance, and then counts as if its gradient
were the threshold. The chance is the gradient over the threshold, so the batch's gradient is right on average. A few
large errors make most of its variance, and therefore this adds little to that. The threshold is
`train.gradient_sampling` times the root mean square of the gradients in the step before.
"""

import math

from chesseval.board.bits import mix, plus, shr, times
from chesseval.runtime.jit import Array, inline

_SIDES = 1 << 24  # of the die
_ODD = 0x1E3779B97F4A7C15


@inline
def sampled(grad: float, threshold: float, board: Array, seed: int) -> float:
    """Return the gradient that a position goes on with, or 0. The chance does not depend on its batch or its rank."""
    die = (shr(mix(plus(times(board[0] ^ seed, _ODD), board[1])), 40) + 0.5) / _SIDES
    raised = math.copysign(threshold * (abs(grad) > die * threshold), grad)
    return raised if abs(grad) < threshold else grad
