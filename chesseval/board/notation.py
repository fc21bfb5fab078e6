"""Moves to and from UCI text and python-chess."""

import chess
import numpy as np

from chesseval.board.bits import lowest, shr
from chesseval.board.moves import CASTLES, ORDINARY, PROMOTES, TAKES_EN_PASSANT, encode_move, is_playable, pawn_move
from chesseval.board.positions import KING, PAWN
from chesseval.board.state import CASTLING, COLOUR, TURN, kind_at, new_states, unpack
from chesseval.runtime.jit import Array, kernel

UCI_BYTES = 5


def from_chess(board: chess.Board, move: chess.Move) -> int:
    """Return the 16-bit code of a legal python-chess move."""
    origin, target = move.from_square, move.to_square
    if board.is_castling(move):
        if board.piece_type_at(target) != chess.ROOK:
            target = target | 7 if target > origin else target & 56
        return origin | target << 6 | CASTLES << 14
    if move.promotion:
        return origin | target << 6 | (move.promotion - chess.KNIGHT) << 12 | PROMOTES << 14
    return origin | target << 6 | (TAKES_EN_PASSANT if board.is_en_passant(move) else ORDINARY) << 14


def to_uci(move: int, chess960: bool) -> str:
    origin, target = move & 63, move >> 6 & 63
    if move >> 14 == CASTLES and not chess960:
        target = (origin & 56) + (6 if target > origin else 2)
    promotion = "nbrq"[move >> 12 & 3] if move >> 14 == PROMOTES else ""
    return chess.SQUARE_NAMES[origin] + chess.SQUARE_NAMES[target] + promotion


@kernel
def _attach(boards: Array, text: Array, state: Array) -> None:
    for row in range(len(boards)):
        letters = text[row]
        origin_file, origin_rank = letters[0] - ord("a"), letters[1] - ord("1")
        target_file, target_rank = letters[2] - ord("a"), letters[3] - ord("1")
        if boards[row, 0] == 0 or (origin_file | origin_rank | target_file | target_rank) & ~7:
            continue
        origin, target = origin_file + 8 * origin_rank, target_file + 8 * target_rank
        unpack(boards[row], state)
        kind = kind_at(state, origin)
        rights = state[CASTLING] & state[COLOUR + state[TURN]]
        move = encode_move(origin, target, ORDINARY)
        if kind == PAWN:
            piece = letters[4] | 32
            promotion = 0 if piece == ord("n") else 1 if piece == ord("b") else 2 if piece == ord("r") else 3
            move = pawn_move(state, origin, target, promotion)
        elif kind == KING and shr(rights, target) & 1:
            move = encode_move(origin, target, CASTLES)
        elif kind == KING and abs(target - origin) == 2:
            rook = lowest(rights & (-1 << origin if target > origin else ~(-1 << origin))) & 63
            move = encode_move(origin, rook, CASTLES)
        if is_playable(state, move):
            boards[row, 3] |= move << 32


def attach_uci_moves(boards: Array, text: bytes) -> None:
    """Record each board's move, given as `UCI_BYTES` of padded text. One that cannot be played stays unknown."""
    _attach(boards, np.frombuffer(text, np.uint8).reshape(-1, UCI_BYTES), new_states(1)[0])
