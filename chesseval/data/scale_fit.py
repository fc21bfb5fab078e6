"""The scale at which a data set's scores predict its results."""

import numpy as np

from chesseval.board.positions import MATE_THRESHOLD, Positions

LEAST_ROWS = 100
PLAUSIBLE_SCALES = (40, 2000)
_SCORES = np.arange(1 - MATE_THRESHOLD, MATE_THRESHOLD)


class ScaleFit:
    def __init__(self) -> None:
        self._counts, self._result_sums = np.zeros((2, len(_SCORES)))  # by score

    def add(self, rows: Positions) -> None:
        """Count the rows that have both labels, and no mate."""
        cp = np.rint(rows.cp)
        usable = (np.abs(cp) < MATE_THRESHOLD) & ~np.isnan(rows.result)
        bins = cp[usable].astype(np.int64) - _SCORES[0]
        self._counts += np.bincount(bins, minlength=len(_SCORES))
        self._result_sums += np.bincount(bins, rows.result[usable], len(_SCORES))

    def best(self) -> float | None:
        """Return the scale with the least squared error of sigmoid(cp / scale), or None if the rows show none."""
        used = self._counts > 0
        counts, sums = self._counts[used], self._result_sums[used]
        if counts.sum() < LEAST_ROWS:
            return None
        scales = np.geomspace(1, 10_000, 600)
        predictions = (0.5 + np.tanh(_SCORES[used] / (2 * scale)) / 2 for scale in scales)
        best = int(np.argmin([(counts * p * p - 2 * sums * p).sum() for p in predictions]))
        return float(f"{scales[best]:.3g}") if 0 < best < len(scales) - 1 else None


def is_plausible(scale: float) -> bool:
    return PLAUSIBLE_SCALES[0] <= scale <= PLAUSIBLE_SCALES[1]
