"""Stockfish's binpack: chunks of chains, each a 32-byte stem followed by a bit stream of moves and score changes."""

import numpy as np

from chesseval.board.bits import highest, lowest, nth_bit, popcount, shr, without_lowest
from chesseval.board.faults import BAD_KINGS, BAD_MOVE, BAD_PIECE, BAD_RESULT, CUT_OFF, OK, TOO_MANY_PIECES
from chesseval.board.moves import CASTLES, encode_move, is_playable, pawn_move, play, settle_en_passant, targets
from chesseval.board.positions import KING, MAX_PIECES, NO_SQUARE, PAWN, ROOK, Positions
from chesseval.board.state import CASTLING, COLOUR, EN_PASSANT, FULLMOVE, HALFMOVE, TURN, kind_at, new_states, pack
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import Decoded, Format, Scan
from chesseval.formats.records import int16_at
from chesseval.formats.stockfish import BINPACK_MOVE_TYPES, LABELS, follow_games
from chesseval.runtime.jit import Array, inline, kernel, routine
from chesseval.runtime.simd import item
from chesseval.storage.streams import Block, content_size, opened

MAGIC = b"BINP"
MAX_CHUNK_BYTES = 100 << 20
STEM_BYTES = 34  # with the count of the chain's further records
_LONGEST_CHAIN = 1 << 16
_PADDING = 24  # zero bytes after the payload: more than one record can read past its end


@inline
def _bits(data: Array, at: int, count: int) -> int:
    """Return up to 24 bits from bit `at`, the most significant first."""
    window = 0
    for i in range(4):
        window = window << 8 | item(data, (at >> 3) + i)
    return window >> 32 - (at & 7) - count & (1 << count) - 1


@inline
def choice_bits(choices: int) -> int:
    return highest(max(choices - 1, 0)) + 1


@inline
def _unzigzag(zigzag: int) -> int:
    return zigzag >> 1 ^ -(zigzag & 1)


@routine
def _read_stem(data: Array, byte: int, state: Array) -> int:
    for i in range(len(state)):
        state[i] = 0
    state[EN_PASSANT] = NO_SQUARE
    occupied = 0
    for i in range(8):
        occupied = occupied << 8 | data[byte + i]
    if popcount(occupied) > MAX_PIECES:
        return TOO_MANY_PIECES
    for i in range(popcount(occupied)):
        square, code = lowest(occupied), data[byte + 8 + (i >> 1)] >> 4 * (i & 1) & 15
        kind, colour = code >> 1, code & 1
        if code == 12:
            if square >> 3 != 3 and square >> 3 != 4:
                return BAD_PIECE
            kind, colour = PAWN, (square >> 3) - 3
            state[EN_PASSANT] = square ^ 8
        elif code == 15:
            kind, colour = KING, 1
            state[TURN] = 1
        elif code > 12:
            kind, colour = ROOK, code - 13
            state[CASTLING] |= 1 << square
        state[kind] |= 1 << square
        state[COLOUR + colour] |= 1 << square
        occupied = without_lowest(occupied)
    settle_en_passant(state)
    return OK if popcount(state[KING] & state[COLOUR]) == 1 and popcount(state[KING]) == 2 else BAD_KINGS


@inline
def _read_move(data: Array, at: int, state: Array) -> tuple[int, int]:
    """Return the move at bit `at` (-1 if it is invalid), and the offset of the bit after it."""
    ours = state[COLOUR + state[TURN]]
    width = choice_bits(popcount(ours))
    origin = nth_bit(ours, _bits(data, at, width))
    if origin == NO_SQUARE:
        return -1, at
    at += width
    kind = kind_at(state, origin)
    reach = targets(state, kind, origin)
    rooks = state[CASTLING] & ours if kind == KING else 0
    promotion_bits = 2 if kind == PAWN and origin >> 3 == (1 if state[TURN] else 6) else 0
    width = choice_bits(popcount(reach) + popcount(rooks) << promotion_bits)
    choice = _bits(data, at, width)
    index = choice >> promotion_bits
    if index >= popcount(reach):
        rook = nth_bit(rooks, index - popcount(reach))
        move = encode_move(origin, rook & 63, CASTLES)
        return move if rook != NO_SQUARE and is_playable(state, move) else -1, at + width
    target = nth_bit(reach, index)
    if shr(state[KING], target) & 1:
        return -1, at
    return pawn_move(state, origin, target, choice & 3) if kind == PAWN else origin | target << 6, at + width


