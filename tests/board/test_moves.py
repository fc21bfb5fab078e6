import chess
import pytest

from chesseval.board.fen import from_fens
from chesseval.board.fen_writer import to_fens
from chesseval.board.notation import attach_uci_moves, from_chess, to_uci
from chesseval.board.playouts import random_games
from chesseval.config.data import Filter
from chesseval.data.filters import broken_rules
from tests.board.perft import perft
from tests.support import game_rows


@pytest.mark.parametrize(
    ("fen", "depth", "leaves"),
    [  # from the Chess Programming Wiki's tables
        (chess.STARTING_FEN, 5, 4_865_609),
        ("r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq -", 4, 4_085_603),
        ("8/2p5/3p4/KP5r/1R3p1k/8/4P1P1/8 w - -", 5, 674_624),
        ("r3k2r/Pppp1ppp/1b3nbN/nP6/BBP1P3/q4N2/Pp1P2PP/R2Q1RK1 w kq - 0 1", 4, 422_333),
        ("rnbq1k1r/pp1Pbppp/2p5/8/2B5/8/PPP1NnPP/RNBQK2R w KQ - 1 8", 4, 2_103_487),
        ("r4rk1/1pp1qppp/p1np1n2/2b1p1B1/2B1P1b1/P1NP1N2/1PP1QPPP/R4RK1 w - - 0 10", 4, 3_894_594),
        ("bqnb1rkr/pp3ppp/3ppn2/2p5/5P2/P2P4/NPP1P1PP/BQ1BNRKR w HFhf - 2 9", 4, 326_672),
        ("2nnrbkr/p1qppppp/8/1ppb4/6PP/3PP3/PPP2P2/BQNNRBKR w HEhe - 1 9", 4, 667_366),
    ],
)
def test_perft(fen, depth, leaves):
    assert perft(fen, depth) == leaves


def count(board, depth):
    total = 0
    for move in board.legal_moves if depth > 1 else ():
        board.push(move)
        total += count(board, depth - 1)
        board.pop()
    return total if depth > 1 else board.legal_moves.count()


@pytest.mark.parametrize(
    "fen",
    ["1r2k1r1/8/8/8/8/8/8/1R2K1R1 w GBgb -", "rk5r/8/8/8/8/8/8/qRK3R1 w GBha -", "5rkr/8/8/8/8/8/8/RKR5 b CAhf -"],
)
def test_chess960_castling_agrees_with_python_chess(fen):
    assert perft(fen, 3) == count(chess.Board(fen, chess960=True), 3)


@pytest.mark.parametrize("start", [518, 0, 77, 959])
def test_random_games_agree_with_python_chess(start):
    board = chess.Board.from_chess960_pos(start)
    games = random_games(1500, start, board.fen())
    for row, fen in enumerate(to_fens(games)):
        if games.game[row] != games.game[row - 1]:
            board = board.root()
        assert fen == board.fen()
        assert perft(fen, 1) == board.legal_moves.count()
        board.push_uci(to_uci(int(games.move[row]), chess960=True))


@pytest.mark.parametrize("chess960", [False, True])
def test_uci_moves_are_understood(chess960):
    rows = game_rows(12, chess960)
    positions = from_fens([row.fen for row in rows])
    attach_uci_moves(positions.boards, "".join(row.board.uci(row.move).ljust(5) for row in rows).encode())
    assert positions.move.tolist() == [from_chess(row.board, row.move) for row in rows]
    assert [to_uci(int(move), chess960) for move in positions.move] == [row.board.uci(row.move) for row in rows]


@pytest.mark.parametrize("unblocked", [None, *chess.SquareSet(chess.BB_KING_ATTACKS[chess.D4])])
def test_a_check_is_seen_among_many_pieces_in_line_with_the_king(unblocked):
    board = chess.Board("3q3q/q7/7k/2PPP3/q1PKP2q/2PPP3/8/q2q2q1 w - - 0 1")
    if unblocked is not None:
        board.remove_piece_at(unblocked)
    checks = dict(broken_rules(from_fens([board.fen()]), Filter(drop_in_check=True)))["in_check"]
    assert checks.tolist() == [board.is_check()] == [unblocked is not None]
