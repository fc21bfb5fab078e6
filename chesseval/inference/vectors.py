"""Positions to test an engine with."""

import random
from functools import cache

import chess


@cache
def vector_fens() -> list[str]:
    """Every number of pieces from 32 to 3, twice, with kings on all parts of the board and neither side in check."""
    rng, fens = random.Random(0), [chess.STARTING_FEN]
    for pieces in [*range(32, 2, -1)] * 2:
        board = chess.Board(None)
        while not board.is_valid() or board.is_check():
            army = ["K", "k", *rng.sample("QRRBBNNPPPPPPPPqrrbbnnpppppppp", pieces - 2)]
            free = rng.sample(chess.SQUARES, 64)
            board = chess.Board(None)
            for letter in army:
                square = next(square for square in free if letter not in "Pp" or 8 <= square < 56)
                free.remove(square)
                board.set_piece_at(square, chess.Piece.from_symbol(letter))
            board.turn = rng.random() < 0.5
        fens.append(board.fen())
    return fens
