"""Mirror images of boards."""

from chesseval.board.bits import shr, signed, swap_wings
from chesseval.board.planes import planes_of, set_planes
from chesseval.board.positions import NO_SQUARE, Positions
from chesseval.runtime.jit import Array, inline, kernel

_HOME_KINGS, _CORNERS = 1 << 4 | 1 << 60, signed(0x8100000000000081)


@inline
def _looks_able_to_castle(kings: int, rooks: int, black: int) -> bool:
    """Return whether a king and one of its rooks stand where they start."""
    kings, rooks = kings & _HOME_KINGS, rooks & _CORNERS
    white_may = (kings & ~black & 0xFF != 0) & (rooks & ~black & 0xFF != 0)
    return white_may | ((shr(kings & black, 56) != 0) & (shr(rooks & black, 56) != 0))


@inline
def mirror_board(board: Array, image: Array) -> None:
    """Mirror a board that cannot castle into `image`, which comes as a copy of `board` or as the board itself."""
    ones, twos, fours, black = planes_of(board)
    may_castle = twos & fours != 0
    if board[3] >> 16 & 0xFFFF == 0:  # A row without a move number may be bulletformat's, which has lost its rights.
        may_castle |= _looks_able_to_castle(ones & fours, ones & twos, black)
    if not may_castle:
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
    so a row that may have a castling right is left alone, and the labels stay true."""
    _mirror(positions.boards, chosen)
