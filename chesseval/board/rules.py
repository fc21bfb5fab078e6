"""The rules that end a game: legal moves, material and repeated positions."""

from chesseval.board.bits import mix, popcount, signed
from chesseval.board.movegen import list_moves
from chesseval.board.moves import play
from chesseval.board.positions import BISHOP, KNIGHT, PAWN, QUEEN, ROOK
from chesseval.board.state import HALFMOVE, TURN, copy_state, in_check
from chesseval.runtime.jit import Array, flag, inline, routine

FIFTY_MOVES = 100  # plies
_DARK_SQUARES = signed(0xAA55AA55AA55AA55)


@routine
def legal_moves(states: Array, moves: Array) -> int:
    """Fill `moves` with the legal moves of `states[0]`, and return their number. `states[1]` is scratch."""
    count = 0
    for i in range(list_moves(states[0], moves, flag(False))):
        copy_state(states[0], states[1])
        play(states[1], moves[i])
        moves[count] = moves[i]
        count += not in_check(states[1], states[0, TURN])
    return count


@inline
def lacks_material(state: Array) -> bool:
    if state[PAWN] | state[ROOK] | state[QUEEN]:
        return False
    one_colour = state[BISHOP] & _DARK_SQUARES == 0 or state[BISHOP] & ~_DARK_SQUARES == 0
    return popcount(state[KNIGHT] | state[BISHOP]) < 2 or (state[KNIGHT] == 0 and one_colour)


@inline
def repetition_key(state: Array) -> int:
    """Hash all of a position but the move counters."""
    key = 0
    for i in range(HALFMOVE):
        key ^= mix(state[i] ^ 0x0123456789ABCDEF * (i + 1))
    return key
