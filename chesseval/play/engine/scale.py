"""The common unit in which the engine searches, whatever a net's own scale.

A pruning margin suits one scale only, and nets' scales differ threefold. So each net scores the same positions when it
is loaded, and its scores are multiplied so that their typical size is the same as every other net's.
"""

from typing import Any

import numpy as np

from chesseval.features.listing import FAULT
from chesseval.inference.scaling import typical_size
from chesseval.inference.vectors import game_boards
from chesseval.play.engine.driver import advance

TYPICAL_SCORE = 560


def measure_scale(tree: Any) -> float:
    """Return the factor from a net's own units to the common one. This changes the tree's root."""
    typical = typical_size(np.array([advance(tree, board, 0) for board in game_boards()]))
    tree["net"]["listing"][FAULT] = 0  # A user's block is blamed only for the positions that the user's games reach.
    return TYPICAL_SCORE / max(typical, 1.0)
