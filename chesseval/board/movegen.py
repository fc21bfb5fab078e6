"""Listing moves."""

from chesseval.board.bits import lowest, without_lowest
from chesseval.board.moves import CASTLES, PROMOTES, castling_targets, encode_move, pawn_move, targets
from chesseval.board.positions import KING, NO_SQUARE, PAWN
from chesseval.board.state import CASTLING, COLOUR, EN_PASSANT, TURN, attackers, king_square, occupancy
from chesseval.runtime.jit import Array, inline, routine

MAX_MOVES = 512  # more than 32 pieces of any kinds can have
_LAST_RANKS = -1 << 56 | 0xFF


@inline
def _span(a: int, b: int) -> int:
    """Return the squares from one to another on a rank, both included."""
    return ~(-2 << abs(a - b)) << min(a, b)


@inline
def may_castle(state: Array, king: int, rook: int) -> bool:
    king_to, rook_to = castling_targets(king, rook)
    others = occupancy(state) ^ 1 << king ^ 1 << rook
    path = _span(king, king_to)
    if others & (path | _span(rook, rook_to)):
        return False
    while path:
        if attackers(state, lowest(path), others | 1 << rook, 1 - state[TURN]):
            return False
        path = without_lowest(path)
    return True


@routine
def list_moves(state: Array, moves: Array, only_tactical: bool) -> int:
    """Fill `moves` and return their number. Some may leave the side to move in check.

    `only_tactical` keeps to captures and promotions to a queen.
    """
    ours, theirs = state[COLOUR + state[TURN]], state[COLOUR + 1 - state[TURN]]
    passed = 1 << state[EN_PASSANT] if state[EN_PASSANT] < NO_SQUARE else 0
    count = 0
    for kind in range(KING + 1):
        tactical = theirs | (passed | _LAST_RANKS if kind == PAWN else 0)
        wanted = (tactical if only_tactical else -1) & ~state[KING]
        pieces = state[kind] & ours
        while pieces:
            origin = lowest(pieces)
            reach = targets(state, kind, origin) & wanted
            while reach:
                move = pawn_move(state, origin, lowest(reach), 3) if kind == PAWN else origin | lowest(reach) << 6
                for lesser in range(4 if move >> 14 == PROMOTES and not only_tactical else 1):
                    moves[count & MAX_MOVES - 1] = move - (lesser << 12)
                    count += 1
                reach = without_lowest(reach)
            pieces = without_lowest(pieces)
    king = king_square(state, state[TURN])
    rooks = 0 if only_tactical else state[CASTLING] & ours
    while rooks:
        if may_castle(state, king, lowest(rooks)):
            moves[count & MAX_MOVES - 1] = encode_move(king, lowest(rooks), CASTLES)
            count += 1
        rooks = without_lowest(rooks)
    return min(count, MAX_MOVES)
