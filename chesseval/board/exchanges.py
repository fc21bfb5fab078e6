"""Static exchange evaluation: what a move wins if both sides keep capturing on its square while that pays."""

import numpy as np

from chesseval.board.attacks import bishop_attacks, rook_attacks
from chesseval.board.bits import lowest, shr
from chesseval.board.moves import ORDINARY
from chesseval.board.positions import BISHOP, KING, PAWN, QUEEN, ROOK
from chesseval.board.state import COLOUR, TURN, all_attackers, kind_at, occupancy
from chesseval.runtime.jit import Array, inline, routine

WORTH = np.array([100, 300, 300, 500, 900, 0, 0, 0])  # by kind


@inline
def captured_worth(state: Array, move: int) -> int:
    """Return the worth of the enemy piece on the move's target square, or 0."""
    target = move >> 6 & 63
    return WORTH[kind_at(state, target)] * (shr(state[COLOUR + (~state[TURN] & 1)], target) & 1)


@routine
def wins_at_least(state: Array, move: int, threshold: int) -> bool:
    """Pins are ignored. Castling, en passant and promotions count as winning nothing and losing nothing."""
    if move >> 14 != ORDINARY:
        return threshold <= 0
    origin, target = move & 63, move >> 6 & 63
    balance = captured_worth(state, move) - threshold
    if balance < 0:
        return False
    balance -= WORTH[kind_at(state, origin)]
    if balance >= 0:
        return True
    occupied = occupancy(state) ^ 1 << origin
    attacking = all_attackers(state, target, occupied)
    side = ~state[TURN] & 1  # The side that is behind, and has to capture.
    while attacking & state[COLOUR + side]:
        own, kind = attacking & state[COLOUR + side], PAWN
        while not own & state[kind]:
            kind += 1
        if kind == KING and attacking & ~own:
            break
        occupied ^= 1 << lowest(own & state[kind])
        if kind in (PAWN, BISHOP, QUEEN):
            attacking |= bishop_attacks(target, occupied) & (state[BISHOP] | state[QUEEN])
        if kind in (ROOK, QUEEN):
            attacking |= rook_attacks(target, occupied) & (state[ROOK] | state[QUEEN])
        attacking &= occupied
        side ^= 1
        balance = -balance - 1 - WORTH[kind]
        if balance >= 0:
            break
    return side != state[TURN]
