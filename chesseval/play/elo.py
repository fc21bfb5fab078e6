"""Elo, its interval and the sequential probability ratio test, from pairs of games.

`pairs[k]` counts the pairs in which the first player scored k half-points, 0 to 4. Pairs, not games, are the
independent trials: both games of a pair share an opening.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chesseval.config.checks import one_of, within
from chesseval.errors import ConfigError
from chesseval.play.reports import is_even
from chesseval.runtime.jit import Array

Z_95 = 1.959963984540054
_ELO_PER_LOGIT = 400 / math.log(10)
_USUAL_DEVIATION, _SETTLED_PAIRS = 0.28, 20  # A pair's score is taken to deviate so much until so many are played.
_UNSEEN = 1e-3  # the count that an outcome has before it is seen, since none is impossible
_SCORES = np.linspace(0, 1, 5)


def _elo(score: float, games: int) -> float:
    """Return the Elo of a mean score. A score of 0 or 1 is moved by a quarter of a point, so the Elo is finite."""
    least = 0.25 / games
    return -400 * math.log10(1 / min(max(score, least), 1 - least) - 1) + 0.0


def _mean_and_deviation(shares: Array) -> tuple[float, float]:
    mean = float(shares @ _SCORES)
    return mean, math.sqrt(shares @ (_SCORES - mean) ** 2)


def _unseen_share(count: int) -> float:
    """Return the largest share of all pairs that could be of a kind which these `count` pairs do not show."""
    return 1 - 0.025 ** (1 / count)


def _mean_and_margin(pairs: Sequence[int]) -> tuple[float, float]:
    """Return the mean score, and half the width of its 95% interval.

    With few pairs the interval is widened, so that a clean sweep or a run of draws does not look certain.
    """
    count = sum(pairs)
    mean, deviation = _mean_and_deviation(np.array(pairs) / count)
    return mean, max(Z_95 * deviation / math.sqrt(count), _unseen_share(count) * max(mean, 1 - mean))


def _likelihood_limit(pairs: Sequence[int], far: float) -> float:
    """Return the mean score, on the way to `far`, from which on the likelihood ratio rejects it at the 5% level."""
    counts = np.maximum(pairs, _UNSEEN)
    shares = counts / counts.sum()
    near = float(shares @ _SCORES)
    for _ in range(20):
        middle = (near + far) / 2
        is_rejected = 2 * counts @ np.log(shares / _tilted(shares, _SCORES - middle)) > Z_95**2
        near, far = (near, middle) if is_rejected else (middle, far)
    return near


def elo_with_interval(pairs: Sequence[int]) -> tuple[float, float, float]:
    """Return the first player's advantage, and the two ends of its 95% interval.

    The normal approximation fails for a lopsided score, whose interval is then that of the likelihood ratio.
    """
    if not (games := 2 * sum(pairs)):
        return 0.0, 0.0, 0.0
    mean, margin = _mean_and_margin(pairs)
    elo, low, high = (_elo(score, games) for score in (mean, mean - margin, mean + margin))
    if is_even(elo, low, high):
        return elo, low, high
    least, most = _likelihood_limit(pairs, 0), _likelihood_limit(pairs, 1)
    if sum(pairs) < _SETTLED_PAIRS or np.count_nonzero(pairs) == 1:
        unseen = _unseen_share(sum(pairs))
        least, most = min(least, mean * (1 - unseen)), max(most, mean + (1 - mean) * unseen)
    return elo, _elo(least, games), _elo(most, games)


def elo_with_error(pairs: Sequence[int]) -> tuple[float, float]:
    """Return the first player's advantage, and half the width of its 95% interval."""
    elo, low, high = elo_with_interval(pairs)
    return elo, (high - low) / 2


def rating_against(results: Mapping[int, Sequence[int]]) -> tuple[float, float, float]:
    """Return the most likely rating from pairs against opponents of known ratings, and the ends of its 95% interval.

    The interval is that of the score test, as if there were no draws, which errs on the wide side.
    """
    levels, games = np.array(list(results)), 2 * np.sum(list(results.values()), axis=1)
    points = np.clip(2 * np.sum(list(results.values()), axis=0) @ _SCORES, 0.25, games.sum() - 0.25)
    candidates = np.arange(levels.min() - 2000, levels.max() + 2000)
    expected = 1 / (1 + np.exp((levels - candidates[:, None]) / _ELO_PER_LOGIT))
    surprises = (expected @ games - points) / np.sqrt((expected * (1 - expected)) @ games)
    elo, low, high = np.interp([0, -Z_95, Z_95], surprises, candidates).tolist()
    return elo, low, high


def _largest_group(players: int, pairings: Collection[tuple[int, int]]) -> set[int]:
    """Return the largest group of players that these pairings link to each other."""
    groups = [{player} for player in range(players)]
    for pairing in pairings:
        linked = [group for group in groups if group & set(pairing)]
        groups = [set().union(*linked), *(group for group in groups if group not in linked)]
    return max(groups, key=len)


