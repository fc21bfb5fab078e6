import subprocess

import chess
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chesseval import ChessevalError, fen_to_vec
from chesseval.board.fen import from_fens
from chesseval.board.fen_writer import to_fens
from chesseval.board.keys import input_keys
from chesseval.board.reflect import mirror_files
from tests.support import game_rows, python

START = chess.STARTING_FEN


def vector(board):
    wanted = np.zeros(768)
    for square, piece in board.piece_map().items():
        wanted[64 * "PNBRQKpnbrqk".index(piece.symbol()) + square] = 1
    return wanted


@given(st.permutations(range(64)), st.text("PNBRQpnbrq", max_size=30), st.booleans())
def test_any_placement_matches_python_chess_and_is_written_back(squares, army, turn):
    board = chess.Board(None)
    board.turn = turn
    for square, letter in zip(squares, "Kk" + army, strict=False):
        board.set_piece_at(square, chess.Piece.from_symbol(letter))
    assert (fen_to_vec(board.fen()) == vector(board)).all()
    assert to_fens(from_fens([board.fen()])) == [board.fen()]


@pytest.mark.parametrize("chess960", [False, True])
def test_castling_rights_en_passant_and_clocks_survive(chess960):
    rows = game_rows(12, chess960)
    assert to_fens(from_fens([row.board.shredder_fen() for row in rows])) == [row.fen for row in rows]
    assert to_fens(from_fens([row.fen for row in rows])) == [row.fen for row in rows]


def test_four_fields_are_enough():
    assert to_fens(from_fens([START.removesuffix(" 0 1")])) == [START]


@pytest.mark.parametrize(
    ("fen", "cause"),
    [
        (START.replace("/8/8/8/8", "/8/7/8/8"), "rank does not have 8"),
        (START.replace("/8/8/8/8", "/8/9/7/8"), "rank does not have 8"),
        (START.replace("/8/8/8/8", "/8/8/8"), "8 ranks"),
        (START.replace("/8/8/8/8", "/8" * 20), "rank"),
        (START.replace("k", "q", 1), "one king"),
        (START.replace("q", "k", 1), "one king"),
        (START.replace("/8/8/8/8", "/8/7p/8/8"), "more than 32"),
        (START.replace("r", "x", 1), "no piece"),
        (START.replace(" w ", " x "), "side to move"),
        (START.replace("KQkq", "KQz"), "castling"),
        (START.replace(" - ", " e5 "), "en passant"),
        (START.replace("0 1", "0 one"), "counters"),
        (START + " 35", "fields"),
        (START.split()[0], "fields"),
        ("", "missing"),
    ],
)
def test_a_malformed_fen_is_refused_with_its_cause(fen, cause):
    with pytest.raises(ChessevalError, match=cause):
        fen_to_vec(fen)
    with pytest.raises(ChessevalError, match=cause):  # with more text behind it, it is read 64 bytes at a time
        from_fens([fen, START, START])


def test_a_placement_of_any_length_is_read_among_others():
    longest = "r1b1k1n1/1p1p1p1p/p1p1p1p1/1n1q1b1r/R1B1Q1N1/1P1P1P1P/P1P1P1P1/1N1K1B1R w - - 0 1"
    fens = [longest, "k7/8/8/8/8/8/8/7K b - - 0 1", longest, START, START]
    assert to_fens(from_fens(fens)) == to_fens(from_fens([fen.replace(" ", "\t", 1) for fen in fens])) == fens


def test_mirroring_swaps_the_wings_unless_someone_may_castle(rows):
    positions = from_fens([row.fen for row in rows])
    mirror_files(positions, np.ones(len(rows), bool))
    boards = [row.board if row.board.castling_rights else row.board.transform(chess.flip_horizontal) for row in rows]
    assert to_fens(positions) == [board.fen() for board in boards]


def test_the_hold_out_hash_is_fixed_and_blind_to_colour(rows):
    keys = input_keys(from_fens([row.fen for row in rows]))
    assert (keys == input_keys(from_fens([row.board.mirror().fen() for row in rows]))).all()
    assert input_keys(from_fens([START]))[0] == -5861609039223544201


def test_the_portable_forms_of_the_bit_operations_give_the_same_boards(rows):
    """Most x86 processors take another way than ARM's and the older ones of AMD."""
    script = """
import sys
import numpy as np
from chesseval.board import bits
bits.MOVES_BITS = False
from chesseval.runtime import jit
jit._cached = lambda compiled, _: compiled
from chesseval.board import fen, reflect
nth = jit.kernel(lambda x, n: bits.nth_bit(x, n))
positions = fen.from_fens(sys.stdin.read().splitlines())
reflect.mirror_files(positions, np.arange(len(positions)) % 2 == 0)
print(positions.boards.tolist(), [nth(int(x), n) for x in positions.boards[::99, 0] for n in (0, 5, 31, 64)])
"""
    found = python("-c", script, stdin=subprocess.PIPE).communicate("\n".join(row.fen for row in rows))
    positions = from_fens([row.fen for row in rows])
    mirror_files(positions, np.arange(len(rows)) % 2 == 0)
    squares = [[*chess.SquareSet(int(x) % 2**64), *[64] * 65] for x in positions.boards[::99, 0]]
    wanted = f"{positions.boards.tolist()} {[each[n] for each in squares for n in (0, 5, 31, 64)]}\n"
    assert found[0] == wanted, found[1]
