"""Stockfish's PackedSfenValue: 40 bytes a position, of which 32 are a stream of bits, least significant first."""

from chesseval.board.bits import shr
from chesseval.board.faults import BAD_KINGS, BAD_PIECE, BAD_RESULT, OK, TOO_MANY_PIECES
from chesseval.board.moves import encode_move, is_playable, settle_en_passant
from chesseval.board.positions import KING, NO_SQUARE, QUEEN
from chesseval.board.state import COLOUR, EN_PASSANT, FULLMOVE, HALFMOVE, TURN, new_states, pack
from chesseval.config.data import Reading
from chesseval.formats.base import Decoded, Format, Scan
from chesseval.formats.records import decode_records, grant_castling, int16_at, mostly_valid, scan_records, state_fault
from chesseval.formats.stockfish import LABELS, SFBIN_MOVE_TYPES, follow_games
from chesseval.runtime.jit import Array, i64, inline, kernel

RECORD_BYTES = 40
_LONGEST_BOARD = 13 + 62 + 4 * 30  # bits


@inline
def _bits(record: Array, at: int, count: int) -> int:
    word, shift = at >> 6, at & 63
    return (shr(record[word], shift) | record[word + 1] << 1 << 63 - shift) & (1 << count) - 1


@inline
def _read_position(record: Array, state: Array) -> int:
    for i in range(len(state)):
        state[i] = 0
    state[TURN] = record[0] & 1
    at = 13
    for colour in range(2):
        state[COLOUR + colour] = 1 << (record[0] >> 1 + 6 * colour & 63)
    state[KING] = state[COLOUR] | state[COLOUR + 1]
    if state[COLOUR] == state[COLOUR + 1]:
        return BAD_KINGS
    for place in range(64):
        if not shr(state[KING], place ^ 56) & 1:
            code = _bits(record, at, i64(5))
            at += 5 if code & 1 else 1
            if at > _LONGEST_BOARD:
                return TOO_MANY_PIECES
            if code & 1:
                if code >> 1 & 7 > QUEEN:
                    return BAD_PIECE
                state[code >> 1 & 7] |= 1 << (place ^ 56)
                state[COLOUR + (code >> 4)] |= 1 << (place ^ 56)
    rest = _bits(record, at, i64(34))
    grant_castling(state, rest & 15)
    state[EN_PASSANT] = rest >> 5 & 63 if rest & 16 else NO_SQUARE
    rest >>= 11 if rest & 16 else 5
    state[HALFMOVE], state[FULLMOVE] = rest & 63 | rest >> 16 & 64, rest >> 6 & 0xFFFF
    return state_fault(state)


@kernel
def _decode(records: Array, boards: Array, cp: Array, result: Array, faults: Array, state: Array) -> None:
    for row in range(len(records)):
        labels = records[row, 4]
        cp[row], result[row] = int16_at(labels, 0), labels << 8 >> 56
        faults[row] = _read_position(records[row], state) or (BAD_RESULT if abs(result[row]) > 1 else OK)
        if faults[row]:
            for word in range(4):
                boards[row, word] = 0
            continue
        ply = labels >> 32 & 0xFFFF
        if ply:
            state[FULLMOVE] = (ply >> 1) + 1
        settle_en_passant(state)
        stored = labels >> 16 & 0xFFFF
        move = encode_move(stored >> 6 & 63, stored & 63, SFBIN_MOVE_TYPES[stored >> 14]) | stored & 0x3000
        pack(state, move if is_playable(state, move) else 0, boards[row])


def decode(data: bytes) -> Decoded:
    return decode_records(_decode, data, new_states(1)[0], size=RECORD_BYTES)


def scan(path: str, reading: Reading) -> Scan:
    return Scan(scan_records(path, reading, RECORD_BYTES).blocks)  # not joinable: games are found by their neighbours


FORMAT = Format(
    name="sfbin",
    counts_in="record",
    labels=LABELS,
    recognise=lambda head: mostly_valid(decode(head)),
    scan=scan,
    unit_sample=1 << 21,
    decode=lambda _file, _block, data: follow_games(decode(data)),
)
