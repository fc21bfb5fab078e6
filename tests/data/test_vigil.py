import os

import pytest

from chesseval.config.data import as_sources
from chesseval.data.corpus import Corpus
from chesseval.errors import DataError
from tests.formats.writers import BINARY
from tests.support import as_csv, write


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (as_csv, lambda rows: '"\n' * 200_000),
        (as_csv, lambda rows: as_csv(rows[:9])),
        (BINARY["bullet"], lambda rows: BINARY["bullet"](rows[::-1])),
    ],
)
@pytest.mark.parametrize("read_before", [False, True])
def test_a_replaced_file_is_named(tmp_path, rows, before, after, read_before):
    corpus = Corpus(as_sources(write(tmp_path / "data", before(rows))))
    if read_before:
        list(corpus.read())
    write(tmp_path / "new", after(rows)).replace(tmp_path / "data")
    with pytest.raises(DataError, match="data: the file changed"):
        list(corpus.read())


def test_a_file_that_is_only_touched_is_read_on(csv, rows):
    corpus = Corpus(as_sources(csv))
    list(corpus.read())
    os.utime(csv, (1, 1))
    assert sum(map(len, corpus.read())) == len(rows)


def test_a_skipped_row_is_named_once_by_its_line(cli, tmp_path, rows):
    write(tmp_path / "a.csv", f"fen,cp,result\n\n{as_csv(rows[:50])}x,1,1.0\n{as_csv(rows[50:])}")
    err = cli("convert", "a.csv", "--out", "b.csv", "--skip-bad-rows", "--dedupe").err
    assert err.count("a.csv, line") == err.count("a.csv, line 53:") == 1


def test_skipping_every_row_is_an_error(cli, tmp_path, rows):
    write(tmp_path / "a.csv", as_csv(rows).replace("k", "q"))
    assert "every row is bad" in cli("convert", "a.csv", "--out", "b.csv", "--skip-bad-rows", status=2).err
    assert not (tmp_path / "b.csv").exists()
