"""Telling quiet positions from those that a search would not stop at."""

import numpy as np

from chesseval.board.moves import is_tactical
from chesseval.board.positions import move_of
from chesseval.board.state import TURN, in_check, new_states, unpack
from chesseval.runtime.jit import Array, kernel


@kernel
def _find_unquiet(boards: Array, state: Array, checks: Array, tactical: Array) -> None:
    for row in range(len(boards)):
        unpack(boards[row], state)
        checks[row] = in_check(state, state[TURN])
        tactical[row] = is_tactical(state, move_of(boards[row, 3]))


def checks_and_tactics(boards: Array) -> tuple[Array, Array]:
    """Return for each board whether the side to move is in check, and whether its move captures or promotes."""
    checks, tactical = np.empty(len(boards), bool), np.empty(len(boards), bool)
    _find_unquiet(boards, new_states(1)[0], checks, tactical)
    return checks, tactical