def ratings(players: int, results: Mapping[tuple[int, int], Sequence[int]]) -> list[tuple[float, float] | None]:
    """Return the most likely Elo of each player, with a mean of 0, and half the width of its 95% interval.

    A player whom no games link to the others gets None.
    """
    linked = _largest_group(players, [key for key, pairs in results.items() if sum(pairs)])
    played = {key: pairs for key, pairs in results.items() if sum(pairs) and key[0] in linked}
    if not played:
        return [None] * players
    signs = np.array([np.eye(players)[a] - np.eye(players)[b] for a, b in played])
    games = 2 * np.sum(list(played.values()), axis=1)
    means, margins = np.array([_mean_and_margin(pairs) for pairs in played.values()]).T
    means = means.clip(0.25 / games, 1 - 0.25 / games)
    logits = np.zeros(players)
    for _ in range(100):  # Newton's method
        expected = 1 / (1 + np.exp(-signs @ logits))
        information = signs.T * (games * expected * (1 - expected)) @ signs
        response = np.linalg.pinv(information, hermitian=True) @ signs.T * games
        change = response @ (means - expected)
        logits += change / max(np.abs(change).max(), 1)
    errors = np.sqrt(response**2 @ margins**2)
    found = zip((logits * _ELO_PER_LOGIT).tolist(), (errors * _ELO_PER_LOGIT).tolist(), strict=True)
    return [rating if player in linked else None for player, rating in enumerate(found)]


def _tilted(shares: Array, constraint: Array) -> Array:
    """Return the most likely distribution under which `constraint` has mean 0. Bisection finds its multiplier."""
    low, high = -1 / constraint.max(), -1 / constraint.min()
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if shares @ (constraint / (1 + middle * constraint)) > 0 else (low, middle)
    return shares / (1 + middle * constraint)


@dataclass(frozen=True)
class Sprt:
    """An SPRT tests H1, that the advantage is `elo1`, against H0, that it is `elo0`."""

    elo0: float
    elo1: float
    alpha: float = 0.05
    beta: float = 0.05
    model: str = "normalized"  # the bounds' unit: nElo, as in Fishtest and fastchess, or logistic Elo

    def __post_init__(self) -> None:
        one_of("the SPRT's model", self.model, ("normalized", "logistic"))
        for name, low, high in (("elo0", -200, 200), ("elo1", -200, 200), ("alpha", 1e-6, 0.49), ("beta", 1e-6, 0.49)):
            within(f"the SPRT's {name}", getattr(self, name), low, high)
        if self.elo0 >= self.elo1:
            raise ConfigError("the SPRT's elo0 must be below its elo1")

    @property
    def bounds(self) -> tuple[float, float]:
        return math.log(self.beta / (1 - self.alpha)), math.log((1 - self.beta) / self.alpha)

    def _most_likely(self, shares: Array, elo: float) -> Array:
        if self.model == "logistic":
            return _tilted(shares, _SCORES - 1 / (1 + 10 ** (-elo / 400)))
        ratio = elo * math.sqrt(2) * math.log(10) / 800  # a pair's mean advantage over its deviation
        fitted = np.full(5, 0.2)
        for _ in range(10):
            mean, deviation = _mean_and_deviation(fitted)
            before = fitted
            fitted = _tilted(shares, _SCORES - 0.5 - ratio * deviation * (1 + ((_SCORES - mean) / deviation) ** 2) / 2)
            if np.abs(fitted - before).max() < 1e-6:
                break
        return fitted

    def llr(self, pairs: Sequence[int]) -> float:
        counts = np.maximum(pairs, _UNSEEN)
        under0, under1 = (self._most_likely(counts / counts.sum(), elo) for elo in (self.elo0, self.elo1))
        return float(counts @ np.log(under1 / under0))

    def verdict(self, pairs: Sequence[int]) -> str | None:
        llr = self.llr(pairs)
        lower, upper = self.bounds
        if llr <= lower:
            return "H0"
        return "H1" if llr >= upper else None

    def expected_games(self, pairs: Sequence[int]) -> int:
        """Estimate the test's total games, taking the LLR for a Brownian motion that drifts as it has so far."""
        count, llr = sum(pairs), self.llr(pairs)
        lower, upper = self.bounds
        if not lower < llr < upper:
            return 2 * count
        gap = (self.elo1 - self.elo0) / _ELO_PER_LOGIT  # between the hypotheses, in deviations of a pair
        if self.model == "logistic":
            seen = _mean_and_deviation(np.array(pairs) / count)[1] if count >= _SETTLED_PAIRS else 0
            gap /= 4 * (seen or _USUAL_DEVIATION)
        else:
            gap /= math.sqrt(2)
        drift = llr / (count + _SETTLED_PAIRS)
        tilt = min(max(-2 * drift / gap**2, -20), 20)
        if abs(tilt) < 1e-3:
            return 2 * (count + math.ceil((llr - lower) * (upper - llr) / gap**2))
        chance = math.expm1(tilt * (llr - lower)) / math.expm1(tilt * (upper - lower))  # of ending at the upper bound
        return 2 * (count + max(math.ceil((lower + chance * (upper - lower) - llr) / drift), 1))
