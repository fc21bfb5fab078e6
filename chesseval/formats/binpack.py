"""Stockfish's binpack: chunks of chains, each a 32-byte stem followed by a bit stream of moves and score changes."""

from collections.abc import Sequence

import numpy as np

from chesseval.board.bits import highest, lowest, nth_bit, popcount, shr, swap_bytes, without_lowest
from chesseval.board.faults import BAD_KINGS, BAD_MOVE, BAD_PIECE, BAD_RESULT, CUT_OFF, OK, TOO_MANY_PIECES
from chesseval.board.moves import CASTLES, encode_move, is_playable, pawn_move, play, settle_en_passant, targets
from chesseval.board.positions import KING, MAX_PIECES, NO_SQUARE, PAWN, ROOK, Positions
from chesseval.board.state import CASTLING, COLOUR, EN_PASSANT, FULLMOVE, HALFMOVE, TURN, kind_at, new_states, pack
from chesseval.formats.base import PADDING, Decoded, Format, Piece
from chesseval.formats.chunks import MAGIC, chunks_from, scan_chunks
from chesseval.formats.records import int16_at
from chesseval.formats.stockfish import BINPACK_MOVE_TYPES, LABELS, mark_games, starts_game
from chesseval.runtime.jit import Array, inline, kernel, routine
from chesseval.runtime.simd import word_at

STEM_BYTES = 34  # with the count of the chain's further records
_FULL = -1  # in place of a fault: the output has no room


@inline
def _bits(data: Array, at: int, count: int) -> int:
    """Return up to 24 bits from bit `at`, the most significant first."""
    return shr(swap_bytes(word_at(data, at >> 3)), 64 - (at & 7) - count) & (1 << count) - 1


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
    data: Array, byte: int, stop: int, state: Array, boards: Array, scores: Array, results: Array
) -> tuple[int, int, int]:
    """Decode chains from `byte` up to the first game that starts at or after `stop`.

    Returns the next byte, the number of rows and a fault. The output keeps a spare row, to stand for a fault.
    """
    size, row = len(data) - PADDING, 0
    while byte < size and (row or byte < stop):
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
        if row + further + 2 > len(boards):
            return byte, row, _FULL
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
            if byte >= stop and not i and starts_game(boards, results, row):
                return byte, row, OK
            row += 1
        byte = at + 7 >> 3
    return byte, row, OK


def _decode_piece(piece: Piece, rows: Positions, faults: Array, starts: Array) -> int | None:
    """Decode a piece into these arrays. Returns its number of rows, or None if they do not fit.

    Decoding cannot resume after a fault, so one bad row stands for the rest of the chunk.
    """
    data, size = np.frombuffer(piece.data, np.uint8), len(piece.data) - PADDING
    columns, state = (rows.boards, rows.cp, rows.result), new_states(1)[0]
    known = next((number for number in range(piece.number, 0, -1) if number in piece.starts), 0)
    for number in range(known, piece.number + 1):  # The pieces before it are decoded only to find its start.
        stop = size * (number + 1) // piece.shares
        byte, count, fault = _read_chains(data, piece.starts.get(number, 0), stop, state, *columns)
        if fault == _FULL or count == len(rows):
            return None
        piece.starts[number + 1] = size if fault else byte
    if fault:
        rows.boards[count], faults[count] = 0, fault
    found = rows[: count + bool(fault)]
    mark_games(found.boards, found.cp, found.result, starts)
    return len(found)


def decode_pieces(pieces: Sequence[Piece]) -> tuple[Decoded, list[int]]:
    room = sum(len(piece.data) // piece.shares for piece in pieces) // 2 + 1024
    while True:
        rows, faults, starts = Positions.blank(room), np.zeros(room, np.uint8), np.empty(room, bool)
        lengths: list[int] = []
        for piece in pieces:
            at = sum(lengths)
            if (count := _decode_piece(piece, rows[at:], faults[at:], starts[at:])) is None:
                break
            lengths.append(count)
        else:
            total = sum(lengths)
            return Decoded(rows[:total], faults[:total], starts=starts[:total]), lengths
        room *= 2


def decode(payload: bytes) -> Decoded:
    return decode_pieces([Piece(payload + bytes(PADDING), 0, 1, {})])[0]


FORMAT = Format(
    name="binpack",
    counts_in="chunk",
    labels=LABELS,
    recognise=lambda head: head.startswith(MAGIC),
    scan=scan_chunks,
    unit_sample=1 << 17,
    decode=lambda _file, _block, data: decode(data),
    read_loose=chunks_from,
    decode_pieces=decode_pieces,
)
