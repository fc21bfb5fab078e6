"""Taking a bonus for the side to move off every net that a run gives out.

The side to move often has a capture that the net cannot see, so the fit with the least squared error gives it a few
centipawns, and integer arithmetic may add some. A search scores quiet positions only, and is misled by that bonus.
Weights that have not settled are off by more, in either direction.
"""

from contextlib import suppress

import numpy as np

from chesseval.board.positions import Positions
from chesseval.config.run import Config
from chesseval.errors import NetError
from chesseval.inference.scorer import Scorer
from chesseval.model.architecture import Architecture
from chesseval.model.dense import Dense
from chesseval.model.operations import Operation, Rescale, Sum
from chesseval.model.settings import with_settings
from chesseval.model.tensors import Weights
from chesseval.runtime.jit import Array

LEAST_TRAVEL = 1e-3  # the learning rate times the steps; a net that has hardly been trained is given back as it came
BALANCED_CP = 300
LEAST_ROWS = 2000  # With fewer, the measurement's noise is as large as the usual bonus.
QUANTISED_ROWS = 2048


def _bias_gradient(architecture: Architecture, dense: Dense) -> float | None:
    """Return the output's gradient by a layer's bias, or None unless only sums and rescalings lie between them."""
    head, value, gradient = architecture.head, dense, 1.0
    while value is not head.output:
        users: list[Operation] = head.users(value)
        if len(users) > 1 or not isinstance(users[0], Rescale | Sum) or users[0].inputs.count(value) > 1:
            return None
        value, gradient = users[0], gradient * getattr(users[0], "factor", 1)  # type: ignore[assignment]
    return gradient


def has_travelled(config: Config, steps: int) -> bool:
    return config.optim.lr * steps >= LEAST_TRAVEL


def wants_centring(config: Config, architecture: Architecture) -> bool:
    """Only a built-in architecture that knows the side to move can be centred, and only if its bias is trained."""
    if not (config.train.centre and config.model.perspectives and architecture.built_in_head):
        return False
    last = architecture.head.dense[-1]
    return bool(_bias_gradient(architecture, last)) and not with_settings(last.layers, config.optim)[last.bias].frozen


def _error_against_results(predicted: Array, results: Array, scale: float) -> float:
    """Find the shift that makes balanced scores predict their results on average. All are for the side to move."""
    near = np.abs(predicted) <= BALANCED_CP
    if np.count_nonzero(near) < LEAST_ROWS:
        return 0.0
    chances = 1 / (1 + np.exp(-predicted[near] / scale))
    return float(scale * (chances - results[near]).mean() / (chances * (1 - chances)).mean())


def mover_bonus(net: Scorer, rows: Positions, scale: float) -> float:
    """Measure the quantised net's mean error for the side to move, in centipawns. Too few rows give 0."""
    if len(rows) < LEAST_ROWS:
        return 0.0
    sign, floats = np.where(rows.black_to_move, -1, 1), net.score_boards(rows.boards)
    some = np.arange(0, len(rows), -(-len(rows) // QUANTISED_ROWS))  # the integer pass is slow, and differs little
    if np.isnan(rows.cp).all():
        bonus = _error_against_results(floats * sign, 0.5 + (rows.result - 0.5) * sign, scale)
    else:
        bonus = ((floats - rows.cp) * sign).mean()
    with suppress(NetError):  # the export says why there is no integer net, once the checkpoint is safe
        bonus += ((net.score_boards(rows.boards[some], quantised=True) - floats[some]) * sign[some]).mean()
    return float(bonus)


def without_bonus(architecture: Architecture, weights: Weights, bonus: float) -> Weights:
    dense = architecture.head.dense[-1]
    limit = architecture.layers[dense.bias].limit
    shift = bonus / architecture.config.cp_per_output / (_bias_gradient(architecture, dense) or 1)
    return weights | {dense.bias: (weights[dense.bias] - shift).clamp(-limit, limit)}
