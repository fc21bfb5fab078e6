"""Small files are decoded together. Nothing but the speed may show it."""

import numpy as np
import pytest

from chesseval.board.positions import Positions
from chesseval.config.data import Filter, Reading, as_sources
from chesseval.data import corpus as corpus_module
from chesseval.data import scanning
from chesseval.data.corpus import Corpus
from chesseval.data.selection import Selection
from chesseval.errors import DataError
from chesseval.formats.writers import as_table
from tests.formats.writers import BINARY
from tests.support import as_csv, assert_rows, positions_of, read, write


def write_shard(path, kind, rows):
    if kind == "parquet":
        as_table(positions_of(rows)).write_parquet(path)
    else:
        write(path, (BINARY | {"csv": as_csv})[kind](rows))
    return path


@pytest.mark.parametrize("kind", ["csv", "parquet", *BINARY])
def test_each_shard_keeps_its_rows_source_and_counts(tmp_path, rows, kind, monkeypatch):
    paths = [write_shard(tmp_path / str(game), kind, [row for row in rows if row.game == game]) for game in range(12)]
    selection = Selection(Filter(drop_in_check=True, random_skip=0.3), low=0.2)
    order, decode, calls = [3, 3, 11, *range(12)], corpus_module.decode_blocks, []
    monkeypatch.setattr(
        corpus_module, "decode_blocks", lambda parts, *rest: calls.append(len(parts)) or decode(parts, *rest)
    )
    together, alone = (Corpus(as_sources(paths), threads=0).select(selection) for _ in range(2))
    found = list(together.read(order))
    assert max(calls) > 1 or kind in ("binpack", "sfbin")
    for number, block in zip(order, found, strict=True):
        for own, other in zip(block.columns(), next(alone.read([number])).columns(), strict=True):
            np.testing.assert_array_equal(own, other)
        assert (block.source == number).all()
    assert together.dropped == alone.dropped and together.dropped["random_skip"]


def test_odd_shards_among_plain_ones_are_read_as_they_are_alone(tmp_path, rows):
    parts = [rows[start : start + 200] for start in range(0, 1200, 200)]
    texts = [as_csv(part) for part in parts]
    texts[1], texts[2] = texts[1].rstrip(), "\n" + texts[2] + "\n"
    texts[4] = "".join(f"{row.fen},{row.result},{row.cp}\n" for row in parts[4])
    for number, text in enumerate(texts):
        write(tmp_path / "data" / f"{number}.csv", text)
    assert_rows(read("data"), rows[:1200])

    write(tmp_path / "data" / "3.csv", texts[3].replace(parts[3][7].fen, parts[3][7].fen.replace("k", "q", 1)))
    with pytest.raises(DataError, match=r"3\.csv, line 8: each side needs"):
        read("data")
    lenient = Corpus(as_sources("data", Reading(skip_bad_rows=True)))
    assert (len(Positions.concat(list(lenient.read()))), lenient.dropped) == (1199, {"bad_rows": 1})


def test_shards_that_other_processes_scan_are_read_alike(tmp_path, rows, monkeypatch):
    kinds = ["csv", "parquet", *BINARY]
    (tmp_path / "data").mkdir()
    for game in range(12):
        write_shard(tmp_path / "data" / f"{game:02}", kinds[game % len(kinds)], [x for x in rows if x.game == game])
    sources = as_sources([f"data/{game:02}" for game in range(12)])
    alone, call, calls = Corpus(sources, threads=0), scanning.WorkerProcess.call, []
    monkeypatch.setattr(scanning, "FILES_PER_PROCESS", 4)
    monkeypatch.setattr(scanning, "FILES_PER_CALL", 2)
    monkeypatch.setattr(scanning.WorkerProcess, "call", lambda *arguments: calls.append(1) or call(*arguments))
    assert Corpus(sources, threads=3).files == alone.files and calls

    for game in (2, 3, 4, 11):
        write(tmp_path / "data" / f"{game:02}", b"PAR1" + bytes(range(99)))
    messages = set()
    for threads in (0, 3):
        with pytest.raises(DataError, match="02") as caught:
            Corpus(sources, threads=threads)
        messages.add(str(caught.value))
    assert len(messages) == 1