@inline
def _read_score(data: Array, at: int, previous: int) -> tuple[int, int]:
    """Return the score and the next bit. A change is up to four groups, lowest first, of a "more" bit and 4 bits."""
    groups = _bits(data, at, 20)
    count = min((19 - highest(~groups & 0x84210)) // 5 + 1, 4)
    zigzag = groups >> 15 & 0xF | groups >> 6 & 0xF0 | groups << 3 & 0xF00 | groups << 12 & 0xF000
    zigzag &= ~(-1 << 4 * count)
    return int16_at(_unzigzag(zigzag) - previous, 0), at + 5 * count


@kernel
def _read_chains(
    data: Array, byte: int, state: Array, boards: Array, scores: Array, results: Array
) -> tuple[int, int, int]:
    """Decode chains from `byte` while the output has room. Return the next byte, the row count and a fault."""
    size, row = len(data) - _PADDING, 0
    while byte < size and row + _LONGEST_CHAIN <= len(boards):
        fault = CUT_OFF if byte + STEM_BYTES > size else _read_stem(data, byte, state)
        if fault:
            return byte, row, fault
        at = 8 * (byte + 24)
        stored = _bits(data, at, 16)
        score = _unzigzag(_bits(data, at + 16, 16))
        progress = _bits(data, at + 32, 16)
        state[HALFMOVE] = _bits(data, at + 56, 8)
        further = _bits(data, at + 64, 16)
        at += 80
        if progress >> 14 == 3:
            return byte, row, BAD_RESULT
        ply, result = progress & 0x3FFF, _unzigzag(progress >> 14)
        move = encode_move(stored >> 8 & 63, stored >> 2 & 63, BINPACK_MOVE_TYPES[stored >> 14]) | (stored & 3) << 12
        if not is_playable(state, move):
            if further:
                return byte, row, BAD_MOVE
            move = 0
        for i in range(further + 1):
            if i:
                play(state, move)
                move, at = _read_move(data, at, state)
                score, at = _read_score(data, at, score)
                if move < 0 or at > 8 * size:
                    return byte, row, CUT_OFF if at > 8 * size else BAD_MOVE
                result = -result
            state[FULLMOVE] = (ply + i >> 1) + 1
            pack(state, move, boards[row])
            scores[row], results[row] = score, result
            row += 1
        byte = at + 7 >> 3
    return byte, row, OK


def decode(payload: bytes) -> Decoded:
    """Decode one chunk. Decoding cannot resume after a fault, so one bad row stands for the rest of the chunk."""
    data, state = np.frombuffer(payload + bytes(_PADDING), np.uint8), new_states(1)[0]
    parts = []
    byte, fault = 0, OK
    while byte < len(payload) and not fault:
        part = Positions.blank(min(len(payload), 1 << 21) // 3 + _LONGEST_CHAIN + 1)
        byte, rows, fault = _read_chains(data, byte, state, part.boards[:-1], part.cp, part.result)
        parts.append(part[: rows + bool(fault)])
    positions = Positions.concat(parts)
    faults = np.zeros(len(positions), np.uint8)
    faults[-1:] = fault
    return follow_games(Decoded(positions, faults))


def scan(path: str, _reading: Reading) -> Scan:
    """Make a block of each chunk. Errors count in chunks, since the number of records before one is not known."""
    blocks: list[Block] = []
    size, start = content_size(path), 0
    with opened(path) as stream:
        while start < size:
            stream.seek(start)
            header = stream.read(8)
            place = f"{path}, chunk {len(blocks) + 1}"
            length = int.from_bytes(header[4:], "little")
            if not MAGIC.startswith(header[:4]):
                raise DataError(f"{place}: it does not start with BINP")
            if length > MAX_CHUNK_BYTES:
                raise DataError(f"{place}: it claims {length:,} bytes; the limit is {MAX_CHUNK_BYTES >> 20} MiB")
            start += 8 + length
            if start > size:
                raise DataError(f"{place}: the file is truncated, {start - size:,} bytes short")
            blocks.append(Block(start - length, start, len(blocks) + 1, length // 3 + 1))
    return Scan(blocks)


FORMAT = Format(
    name="binpack",
    counts_in="chunk",
    labels=LABELS,
    recognise=lambda head: head.startswith(MAGIC),
    scan=scan,
    unit_sample=1 << 17,
    decode=lambda _file, _block, data: decode(data),
)
