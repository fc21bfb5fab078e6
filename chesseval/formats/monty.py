"""Monty's value format: games, each a start of 43 bytes, then 4 bytes (move, score) a position, then 4 zero bytes."""

import numpy as np

from chesseval.board.bits import shr
from chesseval.board.faults import BAD_MOVE, BAD_PIECE, BAD_RESULT, BAD_TURN, OK
from chesseval.board.moves import castling_move, is_playable, pawn_move, play, settle_en_passant
from chesseval.board.positions import BISHOP, KING, KNIGHT, NO_SQUARE, PAWN, QUEEN, ROOK, Positions
from chesseval.board.state import CASTLING, COLOUR, EN_PASSANT, FULLMOVE, HALFMOVE, TURN, king_square, new_states, pack
from chesseval.formats.base import Decoded, Format, Labels
from chesseval.formats.records import int16_at, mostly_valid, scan_games, state_fault
from chesseval.runtime.jit import Array, i64, inline, kernel, routine

START_BYTES = 43


@routine
def _number(data: Array, at: int, size: int) -> int:
    value = 0
    for i in range(size):
        value |= i64(data[at + i]) << 8 * i
    return value


@kernel
def _complete_games(data: Array) -> tuple[int, int]:
    end = rows = 0
    at = START_BYTES
    while at + 4 <= len(data):
        if not (data[at] | data[at + 1] | data[at + 2] | data[at + 3]):
            rows += (at - end - START_BYTES) >> 2
            end = at + 4
            at += START_BYTES
        at += 4
    return end, rows


@inline
def _read_start(data: Array, at: int, state: Array) -> int:
    black, rqk = _number(data, at, i64(8)), _number(data, at + 8, i64(8))
    nbk, pbq = _number(data, at + 16, i64(8)), _number(data, at + 24, i64(8))
    occupied = rqk | nbk | pbq
    state[PAWN], state[KNIGHT], state[ROOK] = pbq & ~nbk & ~rqk, nbk & ~pbq & ~rqk, rqk & ~pbq & ~nbk
    state[BISHOP], state[QUEEN], state[KING] = pbq & nbk, pbq & rqk, nbk & rqk
    state[COLOUR], state[COLOUR + 1] = occupied & ~black, black
    state[TURN], state[EN_PASSANT] = data[at + 32], data[at + 33] or NO_SQUARE
    state[HALFMOVE], state[FULLMOVE] = data[at + 35], _number(data, at + 36, i64(2))
    state[CASTLING] = 0
    if rqk & nbk & pbq or black & ~occupied:
        return BAD_PIECE
    if state[TURN] > 1 or data[at + 42] > 2:
        return BAD_TURN if state[TURN] > 1 else BAD_RESULT
    files = _number(data, at + 38, i64(4)) or 0x07000700
    for right in range(4):  # Q, K, q, k
        colour = right >> 1
        rook = 1 << (files >> 8 * right & 7) + 56 * colour & state[ROOK] & state[COLOUR + colour]
        if data[at + 34] >> 3 - right & 1 and king_square(state, colour) >> 3 == 7 * colour:
            state[CASTLING] |= rook
    return state_fault(state)


@inline
def _move(state: Array, stored: int) -> int:
    origin, target, flag = stored >> 10, stored >> 4 & 63, stored & 15
    if flag == 2 or flag == 3:
        return castling_move(state, flag == 2) if shr(state[KING], origin) & 1 else 0
    return pawn_move(state, origin, target, flag & 3) if shr(state[PAWN], origin) & 1 else origin | target << 6


@kernel
def _replay(data: Array, state: Array, boards: Array, cp: Array, result: Array, faults: Array, starts: Array) -> None:
    """Decode complete games. A fault spoils the rest of its game."""
    at = row = 0
    while row < len(boards):
        fault, outcome = _read_start(data, at, state), data[at + 42]
        if fault == OK:
            settle_en_passant(state)
        starts[row] = True
        at += START_BYTES
        while _number(data, at, i64(4)):
            entry = _number(data, at, i64(4))
            if fault == OK:
                move = _move(state, entry & 0xFFFF)
                if is_playable(state, move):
                    pack(state, move, boards[row])
                    play(state, move)
                else:
                    fault = BAD_MOVE
            cp[row], result[row], faults[row] = int16_at(entry, 16), outcome, fault
            row += 1
            at += 4
        at += 4


def complete_games(data: bytes) -> tuple[int, int]:
    return _complete_games(np.frombuffer(data, np.uint8))


def decode(data: bytes) -> Decoded:
    rows = complete_games(data)[1]
    positions = Positions.of(np.zeros((rows, 4), np.int64))
    faults, starts = np.empty(rows, np.uint8), np.zeros(rows, bool)
    columns = positions.boards, positions.cp, positions.result, faults, starts
    _replay(np.frombuffer(data, np.uint8), new_states(1)[0], *columns)
    return Decoded(positions, faults, starts=starts)


def recognise(head: bytes) -> bool:
    """A file of one cut-off game has no terminator, so the head is given one."""
    decoded = decode(head if complete_games(head)[1] else head[: len(head) - (len(head) - START_BYTES) % 4] + bytes(4))
    return mostly_valid(decoded) and not decoded.faults[0]


FORMAT = Format(
    name="monty",
    counts_in="record",
    labels=Labels(result_coding="points"),
    recognise=recognise,
    scan=lambda path, _reading: scan_games(path, complete_games),
    decode=lambda _file, _block, data: decode(data),
)
