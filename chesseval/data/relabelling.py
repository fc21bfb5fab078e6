"""Changing rows' labels as they are read: by a teacher's scores, by Syzygy tables and by a factor."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from chesseval.board.playouts import play_random_moves
from chesseval.board.positions import MATE_THRESHOLD, Positions
from chesseval.board.tablebase import Tablebase
from chesseval.runtime.jit import Array

BLEND_SCALE = 400  # scores are blended as sigmoid(cp / this), so that a mate does not swamp the other
TABLE_WIN_CP = 1000
KEPT_ROWS = 1 << 28  # The teacher's scores for this many rows are remembered for later epochs.


def _blended(stored: Array, teacher_cp: Array, weight: float) -> Array:
    if weight == 1:
        return teacher_cp
    own, theirs = (np.tanh(cp.astype("f8").clip(-12_000, 12_000) / (2 * BLEND_SCALE)) for cp in (stored, teacher_cp))
    return np.where(np.isnan(stored), teacher_cp, 2 * BLEND_SCALE * np.arctanh(own + weight * (theirs - own)))


@dataclass
class Relabelling:
    teacher: Callable[[Array], Array] | None = None  # from boards to centipawns for White; any thread may call it
    weight: float = 1.0  # the teacher's weight, for a source that has none of its own
    tables: Tablebase | None = None
    factor: float = 1.0  # multiplies every score but a mate's, last of all
    plies: int = 0  # up to this many random moves are played before the teacher scores a row
    variants: int | None = None  # after so many epochs the moves repeat, and the teacher's scores are known already
    is_idle: bool = False  # It only says which rows would be taught.
    _kept: dict[object, Array] = field(default_factory=dict)
    _kept_rows: int = 0

    def _scores(self, rows: Positions, key: object) -> Array:
        assert self.teacher
        if (scores := self._kept.get(key)) is None:
            scores = self.teacher(rows.boards)
            if key is not None and self._kept_rows < KEPT_ROWS:
                self._kept[key] = scores
                self._kept_rows += len(rows)
        return scores

    def forget_scores(self) -> None:
        self._kept, self._kept_rows = {}, 0

    def teaches(self, weight: float | None) -> bool:
        return bool(self.teacher and (self.weight if weight is None else weight))

    def apply(self, rows: Positions, weight: float | None, seed: int, epoch: int, block: int, repeats: bool) -> None:
        """Relabel a block's rows in place. If they are the same in each epoch, their scores can be kept."""
        if self.teaches(weight) and len(rows) and not self.is_idle:
            variant = epoch % (self.variants or epoch + 1) if self.plies else 0
            key = (block, variant) if repeats and (self.variants or not self.plies) else None
            if self.plies:
                play_random_moves(rows, self.plies, np.random.default_rng([seed, variant, block, 2]))
            stored = np.where(rows.marker == 0, rows.cp, np.nan)
            rows.cp[:] = _blended(stored, self._scores(rows, key), self.weight if weight is None else weight)
            rows.marker[:] = 0
        if self.tables:
            results = self.tables.results(rows)
            known = np.flatnonzero(~np.isnan(results))
            lead = 2 * results[known] - 1
            rows.cp[known] = lead * np.fmax(lead * rows.cp[known], TABLE_WIN_CP)
            rows.result[known], rows.marker[known] = results[known], 0
        if self.factor != 1:
            scaled = (rows.cp * self.factor).clip(1 - MATE_THRESHOLD, MATE_THRESHOLD - 1)
            rows.cp[:] = np.where(rows.is_mate, rows.cp, scaled)
