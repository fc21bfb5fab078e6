import bz2
import gzip
import sys

import chess
import pytest

from chesseval.errors import DataError
from chesseval.play.book import Book
from chesseval.storage.streams import zstd
from tests.formats.writers import BINARY, as_pgn, as_tar, as_zip, games_of
from tests.support import as_csv, assert_rows, read, write


@pytest.mark.parametrize("pack", [as_zip, as_tar, lambda members: gzip.compress(as_tar(members))])
def test_an_archive_is_read_like_a_folder(tmp_path, rows, pack):
    a, b, *_ = games_of(rows)
    members = {
        "c/d.bin": BINARY["viri"](rows[len(a + b) :]),
        "b.pgn.bz2": bz2.compress(as_pgn(b, lambda r, _: f"d=1, wv={r.cp / 100:.2f},").encode()),
        "a.csv": as_csv(a).encode(),
        **dict.fromkeys(["README.txt", "__MACOSX/._a.csv"], b"no data"),
    }
    assert_rows(read(write(tmp_path / "set", pack(members))), rows)
    assert_rows(read(f"{tmp_path / 'set'}::a.csv"), a)
    with pytest.raises(DataError, match=r"set.*truncated"):
        read(write(tmp_path / "set", pack(members)[:3000]))


def test_a_spreadsheet_is_no_archive_of_data(tmp_path):
    with pytest.raises(DataError, match="save it as CSV"):
        read(write(tmp_path / "a.xlsx", as_zip({"[Content_Types].xml": b"<a/>"})))


def test_a_book_in_a_zip(tmp_path, rows):
    text = "".join(f"{row.board.epd()}\n" for row in rows[:5])
    book = Book(str(write(tmp_path / "book.epd.zip", as_zip({"book.epd": text}))))
    assert [chess.Board.epd(book[number]) for number in range(len(book))] == text.splitlines()


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_linked_folders_are_read_once(tmp_path, rows):
    write(tmp_path / "data" / "a.csv", as_csv(rows[:500]))
    write(tmp_path / "elsewhere" / "b.csv", as_csv(rows[500:]))
    for name, target in (("more", "elsewhere"), ("same", "elsewhere"), ("loop", "data")):
        (tmp_path / "data" / name).symlink_to(tmp_path / target)
    assert_rows(read("data"), rows)


def test_a_glob_in_a_folder_with_brackets(tmp_path, rows):
    write(tmp_path / "d[1]" / "a.csv", as_csv(rows))
    assert_rows(read(tmp_path / "d[1]" / "*.csv"), rows)


def test_a_run_inside_the_data_is_not_data(train, csv, tmp_path, rows):
    write(tmp_path / "data" / "a.csv", as_csv(rows))
    train("data/run", "data.train=data", f"data.predict={csv}")
    assert_rows(read("data"), rows)
    assert_rows(read("data/**/*.csv"), rows)


def test_small_files_that_would_cost_much_are_refused(tmp_path, rows):
    with pytest.raises(DataError, match=r"line 1: the limit is 16,384 columns"):
        read(write(tmp_path / "a", f"{rows[0].fen},1,0.5{',' * 3_000_000}\n"))
    with pytest.raises(DataError, match=r"limit is [\d,]+ empty lines"):
        read(write(tmp_path / "a", zstd.compress(as_csv(rows).encode() + b"\n" * 10**8)))
