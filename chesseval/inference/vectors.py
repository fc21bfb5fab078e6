"""Positions to test an engine with."""

import random
from functools import cache

import chess
import numpy as np

from chesseval.board.fen import from_fens
from chesseval.board.fen_writer import to_fens
from chesseval.board.positions import Positions
from chesseval.config.data import as_sources
from chesseval.data.corpus import Corpus
from chesseval.runtime.jit import Array
from chesseval.runtime.machine import bundled

GAME_POSITIONS, MAX_FENS = 1000, 900


@cache
def vector_fens() -> list[str]:
    """Return the start position and two for each count of 32 to 3 pieces, with kings all over and none in check."""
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


@cache
def game_rows(count: int) -> Positions:
    """Return rows from all over the embedded validation games."""
    rows = next(Corpus(as_sources(str(bundled("default_data", "data") / "val")), threads=0).read([0]))
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)]


def game_boards(count: int = GAME_POSITIONS) -> Array:
    return game_rows(count).boards


def measured_boards() -> Array:
    """Return the boards on which a bound is measured, where it cannot be proven."""
    return np.concatenate([from_fens(vector_fens()).boards, game_boards()])


def quiet_fens(count: int) -> list[str]:
    """Return the test vectors' FENs and then some from games, with no check, no castling rights and no clock."""
    fens = vector_fens()
    if count > len(fens):
        bare = (" ".join([*fen.split()[:2], "- - 0 1"]) for fen in to_fens(Positions.of(game_boards())))
        games = [fen for fen in bare if not chess.Board(fen).is_check()]
        fens = fens + random.Random(0).sample(games, len(games))
    return fens[:count]
