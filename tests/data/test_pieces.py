"""Data that is larger than a window: how it is mixed, and how it is opened without reading all of it."""

import gzip
import itertools
import json
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import torch

from chesseval import PositionVectorIterableDataset
from chesseval.board.playouts import random_games
from chesseval.board.positions import Positions
from chesseval.config.data import as_sources
from chesseval.data import pieces
from chesseval.data.corpus import Corpus
from chesseval.errors import DataError
from chesseval.formats import chunks, records
from chesseval.formats.writers import encode
from chesseval.storage import streams, text
from chesseval.training import stage_data
from tests.formats.test_parquet import table
from tests.support import as_csv, assert_rows, positions_of, read, write


@cache
def chunked_games(rows):
    """One chunk of a binpack."""
    return encode(random_games(rows, seed=rows), ".binpack")


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "LEAST_ROWS", 20)


def keys(batches):
    return Counter(bytes(row) for batch in batches for row in torch.cat([batch.x, batch.cp.long()], 1).numpy())


@pytest.mark.parametrize("ending", [".binpack", ".bf", ".csv.gz"])
def test_each_batch_has_rows_of_nearly_all_of_forty_files(ending):
    """A file is one block here, and a window holds only ten."""
    content = chunked_games(2000) if ending == ".binpack" else encode(random_games(2000, seed=0), ending)
    files = [write(Path(f"{number}{ending}"), content) for number in range(40)]
    data = PositionVectorIterableDataset(files, 2000, shuffle_rows=20_000, endless=True, kept_rows=0, check=False)
    assert min(len(batch.source.unique()) for batch in itertools.islice(data, 60)) >= 36


@pytest.mark.parametrize("ending", [".binpack", ".bf"])
def test_pieces_hold_the_rows_of_their_blocks_once_and_hold_out_the_same_games(ending):
    for number in range(4):
        write(Path(f"data/{number}{ending}"), encode(random_games(3000 + number, seed=number), ending))

    def data(window, **options):
        return PositionVectorIterableDataset(
            "data", 500, shuffle_rows=window, holdout=0.2, filter="quiet", check=False, **options
        )

    ranks = [data(2000, rank=rank, world_size=3) for rank in range(3)]
    assert keys(itertools.chain(*ranks)) == keys(whole := data(10**6)) and sum(map(len, ranks)) == len(whole)
    assert ranks[0]._loader.corpus.dropped == whole._loader.corpus.dropped

    endless = data(2000, endless=True, kept_rows=0)
    wanted = [(batch.x, endless.state_dict()) for batch in itertools.islice(endless, 40)]
    for done, kept_rows in ((1, 0), (9, 10**6), (22, 0)):
        (resumed := data(2000, endless=True, kept_rows=kept_rows)).load_state_dict(wanted[done - 1][1])
        assert all(torch.equal(batch.x, x) for batch, (x, _) in zip(resumed, wanted[done:], strict=False))


def test_a_bad_row_in_a_later_piece_is_named_or_skipped_as_in_a_whole_block():
    games = chunked_games(3000)
    payload = games[8:] + b"\xff" * 40 + games[8:]
    path = write(Path("a.binpack"), games * 6 + b"BINP" + len(payload).to_bytes(4, "little") + payload + games * 7)
    with pytest.raises(DataError, match="chunk 7, record 3001"):
        list(PositionVectorIterableDataset(path, 500, shuffle_rows=2000, check=False))
    skipping = PositionVectorIterableDataset(path, 500, shuffle_rows=2000, check=False, skip_bad_rows=True)
    assert sum(map(len, skipping)) == 14 * 3000 and skipping._loader.corpus.dropped == {"bad_rows": 1}


