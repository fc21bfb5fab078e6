import gzip
from itertools import islice

import chess
import pytest

from chesseval.errors import DataError
from chesseval.play.book import Book
from chesseval.play.openings import Openings
from tests.support import material, write

PGN = '[Event "a"]\n\n1. e4 e5 *\n\n[Event "b"]\n[Result "*"]\n\n1. d4 {a remark} d5 (1... f5)\n2. c4 *\n\n1. Nf3 *\n'


def after(*moves):
    board = chess.Board()
    for move in moves:
        board.push_san(move)
    return board.fen()


def test_a_book_is_epd_fen_or_pgn_and_may_be_compressed(tmp_path):
    lines = f'# two\r\n{after("e4")}\r\n\r\n{chess.Board.from_chess960_pos(3).epd()} id "x";\r\n'
    plain, shuffled = Book(str(write(tmp_path / "a.epd.gz", gzip.compress(lines.encode()))))
    assert (plain.fen(), plain.chess960, shuffled.chess960_pos(), shuffled.chess960) == (after("e4"), False, 3, True)
    for text in (PGN, PGN.replace("\n\n", "\n"), "% a remark\n" + PGN.replace("1. e4", "{first}\n1. e4")):
        games = Book(str(write(tmp_path / "a.pgn", text)))
        assert [board.fen() for board in games] == [after("e4", "e5"), after("d4", "d5", "c4"), after("Nf3")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{chess.STARTING_FEN}\n\n8/8/8 w - -\n", "line 3: .*8 rows"),
        ("4k3/8/8/8/8/8/8/K3R3 w - -\n", "line 1: the position is not legal"),
        (PGN.replace("c4", "c5"), "line 5: illegal"),
        ("\n", "no positions"),
        (bytes(64), "a book is EPD"),
    ],
)
def test_a_bad_book_is_refused_before_the_games(tmp_path, content, message):
    with pytest.raises(DataError, match=f"book.*{message}"):
        Openings(str(write(tmp_path / "book", content)), None, 0).check(3)


def test_random_openings_differ_and_are_level():
    boards = list(islice(Openings.for_matches(None, None, 0).starting_at(0), 12))
    assert len({board.fen() for board in boards}) == 12 and {board.turn for board in boards} == {True, False}
    assert not any(map(material, boards))
