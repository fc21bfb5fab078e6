"""What Stockfish's data formats share: conventions, move types, game borders and placeholder scores."""

import numpy as np

from chesseval.board.bits import popcount
from chesseval.board.moves import CASTLES, ORDINARY, PROMOTES, TAKES_EN_PASSANT
from chesseval.board.positions import Marker, turn_of
from chesseval.formats.base import Decoded, Labels
from chesseval.runtime.jit import Array, kernel

UNITS_PER_PAWN = 208
LABELS = Labels("stm", "stm", pawn_units=UNITS_PER_PAWN, result_coding="signed")
NO_SCORE = 32002
LONGEST_GAP = 16  # plies that a filter may have taken out of a game
# The top two bits of a stored move are an index into one of these.
BINPACK_MOVE_TYPES = np.array([ORDINARY, PROMOTES, CASTLES, TAKES_EN_PASSANT])
SFBIN_MOVE_TYPES = (ORDINARY, PROMOTES, TAKES_EN_PASSANT, CASTLES)
_PLACEHOLDER = int(Marker.PLACEHOLDER)


@kernel
def _follow_games(boards: Array, scores: Array, results: Array, starts: Array) -> None:
    last_ply = last_pieces = 0
    last_result = last_score = np.float32(0)
    for row in range(len(boards)):
        turn, score = turn_of(boards[row, 3]), scores[row]
        ply, pieces = 2 * (boards[row, 3] >> 16 & 0xFFFF) + turn, popcount(boards[row, 0])
        result = -results[row] if turn else results[row]
        starts[row] = not (0 < ply - last_ply <= LONGEST_GAP and pieces <= last_pieces and result == last_result)
        if starts[row] or ply != last_ply + 1 or popcount(boards[row, 0] ^ boards[row - 1, 0]) > 4:
            last_score = np.float32(0)
        if score == 0 and result != 0 and abs(last_score) > 100:
            boards[row, 3] |= _PLACEHOLDER << 48
        elif score != NO_SCORE:
            last_score = score
        last_ply, last_pieces, last_result = ply, pieces, result


def follow_games(decoded: Decoded) -> Decoded:
    """Find where games start. A 0 one move after a clear advantage, in a decided game, is a placeholder."""
    positions = decoded.positions
    decoded.starts = np.empty(len(positions), bool)
    _follow_games(positions.boards, positions.cp, positions.result, decoded.starts)
    return decoded
