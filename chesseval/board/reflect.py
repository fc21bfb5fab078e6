"""Mirror images of boards."""

from chesseval.board.bits import swap_wings
from chesseval.board.planes import planes_of, set_planes
from chesseval.board.positions import NO_SQUARE, Positions
from chesseval.runtime.jit import Array, inline, kernel


@inline
def mirror_board(board: Array, image: Array) -> None:
    """See `mirror_files`. `image` comes as a copy of `board`, or as the board itself."""
    ones, twos, fours, black = planes_of(board)
    if not twos & fours:  # a rook that may castle
        planes = swap_wings(ones), swap_wings(twos), swap_wings(fours), swap_wings(black)
        set_planes(image, swap_wings(board[0]), planes)
        image[3] = board[3] & ~(0xFFFF << 32) ^ (7 if board[3] & 127 != NO_SQUARE else 0)


@kernel
def _mirror(boards: Array, chosen: Array) -> None:
    for row in range(len(boards)):
        if chosen[row]:
            mirror_board(boards[row], boards[row])


def mirror_files(positions: Positions, chosen: Array) -> None:
    """Swap left and right in the chosen rows, which forget their move. Castling is all that tells the wings apart,
    so a row with a castling right is left alone, and the labels stay true."""
    _mirror(positions.boards, chosen)
