"""Mirror images of boards."""

from chesseval.board.bits import lowest, popcount, swap_wings, without_lowest
from chesseval.board.positions import CASTLING_ROOK, NO_SQUARE, Positions, code_at, matching
from chesseval.runtime.jit import Array, inline, kernel

_KINDS = 0x7777777777777777  # the codes without their colours


@inline
def reflected_codes(board: Array, occupied: int, mask: int) -> tuple[int, int]:
    """Words 1 and 2 for the board with each square XORed with `mask`, whose word 0 is `occupied`."""
    low = high = 0
    for i in range(popcount(occupied)):
        code = code_at(board[1], board[2], popcount(board[0] & ~(-1 << (lowest(occupied) ^ mask))))
        low |= code << 4 * (i & 15) if i < 16 else 0
        high |= 0 if i < 16 else code << 4 * (i & 15)
        occupied = without_lowest(occupied)
    return low, high


@kernel
def _mirror(boards: Array, chosen: Array) -> None:
    for row in range(len(boards)):
        board = boards[row]
        may_castle = matching(board[1] & _KINDS, CASTLING_ROOK) | matching(board[2] & _KINDS, CASTLING_ROOK)
        if may_castle or not chosen[row]:
            continue
        occupied = swap_wings(board[0])
        board[1], board[2] = reflected_codes(board, occupied, 7)
        board[0] = occupied
        board[3] = board[3] & ~(0xFFFF << 32) ^ (7 if board[3] & 127 != NO_SQUARE else 0)


def mirror_files(positions: Positions, chosen: Array) -> None:
    """Swap left and right in the chosen rows, which forget their move. Castling is all that tells the wings apart,
    so a row with a castling right is left alone, and the labels stay true."""
    _mirror(positions.boards, chosen)
