"""Playing at a chosen strength, and the chances that a score stands for. docs/bot.md says how both were fitted."""

import math
from typing import NamedTuple

import numpy as np

# Elo on the scale of Stockfish's UCI_Elo, the nodes of a move, and the noise on a static score in the common unit.
_LEVELS = np.array([(1000, 20, 500), (1450, 150, 0), (1800, 1000, 0), (2000, 5000, 0), (2400, 40_000, 0)])
LEAST_ELO, MOST_ELO = int(_LEVELS[0, 0]), int(_LEVELS[-1, 0])
_EVEN_CHANCE, _SPREAD = 230, 190  # the score that wins half of the games, and the width of the logistic curve


class Handicap(NamedTuple):
    nodes: int
    noise: int


def handicap_for(elo: int) -> Handicap:
    elos, nodes, noises = _LEVELS.T
    return Handicap(round(math.exp(np.interp(elo, elos, np.log(nodes)))), round(np.interp(elo, elos, noises)))


def chances(value: int) -> tuple[int, int, int]:
    """Return the wins, draws and losses in 1,000 games from a score in the common unit."""
    wins, losses = (round(500 + 500 * math.tanh((sign * value - _EVEN_CHANCE) / _SPREAD / 2)) for sign in (1, -1))
    return wins, 1000 - wins - losses, losses
