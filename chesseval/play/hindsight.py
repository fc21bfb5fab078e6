"""TD(lambda) labels: a position's score, corrected by how its game went on.

A shallow search misses what shows ten plies later, and the result is one noisy number for a whole game. A mean of the
later scores, with weights that fade, knows more than the one and is less noisy than the other.
"""

import numpy as np

from chesseval.board.positions import Positions

SCALE = 400  # centipawns for a logit of 1; scores are averaged as expected results
_SUREST = 0.998


def with_hindsight(game: Positions, decay: float) -> Positions:
    """Each later ply weighs `decay` times the one before, and the result stands for all plies after the end.

    Mate scores and missing scores stay as they are.
    """
    expected = 0.5 + 0.5 * np.tanh(game.cp.astype(np.float64) / SCALE / 2)
    ahead = float(game.result[0])
    for ply in reversed(range(len(game))):
        if not np.isnan(expected[ply]):
            ahead = expected[ply] = decay * ahead + (1 - decay) * expected[ply]
    expected = expected.clip(1 - _SUREST, _SUREST)
    cp = np.where(game.is_mate, game.cp, np.rint(SCALE * np.log(expected / (1 - expected))))
    return Positions.of(game.boards, cp, game.result)
