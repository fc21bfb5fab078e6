"""Converting stored labels to centipawns and results for White."""

import numpy as np

from chesseval.board.faults import BAD_RESULT
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD, Marker, turn_of
from chesseval.formats.base import Decoded, Labels
from chesseval.formats.stockfish import NO_SCORE
from chesseval.runtime.jit import Array, f32, inline, kernel

LOSS_AND_WIN = {"unit": (0, 1), "signed": (-1, 1), "points": (0, 2)}
_MAX_CP = 32767
_NO_SCORE_MARKER = int(Marker.NO_SCORE)


@inline
def _centipawns(stored: float, pawn_units: float) -> float:
    """Convert a stored score to centipawns. Mate scores have no unit, and are not scaled."""
    cp = stored if abs(stored) >= MATE_THRESHOLD else f32(np.float64(stored) * 100 / pawn_units)
    if cp > _MAX_CP:
        return f32(_MAX_CP)
    return f32(-_MAX_CP) if cp < -_MAX_CP else cp


@kernel
def _convert(
    boards: Array, cp: Array, result: Array, faults: Array, units: tuple[float, float, float], for_stm: tuple[int, int]
) -> None:
    """`units` are a pawn, a draw, and a win less a loss. `for_stm` flags scores and results for the side to move."""
    pawn, draw, spread = units[0], f32(units[1]), f32(units[2])
    for row in range(len(boards)):
        turn = turn_of(boards[row, 3])
        if abs(cp[row]) == NO_SCORE:
            cp[row] = np.nan
            boards[row, 3] = boards[row, 3] & ~(0xFF << 48) | _NO_SCORE_MARKER << 48
        cp[row] = _centipawns(cp[row], pawn) * f32(1 - 2 * (turn & for_stm[0]))
        margin = (result[row] - draw) / spread  # from -0.5 to 0.5
        flipped = turn & for_stm[1]
        if (abs(margin) > 0) & (abs(margin) != 0.5):
            if (abs(margin) > 0.5 or spread > 1) and not faults[row]:
                faults[row] = BAD_RESULT
            if not flipped:
                continue
        result[row] = f32(0.5) + margin * f32(1 - 2 * flipped)


def convert_labels(decoded: Decoded, labels: Labels) -> None:
    """Convert the labels in place. A result that its coding does not have becomes a fault."""
    rows = decoded.positions
    loss, win = LOSS_AND_WIN[labels.result_coding or "unit"]
    units = float(labels.pawn_units or 100), (loss + win) / 2, float(win - loss)
    for_stm = int(labels.score_pov == "stm"), int(labels.result_pov == "stm")
    _convert(rows.boards, rows.cp, rows.result, decoded.faults, units, for_stm)
    if (cp := decoded.white_cp) is not None:
        np.copyto(rows.cp, cp.clip(-_MAX_CP, _MAX_CP), casting="same_kind", where=~np.isnan(cp))
    if decoded.mated.any():
        rows.cp[decoded.mated] = np.where(rows.black_to_move[decoded.mated], MATE_CP, -MATE_CP)
    if (result := decoded.white_result) is not None:
        np.copyto(rows.result, result, casting="same_kind", where=~np.isnan(result))
