"""Moves, and playing them.

A move is 16 bits: 0-5 origin, 6-11 target, 12-13 promotion piece (knight to queen), 14-15 type.
Castling goes from the king to its own rook, which covers Chess960.
"""

from chesseval.board.attacks import PAWN_ATTACKS, piece_attacks
from chesseval.board.bits import lowest, shr, without_lowest
from chesseval.board.positions import KING, KNIGHT, NO_SQUARE, PAWN, ROOK
from chesseval.board.state import (
    CASTLING,
    COLOUR,
    EN_PASSANT,
    FULLMOVE,
    HALFMOVE,
    TURN,
    attackers,
    copy_state,
    in_check,
    kind_at,
    king_square,
    occupancy,
)
from chesseval.runtime.jit import Array, inline, routine

ORDINARY, TAKES_EN_PASSANT, CASTLES, PROMOTES = range(4)


@inline
def encode_move(origin: int, target: int, move_type: int) -> int:
    return origin | target << 6 | move_type << 14


@inline
def pawn_move(state: Array, origin: int, target: int, promotion: int) -> int:
    """Encode a pawn's move with the right type. `promotion` (0 to 3) counts only on the last rank."""
    if target < 8 or target >= 56:
        return encode_move(origin, target, PROMOTES) | promotion << 12
    diagonal = (origin ^ target) & 7 != 0
    return encode_move(origin, target, TAKES_EN_PASSANT if diagonal and target == state[EN_PASSANT] else ORDINARY)


@inline
def pawn_targets(state: Array, origin: int) -> int:
    us = state[TURN]
    enemies = state[COLOUR + 1 - us] | (1 << state[EN_PASSANT] if state[EN_PASSANT] < NO_SQUARE else 0)
    empty = ~occupancy(state)
    ahead = (shr(1 << origin, 8) if us else 1 << origin << 8) & empty
    if origin >> 3 == (6 if us else 1):
        ahead |= (shr(ahead, 8) if us else ahead << 8) & empty
    return ahead | PAWN_ATTACKS[us, origin] & enemies & ~state[COLOUR + us]


@inline
def targets(state: Array, kind: int, origin: int) -> int:
    """Return the squares that a piece of the side to move can go to, checks and castling aside."""
    if kind == PAWN:
        return pawn_targets(state, origin)
    return piece_attacks(kind, origin, occupancy(state)) & ~state[COLOUR + state[TURN]]


@inline
def castling_targets(king: int, rook: int) -> tuple[int, int]:
    """Return the squares on which castling leaves the king and the rook."""
    home = king & 56
    return (home + 6, home + 5) if rook > king else (home + 2, home + 3)


@routine
def is_playable(state: Array, move: int) -> bool:
    """Return whether `play` would leave a sound board: the piece can move so, and takes no king. Checks are ignored."""
    origin, target, move_type = move & 63, move >> 6 & 63, move >> 14
    ours = state[COLOUR + state[TURN]]
    if not shr(ours, origin) & 1 or shr(state[KING], target) & 1:
        return False
    kind = kind_at(state, origin)
    if move_type == CASTLES:
        king_to, rook_to = castling_targets(origin, target)
        others = occupancy(state) & ~(1 << origin | 1 << target)
        has_right = kind == KING and shr(state[CASTLING] & ours, target) & 1 != 0
        return has_right and others & (1 << king_to | 1 << rook_to) == 0
    if not shr(targets(state, kind, origin), target) & 1:
        return False
    return move_type == (pawn_move(state, origin, target, move >> 12 & 3) >> 14 if kind == PAWN else ORDINARY)


@routine
def settle_en_passant(state: Array) -> None:
    """Forget the en passant square unless a capture there is legal."""
    target, us = state[EN_PASSANT], state[TURN]
    state[EN_PASSANT] = NO_SQUARE
    if target >> 3 != (2 if us else 5):
        return
    victim = 1 << (target ^ 8) & state[PAWN] & state[COLOUR + 1 - us]
    if not victim or shr(occupancy(state), target) & 1:
        return
    takers = PAWN_ATTACKS[1 - us, target] & state[PAWN] & state[COLOUR + us]
    while takers:
        after = occupancy(state) ^ victim ^ 1 << lowest(takers) | 1 << target
        if not attackers(state, king_square(state, us), after, 1 - us):
            state[EN_PASSANT] = target
        takers = without_lowest(takers)


@inline
def _toggle(state: Array, colour: int, kind: int, square: int) -> None:
    state[kind] ^= 1 << square
    state[COLOUR + colour] ^= 1 << square


@inline
def play(state: Array, move: int) -> None:
    """Make a move that passes `is_playable`."""
    origin, target, move_type = move & 63, move >> 6 & 63, move >> 14
    us = state[TURN]
    kind = kind_at(state, origin)
    state[HALFMOVE] = 0 if kind == PAWN else state[HALFMOVE] + 1
    state[CASTLING] &= ~(state[COLOUR + us] if kind == KING else 1 << origin) & ~(1 << target)
    _toggle(state, us, kind, origin)
    if move_type == CASTLES:
        king_to, rook_to = castling_targets(origin, target)
        _toggle(state, us, ROOK, target)
        _toggle(state, us, ROOK, rook_to)
        _toggle(state, us, kind, king_to)
    else:
        victim = target ^ 8 if move_type == TAKES_EN_PASSANT else target
        if shr(state[COLOUR + 1 - us], victim) & 1:
            _toggle(state, 1 - us, kind_at(state, victim), victim)
            state[HALFMOVE] = 0
        _toggle(state, us, KNIGHT + (move >> 12 & 3) if move_type == PROMOTES else kind, target)
    state[TURN] = 1 - us
    state[FULLMOVE] += us if state[FULLMOVE] else 0
    state[EN_PASSANT] = NO_SQUARE
    if kind == PAWN and origin ^ target == 16:
        state[EN_PASSANT] = (origin + target) >> 1
        settle_en_passant(state)


@routine
def is_legal(state: Array, move: int, after: Array) -> bool:
    """Return whether the move is legal, and if so play it into `after`. Castling out of or through check passes."""
    if not is_playable(state, move):
        return False
    copy_state(state, after)
    play(after, move)
    return not in_check(after, state[TURN])


@inline
def wing_of(king: int, king_side: bool) -> int:
    """Return the squares of a king's rank on one side of it."""
    return (-2 << king if king_side else ~(-1 << king)) & 0xFF << (king & 56)


@inline
def castling_move(state: Array, king_side: bool) -> int:
    """Return the castling move on this wing, or 0 if the side to move has no such right."""
    king = king_square(state, state[TURN])
    rooks = state[CASTLING] & state[COLOUR + state[TURN]] & wing_of(king, king_side)
    return encode_move(king, lowest(rooks), CASTLES) if rooks else 0


@inline
def is_tactical(state: Array, move: int) -> bool:
    """Return whether the move captures or promotes."""
    captures = shr(state[COLOUR + 1 - state[TURN]], move >> 6 & 63) & 1
    return (move != 0) & ((captures != 0) | (move >> 14 == PROMOTES) | (move >> 14 == TAKES_EN_PASSANT))
