"""bulletformat: 32 bytes a position, with the board and the labels seen from the side to move.

The original colours are lost, so each record reads as a position with White to move.
"""

import numpy as np

from chesseval.board.bits import nth_bit, popcount, shr, swap_bytes
from chesseval.board.faults import BAD_KING_BYTES, BAD_PIECE, BAD_RESULT, OK
from chesseval.board.planes import planes_of, set_planes
from chesseval.board.positions import KING, NIBBLE_ONES, NO_SQUARE, Positions, code_at, king_index, turn_of
from chesseval.formats.base import Labels
from chesseval.formats.records import int16_at, integer_scores, read_pieces, record_format
from chesseval.runtime.jit import Array, inline, kernel


@inline
def _stands_on(board: Array, square: int, code: int) -> bool:
    below = popcount(board[0] & ~(-1 << (square & 63)))
    return (square < 64) & (shr(board[0], square) & 1 == 1) & (code_at(board[1], board[2], below) == code)


@kernel
def _decode(records: Array, boards: Array, cp: Array, result: Array, faults: Array) -> None:
    for row in range(len(records)):
        board, labels = boards[row], records[row, 3]
        fault = read_pieces(records[row, 0], records[row, 1], records[row, 2], board)
        board[3] = NO_SQUARE
        cp[row], result[row] = int16_at(labels, 0), labels >> 16 & 0xFF
        if fault == OK:
            own_king, other_king = labels >> 24 & 0xFF, labels >> 32 & 0xFF ^ 56
            if (board[1] >> 1 & board[1] >> 2 | board[2] >> 1 & board[2] >> 2) & NIBBLE_ONES:
                fault = BAD_PIECE
            elif not _stands_on(board, own_king, KING) & _stands_on(board, other_king, KING + 8):
                fault = BAD_KING_BYTES
            elif result[row] > 2:
                fault = BAD_RESULT
        faults[row] = fault


@kernel
def _encode_boards(boards: Array, records: Array) -> None:
    for row in range(len(boards)):
        board, record = boards[row], records[row]
        turn = turn_of(board[3])
        ones, twos, fours, black = planes_of(board)
        ones, fours = ones | twos & fours, fours & ~twos  # a rook that may castle is a plain one
        if turn:
            planes = swap_bytes(ones), swap_bytes(twos), swap_bytes(fours), swap_bytes(board[0] ^ black)
            set_planes(record, swap_bytes(board[0]), planes)
        else:
            set_planes(record, board[0], (ones, twos, fours, black))
        for side in range(2):
            king = nth_bit(record[0], king_index(record[1], record[2], side))
            record[3] |= (king ^ 56 * side) << 24 + 8 * side


def encode(positions: Positions) -> bytes:
    """Return the records of rows that have both a score and a result."""
    records = np.zeros((len(positions), 4), np.int64)
    _encode_boards(positions.boards, records)
    black = positions.black_to_move
    records.view(np.int16)[:, 12] = np.where(black, -1, 1) * integer_scores(positions)
    records.view(np.uint8)[:, 26] = 2 * np.where(black, 1 - positions.result, positions.result)
    return records.tobytes()


FORMAT = record_format("bullet", Labels("stm", "stm", result_coding="points"), _decode)
