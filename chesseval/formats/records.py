"""What the binary formats share: 32-byte records, and labels in 16-bit scores and result bytes."""

from collections.abc import Callable

import numpy as np

from chesseval.board.bits import popcount
from chesseval.board.faults import board_fault, used_codes
from chesseval.board.positions import Positions
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import Decoded, Scan
from chesseval.runtime.jit import Array, inline
from chesseval.storage.streams import Block, content_size

RECORD_BYTES = 32
BLOCK_RECORDS = 1 << 15


def scan_records(path: str, _reading: Reading) -> Scan:
    records, spare = divmod(content_size(path), RECORD_BYTES)
    if spare:
        raise DataError(f"{path}, record {records + 1}: the file is truncated, {spare} bytes into a 32-byte record")
    spans = ((first, min(first + BLOCK_RECORDS, records)) for first in range(0, records, BLOCK_RECORDS))
    blocks = [Block(first * RECORD_BYTES, end * RECORD_BYTES, first + 1, end - first) for first, end in spans]
    return Scan(blocks, joinable=True)


def decode_records(decode: Callable[..., None], data: bytes) -> Decoded:
    words = np.frombuffer(data, np.int64, len(data) // RECORD_BYTES * 4).reshape(-1, 4)
    positions, faults = Positions.blank(len(words)), np.empty(len(words), np.uint8)
    decode(words, positions.boards, positions.cp, positions.result, faults)
    return Decoded(positions, faults)


def mostly_sound(decoded: Decoded) -> bool:
    """For recognising a format: a damaged record should get its own error, not hide what the file is."""
    return 2 * int(np.count_nonzero(decoded.faults)) < len(decoded.faults)


@inline
def read_pieces(occupied: int, low: int, high: int, board: Array) -> int:
    """Fill words 0 to 2 of a board from a record's, and check them."""
    count = popcount(occupied)
    board[0], board[1], board[2] = occupied, used_codes(low, count), used_codes(high, count - 16)
    return board_fault(board[0], board[1], board[2])


@inline
def int16_at(word: int, bit: int) -> int:
    return word << 48 - bit >> 48


def whole_scores(positions: Positions) -> Array:
    return np.rint(positions.cp).clip(-32767, 32767).astype(np.int16)
