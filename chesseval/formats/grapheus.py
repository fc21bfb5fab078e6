"""The Grapheus trainer's format: a header, then 32 bytes a position, with labels for White."""

from chesseval.board.faults import BAD_PIECE, BAD_RESULT, OK
from chesseval.board.positions import details_word
from chesseval.board.state import CASTLING, new_states, pack, unpack
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats import records
from chesseval.formats.base import Decoded, Format, Labels, Scan
from chesseval.formats.records import grant_castling, int16_at, read_pieces, state_fault
from chesseval.runtime.jit import Array, i64, kernel
from chesseval.storage.streams import is_cut, read_head

HEADER_BYTES = 1288


@kernel
def _decode(words: Array, boards: Array, cp: Array, result: Array, faults: Array, state: Array) -> None:
    for row in range(len(words)):
        board, rest = boards[row], words[row, 3]
        cp[row], result[row] = int16_at(rest, 32), rest << 8 >> 56
        fault = read_pieces(words[row, 2], words[row, 0], words[row, 1], board)
        board[3] = details_word(rest >> 23 & 1, min(rest >> 24 & 0xFF, 127), rest >> 8 & 0xFF, rest & 0xFF)
        if fault == OK:
            unpack(board, state)
            if state[CASTLING]:
                fault = BAD_PIECE
            elif abs(result[row]) > 1:
                fault = BAD_RESULT
            else:
                fault = state_fault(state)
            grant_castling(state, rest >> 16 & 15)
            pack(state, i64(0), board)
        faults[row] = fault


def decode(data: bytes) -> Decoded:
    return records.decode_records(_decode, data, new_states(1)[0])


def _rows_in_header(head: bytes) -> int:
    return int.from_bytes(head[:8], "little")


def scan(path: str, reading: Reading) -> Scan:
    found = records.scan_records(path, reading, header=HEADER_BYTES)
    head = read_head(path, HEADER_BYTES)[0]
    claimed, held = _rows_in_header(head), sum(block.rows for block in found.blocks)
    if held > claimed or (held < claimed and not is_cut(path)) or len(head) < HEADER_BYTES:
        cause = "has grown" if held > claimed else "is truncated"
        raise DataError(f"{path}: the file {cause}: its header says {claimed:,} records, and it holds {held:,}")
    return found


FORMAT = Format(
    name="grapheus",
    counts_in="record",
    labels=Labels(result_coding="signed"),
    recognise=lambda head: _rows_in_header(head) < 1 << 48 and records.mostly_valid(decode(head[HEADER_BYTES:])),
    scan=scan,
    decode=lambda _file, _block, data: decode(data),
)
