"""The filter's rules that skip rows at random. Each epoch skips other rows, but always as many."""

import numpy as np

from chesseval.board.positions import MAX_PIECES, Positions
from chesseval.config.data import Filter
from chesseval.runtime.jit import Array

DRAW_CP, SPREAD_CP = 130, 183  # the win rates of `loss=win_rate`, at 208 units to the pawn


def _result_chances(rows: Positions) -> Array:
    """Return how likely each row's result is, given its score, or 1 where the row lacks either."""
    win, loss = (0.5 + np.tanh((sign * rows.cp.astype("f8") - DRAW_CP) / (2 * SPREAD_CP)) / 2 for sign in (1, -1))
    chances = np.select([rows.result > 0.75, rows.result < 0.25], [win, loss], 1 - win - loss)
    return np.where(np.isnan(rows.cp + rows.result), 1, chances)


def _balancing_shares(pieces: Array, chances: Array, rules: Filter) -> Array:
    """Return the share to keep for each number of pieces. The commonest are cut down towards `piece_shares`."""
    held = np.bincount(pieces, chances, MAX_PIECES + 1)
    points = rules.piece_shares or [1, 1]
    wanted = np.interp(np.arange(len(held)), np.linspace(0, MAX_PIECES, len(points)), points) + 1e-9
    levels = np.sort(np.append(held / wanted, 0))
    kept_at_level = np.minimum(held, levels[:, None] * wanted).sum(1)
    level = np.interp((1 - rules.balance_pieces) * held.sum(), kept_at_level, levels)
    return np.minimum(level * wanted / held.clip(min=1e-30), 1)


def keep_chances(rows: Positions, rules: Filter) -> Array:
    chances = 1 - rules.skip_disagreeing * (1 - _result_chances(rows)) if rules.skip_disagreeing else np.ones(len(rows))
    return chances * _balancing_shares(rows.pieces, chances, rules)[rows.pieces] if rules.balance_pieces else chances


def sample_mask(chances: Array, rng: np.random.Generator) -> Array:
    """Choose each row with its chance, and always as many rows as the chances add up to (systematic sampling)."""
    order = rng.permutation(len(chances))
    count = int(chances.sum() + 1e-6)
    mask = np.zeros(len(chances), bool)
    ends = np.cumsum(chances[order])
    marks = (np.arange(count) + rng.random()) * max(chances.sum() / max(count, 1), 1)
    mask[order[np.searchsorted(ends, marks).clip(max=len(chances) - 1)]] = True
    return mask
