"""Counting material on packed boards."""

import numpy as np

from chesseval.board.bits import popcount
from chesseval.board.planes import planes_of
from chesseval.runtime.jit import Array, inline, kernel


@inline
def material_lead(board: Array) -> int:
    """Return White's lead in pawns, with 3 for a minor piece, 5 for a rook and 9 for a queen."""
    ones, twos, fours, black = planes_of(board)
    pawns, minors = board[0] & ~(ones | twos | fours), (ones ^ twos) & ~fours
    rooks, queens = twos & (ones | fours), fours & ~(ones | twos)
    lead = 0
    for pieces, worth in ((pawns, 1), (minors, 3), (rooks, 5), (queens, 9)):
        lead += worth * (popcount(pieces & ~black) - popcount(pieces & black))
    return lead


@kernel
def _fill_leads(boards: Array, leads: Array) -> None:
    for row in range(len(boards)):
        leads[row] = material_lead(boards[row])


def material_leads(boards: Array) -> Array:
    leads = np.empty(len(boards), np.int64)
    _fill_leads(boards, leads)
    return leads
