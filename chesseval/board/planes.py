"""Converting between a packed board's four-bit codes and their planes: a bitboard for each of the four bits."""

from chesseval.board.bits import FAST_BMI2, deposit, extract, lowest, popcount, shr, without_lowest
from chesseval.board.positions import NIBBLE_ONES
from chesseval.runtime.jit import Array, inline

Planes = tuple[int, int, int, int]  # the last has Black's pieces


@inline
def _plane(board: Array, bit: int) -> int:
    return deposit(extract(board[1] >> bit, NIBBLE_ONES) | extract(board[2] >> bit, NIBBLE_ONES) << 16, board[0])


@inline
def planes_of(board: Array) -> Planes:
    if FAST_BMI2:
        return _plane(board, 0), _plane(board, 1), _plane(board, 2), _plane(board, 3)
    occupied, codes = board[0], board[1]
    ones = twos = fours = black = 0
    for i in range(popcount(occupied)):
        codes = board[2] if i == 16 else codes
        bit = occupied ^ without_lowest(occupied)
        ones, twos = ones | bit & -(codes & 1), twos | bit & -(codes >> 1 & 1)
        fours, black = fours | bit & -(codes >> 2 & 1), black | bit & -(codes >> 3 & 1)
        occupied, codes = occupied ^ bit, codes >> 4
    return ones, twos, fours, black


@inline
def set_planes(board: Array, occupied: int, planes: Planes) -> None:
    """Write words 0 to 2 of a packed board."""
    board[0] = occupied
    if FAST_BMI2:
        low = high = 0
        for bit, plane in enumerate(planes):
            dense = extract(plane, occupied)
            low, high = low | deposit(dense, NIBBLE_ONES) << bit, high | deposit(dense >> 16, NIBBLE_ONES) << bit
        board[1], board[2] = low, high
        return
    ones, twos, fours, black = planes
    for word in range(1, 3):
        codes = 0
        for i in range(min(popcount(occupied), 16)):
            at = lowest(occupied)
            code = shr(ones, at) & 1 | (shr(twos, at) & 1) << 1 | (shr(fours, at) & 1) << 2 | (shr(black, at) & 1) << 3
            codes |= code << 4 * i
            occupied = without_lowest(occupied)
        board[word] = codes
