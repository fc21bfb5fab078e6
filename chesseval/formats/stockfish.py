"""What Stockfish's data formats share: conventions, move types, game borders and placeholder scores."""

import numpy as np

from chesseval.board.bits import popcount
from chesseval.board.moves import CASTLES, ORDINARY, PROMOTES, TAKES_EN_PASSANT
from chesseval.board.positions import Marker, turn_of
from chesseval.formats.base import Decoded, Labels
from chesseval.runtime.jit import Array, inline, kernel

UNITS_PER_PAWN = 208
LABELS = Labels("stm", "stm", pawn_units=UNITS_PER_PAWN, result_coding="signed")
NO_SCORE = 32002
LONGEST_GAP = 16  # plies that a filter may have taken out of a game
# The top two bits of a stored move are an index into one of these.
BINPACK_MOVE_TYPES = np.array([ORDINARY, PROMOTES, CASTLES, TAKES_EN_PASSANT])
SFBIN_MOVE_TYPES = (ORDINARY, PROMOTES, TAKES_EN_PASSANT, CASTLES)
_PLACEHOLDER = int(Marker.PLACEHOLDER)


@inline
def _ply(boards: Array, row: int) -> int:
    return 2 * (boards[row, 3] >> 16 & 0xFFFF) + turn_of(boards[row, 3])


@inline
def starts_game(boards: Array, results: Array, row: int) -> bool:
    """Say whether a row cannot be of the same game as the one before it. The results are for the side to move."""
    plies = _ply(boards, row) - _ply(boards, row - 1)
    is_same_result = results[row] == (-results[row - 1] if plies & 1 else results[row - 1])
    return not (
        0 < plies <= LONGEST_GAP and popcount(boards[row, 0]) <= popcount(boards[row - 1, 0]) and is_same_result
    )


@kernel
def mark_games(boards: Array, scores: Array, results: Array, starts: Array) -> None:
    """Find where games start. A 0 one move after a clear advantage, in a decided game, is a placeholder."""
    last_score = np.float32(0)
    for row in range(len(boards)):
        score, result = scores[row], results[row]
        starts[row] = row == 0 or starts_game(boards, results, row)
        is_next = not starts[row] and _ply(boards, row) == _ply(boards, row - 1) + 1
        if not is_next or popcount(boards[row, 0] ^ boards[row - 1, 0]) > 4:
            last_score = np.float32(0)
        if score == 0 and result != 0 and abs(last_score) > 100:
            boards[row, 3] |= _PLACEHOLDER << 48
        elif score != NO_SCORE:
            last_score = score


def follow_games(decoded: Decoded) -> Decoded:
    positions = decoded.positions
    decoded.starts = np.empty(len(positions), bool)
    mark_games(positions.boards, positions.cp, positions.result, decoded.starts)
    return decoded
