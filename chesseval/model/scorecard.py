"""How well scores fit labels, added up block by block."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from chesseval.board.positions import Positions
from chesseval.config.data import Source
from chesseval.config.run import LossConfig
from chesseval.model.loss import ResultWeights, Totals, loss_totals
from chesseval.runtime.jit import Array

CORRELATION_SCALE = 800  # scores are compared through tanh(cp / this)
ERROR_CAP = 2000  # centipawns: beyond this, all scores say the same
FITTED_SCALE = 400  # the fitted losses use this scale, whatever `loss.scale` is
LOSSES = ("loss", "cp_loss", "result_loss")
_BINS = 4096


def cp_errors(predicted: Array, cp: Array) -> Array:
    return np.abs(predicted.clip(-ERROR_CAP, ERROR_CAP) - cp.clip(-ERROR_CAP, ERROR_CAP))


class _Fit:
    """Finds the multiple of the scores with the least loss against one label. Scores are binned by logarithm."""

    def __init__(self) -> None:
        self.sums = np.zeros((4, 2 * _BINS + 1))  # by bin: the count, and the sums of score, label and squared label

    def add(self, predicted: Array, label: Array) -> None:
        predicted, label = (x[~np.isnan(label + predicted)].astype("f8") for x in (predicted, label))
        bins = (np.arcsinh(10 * predicted) * (_BINS / 16)).round().clip(-_BINS, _BINS).astype(np.int64) + _BINS
        for sums, values in zip(self.sums, (None, predicted, label, label * label), strict=True):
            sums += np.bincount(bins, values, len(sums))

    def best(self) -> tuple[float, float] | tuple[None, None]:
        """Return the least loss, and the multiple of the scores that gives it."""
        count, score, label, square = self.sums[:, self.sums[0] > 0]
        if not len(count):
            return None, None
        middle = 1.0
        for reach in 64 ** (0.25 ** np.arange(7)):
            factors = middle * reach ** np.linspace(-1, 1, 9)
            p = expected_result(factors[:, None] * score / count)
            losses = (count * p * p - 2 * p * label + square).sum(axis=1) / count.sum()
            middle = float(factors[losses.argmin()])
        return max(float(losses.min()), 0.0), middle


def expected_result(cp: Array, scale: float = FITTED_SCALE) -> Array:
    return 0.5 + np.tanh(cp / (2 * scale)) / 2


def losses_in(report: dict[str, Any]) -> dict[str, float | None]:
    return {name: report[name] for name in LOSSES}


class Scorecard:
    def __init__(self, loss: LossConfig) -> None:
        self._loss = loss
        self._totals = torch.zeros(len(Totals._fields), dtype=torch.float64)
        self._moments = np.zeros((3, 3))
        self._error = 0.0
        self._fits = (_Fit(), _Fit())  # against scores, and against results

    def add(self, predicted: Array, positions: Positions, sources: Sequence[Source] = ()) -> "Scorecard":
        """A ramped result weight counts at its final value, so that losses compare through a run."""
        scores, cp, result = (torch.from_numpy(x.astype("f8")) for x in (predicted, positions.cp, positions.result))
        weight = ResultWeights(sources).of(torch.from_numpy(positions.source), self._loss.result_weight_at(1))
        self._totals += loss_totals(scores, cp, result, self._loss, weight)
        for fit, label in zip(self._fits, (expected_result(positions.cp.astype("f8")), positions.result), strict=True):
            fit.add(predicted, label)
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
        for ours, theirs in zip(self._fits, other._fits, strict=True):
            ours.sums += theirs.sums

    def means(self) -> dict[str, Any]:
        return Totals.of(self._totals).means()

    def report(self) -> dict[str, Any]:
        totals = Totals.of(self._totals)
        mean = self._moments / max(totals.cp_rows, 1)
        covariance = mean[:2, :2] - np.outer(mean[2, :2], mean[2, :2])
        spread = covariance[0, 0] * covariance[1, 1]
        (by_score, factor), (by_result, _) = (fit.best() for fit in self._fits)
        return {
            "positions": int(totals.rows),
            **totals.means(),
            "cp_positions": int(totals.cp_rows),
            "result_positions": int(totals.result_rows),
            "cp_error": self._error / totals.cp_rows if totals.cp_rows else None,
            "correlation": float(covariance[0, 1] / spread**0.5) if spread > 1e-20 else None,
            "fitted_cp_loss": by_score,
            "fitted_factor": factor,
            "fitted_result_loss": by_result,
        }
