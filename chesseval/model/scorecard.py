"""How well scores fit labels, added up block by block."""

from typing import Any

import numpy as np
import torch

from chesseval.board.positions import Positions
from chesseval.config.run import LossConfig
from chesseval.model.loss import Totals, loss_totals
from chesseval.runtime.jit import Array

CORRELATION_SCALE = 800  # scores are compared through tanh(cp / this)
ERROR_CAP = 2000  # centipawns: beyond this, all scores say the same


def cp_errors(predicted: Array, cp: Array) -> Array:
    return np.abs(predicted.clip(-ERROR_CAP, ERROR_CAP) - cp.clip(-ERROR_CAP, ERROR_CAP))


class Scorecard:
    def __init__(self, loss: LossConfig) -> None:
        self._loss = loss
        self._totals = torch.zeros(len(Totals._fields), dtype=torch.float64)
        self._moments = np.zeros((3, 3))
        self._error = 0.0

    def add(self, predicted: Array, positions: Positions) -> "Scorecard":
        """A ramped result weight counts at its final value, so that losses compare through a run."""
        scores, cp, result = (
            torch.from_numpy(column.astype("f8")) for column in (predicted, positions.cp, positions.result)
        )
        self._totals += loss_totals(scores, cp, result, self._loss, self._loss.result_weight_at(1))
        scored = ~np.isnan(positions.cp)
        pair = np.stack([predicted[scored], positions.cp[scored]]).astype("f8")
        terms = np.vstack([np.tanh(pair / CORRELATION_SCALE), np.ones(pair.shape[1])])
        self._moments += np.einsum("in,jn->ij", terms, terms)
        self._error += float(cp_errors(pair[0], pair[1]).sum())
        return self

    def set_loss(self, mean: float) -> None:
        """Put a user's loss in place of the built-in one."""
        self._totals[0] = mean * Totals.of(self._totals).rows

    def merge(self, other: "Scorecard") -> None:
        self._totals += other._totals
        self._moments += other._moments
        self._error += other._error

    def report(self) -> dict[str, Any]:
        totals = Totals.of(self._totals)
        mean = self._moments / max(totals.cp_rows, 1)
        covariance = mean[:2, :2] - np.outer(mean[2, :2], mean[2, :2])
        spread = covariance[0, 0] * covariance[1, 1]
        return {
            "positions": int(totals.rows),
            **totals.means(),
            "cp_positions": int(totals.cp_rows),
            "result_positions": int(totals.result_rows),
            "cp_error": self._error / totals.cp_rows if totals.cp_rows else None,
            "correlation": float(covariance[0, 1] / spread**0.5) if spread > 1e-20 else None,
        }
