"""What the binary formats share: records or games, castling rights, and labels in 16-bit scores and result bytes."""

from collections.abc import Callable

import numpy as np

from chesseval.board.bits import highest, lowest, popcount
from chesseval.board.faults import BAD_EN_PASSANT, BAD_KINGS, OK, TOO_MANY_PIECES, board_fault, used_codes
from chesseval.board.moves import wing_of
from chesseval.board.positions import KING, MAX_PIECES, NO_SQUARE, ROOK, Positions
from chesseval.board.state import CASTLING, COLOUR, EN_PASSANT, king_square, occupancy
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import Decoded, Format, Labels, Scan
from chesseval.runtime.jit import Array, inline, routine
from chesseval.storage.streams import Block, content_size, is_cut, opened

RECORD_BYTES = 32
BLOCK_RECORDS = 1 << 15
GAMES_BYTES = 1 << 18


def scan_records(path: str, _reading: Reading, size: int = RECORD_BYTES, header: int = 0) -> Scan:
    records, spare = divmod(max(content_size(path) - header, 0), size)
    if spare and not is_cut(path):
        raise DataError(f"{path}, record {records + 1}: the file is truncated, {spare} bytes into a {size}-byte record")
    spans = ((first, min(first + BLOCK_RECORDS, records)) for first in range(0, records, BLOCK_RECORDS))
    blocks = [Block(header + first * size, header + end * size, first + 1, end - first) for first, end in spans]
    return Scan(blocks, joinable=True)


def decode_records(decode: Callable[..., None], data: bytes, *scratch: Array, size: int = RECORD_BYTES) -> Decoded:
    words = np.frombuffer(data, np.int64, len(data) // size * size // 8).reshape(-1, size // 8)
    positions, faults = Positions.blank(len(words)), np.empty(len(words), np.uint8)
    decode(words, positions.boards, positions.cp, positions.result, faults, *scratch)
    return Decoded(positions, faults)


def scan_games(path: str, complete_games: Callable[[bytes], tuple[int, int]]) -> Scan:
    """Cut a file into blocks of games. `complete_games(data)` counts the bytes and positions of complete games."""
    blocks: list[Block] = []
    start, first = 0, 1
    data = b""
    with opened(path) as stream:
        while more := stream.read(GAMES_BYTES):
            data += more
            size, rows = complete_games(data)
            if rows:
                blocks.append(Block(start, start + size, first, rows))
            start, first = start + size, first + rows
            data = data[size:]
            if len(data) > GAMES_BYTES:
                raise DataError(f"{path}, record {first}: a game of over {GAMES_BYTES // 4:,} moves; this is damage")
    if data and not is_cut(path):
        raise DataError(f"{path}, record {first}: the file is truncated in the middle of a game")
    return Scan(blocks, joinable=True)


def mostly_valid(decoded: Decoded) -> bool:
    """Return whether most rows are valid. A damaged record should get its own error, not hide the file's format."""
    return 2 * int(np.count_nonzero(decoded.faults)) < len(decoded.faults)


def record_format(name: str, labels: Labels, decode: Callable[..., None]) -> Format:
    """Return the format of files that hold only 32-byte records, which the kernel `decode` reads."""
    return Format(
        name=name,
        counts_in="record",
        labels=labels,
        recognise=lambda head: mostly_valid(decode_records(decode, head)),
        scan=scan_records,
        decode=lambda _file, _block, data: decode_records(decode, data),
    )


@inline
def read_pieces(occupied: int, low: int, high: int, board: Array) -> int:
    """Fill words 0 to 2 of a board from a record's, and check them."""
    count = popcount(occupied)
    board[0], board[1], board[2] = occupied, used_codes(low, count), used_codes(high, count - 16)
    return board_fault(board[0], board[1], board[2])


@routine
def grant_castling(state: Array, rights: int) -> None:
    """Set the rights K, Q, k, q. Each goes to the outermost rook, and is ignored if that rook or the king has left."""
    for right in range(4):
        colour, king_side = right >> 1, right & 1 == 0
        king = king_square(state, colour)
        rooks = state[ROOK] & state[COLOUR + colour] & wing_of(king, king_side) & 0xFF << 56 * colour
        if rights >> right & 1 and rooks:
            state[CASTLING] |= 1 << (highest(rooks) if king_side else lowest(rooks))


@inline
def state_fault(state: Array) -> int:
    if popcount(occupancy(state)) > MAX_PIECES:
        return TOO_MANY_PIECES
    if state[EN_PASSANT] != NO_SQUARE and state[EN_PASSANT] >> 3 != 2 and state[EN_PASSANT] >> 3 != 5:
        return BAD_EN_PASSANT
    return OK if popcount(state[KING] & state[COLOUR]) == 1 and popcount(state[KING]) == 2 else BAD_KINGS


@inline
def int16_at(word: int, bit: int) -> int:
    return word << 48 - bit >> 48


def integer_scores(positions: Positions) -> Array:
    return np.rint(positions.cp).clip(-32767, 32767).astype(np.int16)