def test_a_large_compressed_file_is_unpacked_once_and_mixed_like_a_plain_one(rows, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_RECORDS", 40)
    for module in ("storage.streams", "data.opening"):
        monkeypatch.setattr(f"chesseval.{module}.LARGE_BYTES", 1000)
    content, unpacked, unpack = encode(positions_of(rows), ".bf"), [], streams._content
    monkeypatch.setattr(streams, "_content", lambda path: unpacked.append(path) or unpack(path))

    def order(path):
        return torch.cat([batch.x for batch in PositionVectorIterableDataset(path, 100, shuffle_rows=400)])

    packed = write(Path("a.bf.gz"), gzip.compress(content))
    assert len(read(packed)) == len(rows) and not unpacked
    assert torch.equal(order(packed), order(write(Path("a.bf"), content))) and len(order(packed)) and len(unpacked) == 1
    write(packed, gzip.compress(content[: 32 * 1000]))
    assert len(order(packed)) == 1000


@pytest.fixture
def _loose(monkeypatch):
    for module, name, value in (
        (chunks, "LOOSE_BYTES", 0),
        (text, "LOOSE_BYTES", 0),
        (chunks, "USUAL_CHUNK_BYTES", 777),
    ):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(text, "TEXT_BLOCK_BYTES", 5003)


@pytest.mark.usefixtures("_loose")
def test_loose_blocks_of_a_binpack_lose_no_chunk_and_miss_no_damage():
    parts = [chunked_games(rows) for rows in (100, 900, 150, 120, 2000, 100, 130, 400)]
    wanted = Positions.concat([read(write(Path("one.binpack"), part)) for part in parts])
    path = write(Path("a.binpack"), b"".join(parts))
    assert Corpus(as_sources(path)).blocks[-1].is_loose
    assert (read(path).boards == wanted.boards).all()
    for number in range(1, len(parts)):
        for damaged in (b"BINQ" + parts[number][4:], parts[number][:-1]):
            with pytest.raises(DataError, match=r"byte [\d,]+: (it does not start with BINP|the file is truncated)"):
                read(write(path, b"".join([*parts[:number], damaged, *parts[number + 1 :]])))
    with pytest.raises(DataError, match="truncated"):
        Corpus(as_sources(write(path, b"".join(parts)[:-50])))


@pytest.mark.usefixtures("_loose")
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_loose_blocks_of_a_table_lose_no_line_and_name_a_bad_one(rows, end):
    rows = rows * 25
    lines = as_csv(rows).splitlines()
    path = write(Path("a.csv"), end.join(lines).encode())
    assert Corpus(as_sources(path)).blocks[-1].is_loose
    assert_rows(read(path), rows)
    lines[-700] = lines[-700].replace("/", "", 1)
    with pytest.raises(DataError, match=f"a.csv, line {len(lines) - 699}: "):
        read(write(path, end.join(lines).encode()))


@pytest.mark.parametrize("ending", [".csv", ".csv.gz", ".bf", ".bf.zst", ".binpack", ".viri", ".parquet"])
def test_a_source_is_cut_after_its_last_whole_record(rows, monkeypatch, ending):
    for module in ("config.data", "storage.paths"):
        monkeypatch.setattr(f"chesseval.{module}.LEAST_BYTES", 1000)
    path = Path(f"a{ending}")
    if ending == ".parquet":
        table(rows * 8).write_parquet(path, row_group_size=500)
    else:
        write(path, encode(random_games(9000, seed=1), ending) if ending != ".binpack" else chunked_games(900) * 10)
    for name in ("1", "2", "3"):
        write(Path("data", name + ending), path.read_bytes())
    whole, part = read(path), read("data", max_bytes=int(1.77 * path.stat().st_size))
    assert 1.4 * len(whole) < len(part) < 1.9 * len(whole)
    assert (part.boards == Positions.concat([whole, whole]).boards[: len(part)]).all()


def test_the_epochs_of_large_data_are_estimated_from_a_sample(train, monkeypatch, rows):
    monkeypatch.setattr(records, "BLOCK_RECORDS", 100)
    keys = (
        f"data.train={write(Path('a.bf'), encode(positions_of(rows * 20), '.bf'))}",
        "train.epochs=1",
        "train.steps=null",
    )
    counted = train("counted", *keys, "train.batch_size=1024")
    monkeypatch.setattr(stage_data, "COUNTED_ROWS", 1000)
    monkeypatch.setattr(stage_data, "SAMPLED_ROWS", 6000)
    assert train("estimated", *keys, "train.batch_size=1024")["steps"] == pytest.approx(counted["steps"], rel=0.1)
    for name in ("counted", "estimated"):
        entries = json.loads(Path(name, "data-index.json").read_text())["entries"]
        assert any(key.startswith("count") for key in entries) == (name == "counted")


@pytest.mark.parametrize("ending", [".bf", ".binpack"])
@pytest.mark.parametrize("shuffle_rows", [8192, 10**6])
def test_later_epochs_select_the_same_rows_without_filtering_again(ending, shuffle_rows, monkeypatch):
    for number in range(3):
        write(Path(f"data/{number}{ending}"), encode(random_games(15_000, number), ending))
    options = {"filter": {"drop_in_check": True, "max_abs_cp": 450}, "holdout": 0.1, "shuffle_rows": shuffle_rows}
    used, fresh = (PositionVectorIterableDataset("data", 1000, check=False, **options) for _ in range(2))
    rows = sum(map(len, used))
    for dataset in (fresh, used):
        dataset.set_epoch(1)
    wanted = torch.cat([batch.x for batch in fresh])
    monkeypatch.setattr("chesseval.data.selection.Selection.kept", None)
    assert torch.equal(torch.cat([batch.x for batch in used]), wanted) and 30_000 < rows == len(wanted) < 40_000
