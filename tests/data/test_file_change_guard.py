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
