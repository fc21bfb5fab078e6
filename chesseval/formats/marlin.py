"""marlinformat: 32 bytes a position, with the original colours and labels for White."""

import numpy as np

from chesseval.board.faults import BAD_EN_PASSANT, BAD_RESULT, OK
from chesseval.board.positions import NO_SQUARE, Positions
from chesseval.formats.base import Labels
from chesseval.formats.records import int16_at, read_pieces, record_format
from chesseval.runtime.jit import Array, inline, kernel


@inline
def read_record(record: Array, board: Array) -> int:
    """Fill a board from four words, and return its fault."""
    fault = read_pieces(record[0], record[1], record[2], board)
    board[3] = record[3] & 0xFFFFFFFF
    en_passant = record[3] & 127
    if fault:
        return fault
    if en_passant != NO_SQUARE and en_passant >> 3 != 2 and en_passant >> 3 != 5:
        return BAD_EN_PASSANT
    return BAD_RESULT if record[3] >> 48 & 0xFF > 2 else OK


@kernel
def _decode(records: Array, boards: Array, cp: Array, result: Array, faults: Array) -> None:
    for row in range(len(records)):
        faults[row] = read_record(records[row], boards[row])
        cp[row] = int16_at(records[row, 3], 32)
        result[row] = records[row, 3] >> 48 & 0xFF


def encode_boards(positions: Positions) -> Array:
    """Return uint8 [n, 32]: the records, with their results and a score of 0."""
    records = positions.boards.copy().view(np.uint8)
    records[:, 28:] = 0
    records[:, 30] = 2 * positions.result
    return records


FORMAT = record_format("marlin", Labels(result_coding="points"), _decode)
