import gzip
import itertools
import json
from collections import Counter
from dataclasses import replace

import chess
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from chesseval import Batch, ChessevalError, PositionVectorIterableDataset, fen_to_vec
from chesseval.config.data import Filter, as_sources
from chesseval.data.corpus import Corpus
from chesseval.data.device_windows import DeviceShuffler
from chesseval.data.pieces import Pieces
from chesseval.data.plan import plan_epoch
from chesseval.data.selection import Selection
from chesseval.data.stream import Stream, StreamPosition
from chesseval.formats import records
from chesseval.formats.writers import as_table, encode
from chesseval.storage.cursors import Cursors
from tests.support import DEVICE, ROOT, as_csv, positions_of, write


@pytest.fixture
def numbered(rows):
    """Each row's score is its number."""
    return [row._replace(cp=number, result=0.5) for number, row in enumerate(rows)]


@pytest.fixture
def shards(tmp_path, numbered):
    as_table(positions_of(numbered[900:])).write_parquet(tmp_path / "d.parquet")
    return [
        str(write(tmp_path / "a.csv", as_csv(numbered[:5]))),
        str(write(tmp_path / "b.csv.gz", gzip.compress(as_csv(numbered[5:900]).encode()))),
        str(write(tmp_path / "c.csv", "")),
        str(tmp_path / "d.parquet"),
    ]


def numbers(batches):
    return [int(cp) for batch in batches for cp in batch.cp]


def test_rows_are_dense_vectors_with_whites_labels(tmp_path, rows):
    path = write(tmp_path / "a.csv", f"{rows[0].fen},35,\n{rows[1].fen},,0.0\n")
    (parts,) = DataLoader(PositionVectorIterableDataset([path], shuffle=False), batch_size=8)
    batch = Batch(*parts).to("cpu").pin_memory()
    assert torch.equal(batch.x, torch.tensor(np.stack([fen_to_vec(row.fen) for row in rows[:2]])))
    assert (batch.cp_mask.tolist(), batch.result_mask.tolist()) == ([[True], [False]], [[False], [True]])
    assert (batch.cp[0].item(), batch.result[1].item(), batch.cp.dtype) == (35, 0, torch.float32)
    (sparse,) = PositionVectorIterableDataset([path], batch_size=8, shuffle=False)
    assert torch.equal(sparse.dense(), batch.x)
    assert torch.equal(sparse.indices().sort().values, batch.indices().sort().values)


@pytest.mark.filterwarnings("ignore")
def test_forked_workers_give_each_row_once_after_the_parent_has_read(shards, numbered):
    given = list(shards)
    data = PositionVectorIterableDataset(shards)
    assert len(list(data)) == len(data) == len(numbered) and shards == given
    loader = DataLoader(data, batch_size=100, num_workers=2, persistent_workers=True, timeout=200)
    first = numbers(Batch(*parts) for parts in loader)
    data.set_epoch(1)
    second = numbers(Batch(*parts) for parts in loader)
    assert sorted(first) == sorted(second) == list(range(len(numbered))) and first != second


@pytest.mark.filterwarnings("ignore")
def test_an_error_in_a_worker_reaches_the_caller(csv):
    data = PositionVectorIterableDataset(csv)
    csv.write_bytes(csv.read_bytes().replace(b"k", b"x"))
    with pytest.raises(ChessevalError, match=r"rows\.csv: the file changed"):
        list(DataLoader(data, num_workers=1, timeout=200))


@pytest.mark.parametrize("ranks", [1, 2, 7, 30])
def test_ranks_share_the_rows_in_full_batches(shards, numbered, ranks):
    parts = [
        PositionVectorIterableDataset(shards, 64, rank=rank, world_size=ranks, shuffle_rows=200)
        for rank in range(ranks)
    ]
    batches = [list(part) for part in parts]
    assert [len(own) for own in batches] == [len(part) for part in parts]
    everything = list(itertools.chain(*batches))
    assert sorted(numbers(everything)) == list(range(len(numbered)))
    assert sum(len(batch) != 64 for batch in everything) == 1


def test_the_order_depends_on_seed_and_epoch_alone(shards, numbered):
    def order(epoch=0, **options):
        data = PositionVectorIterableDataset(shards, 64, **options)
        data.set_epoch(epoch)
        return numbers(data)

    assert order() == order() and order() != order(seed=1) and order() != order(epoch=1)
    assert order(shuffle=False) == list(range(len(numbered)))


def test_files_in_game_order_are_well_mixed(tmp_path, numbered):
    paths = [write(tmp_path / f"{i}.gz", gzip.compress(as_csv(numbered[i * 100 :][:100]).encode())) for i in range(12)]
    order = np.array(numbers(PositionVectorIterableDataset(paths, 64)))
    assert len(set(order[:64] // 100)) >= 10 and np.mean(np.abs(np.diff(order)) == 1) < 0.02


def test_weights_set_the_shares_and_rows_know_their_source(shards):
    data = PositionVectorIterableDataset([{"path": shards[0], "weight": 3}, {"path": shards[1], "pawn_units": 50}], 100)
    sources, scores = (torch.cat([getattr(batch, name).flatten() for batch in data]) for name in ("source", "cp"))
    assert Counter(sources.tolist()) == {0: 675, 1: 225} and len(data) == 9
    assert set(Counter(scores[sources == 0].tolist()).values()) == {135}
    assert (scores[sources == 1] % 2 == 0).all() and len(scores[sources == 1].unique()) == 225


def test_blocks_come_in_another_order_and_a_cut_starts_elsewhere_in_each_epoch(shards):
    def plans(*sources):
        corpus = Corpus(as_sources(list(sources)))
        return [plan_epoch(Pieces(corpus, None), corpus.sizes(exact=True), 0, epoch, 0, 1, 1) for epoch in range(9)]

    assert len({tuple(plan.piece) for plan in plans(*shards)}) > 1
    assert len({tuple(sorted(plan.high)) for plan in plans({"path": shards[0], "weight": 3}, shards[1])}) > 4


def test_the_length_is_exact_with_random_skipping(shards, numbered):
    data = PositionVectorIterableDataset(shards, 1, filter={"random_skip": 0.5, "min_cp": 100})
    first = numbers(data)
    data.set_epoch(1)
    assert len(first) == len(numbers(data)) == len(data) == pytest.approx((len(numbered) - 100) / 2, abs=2)
    assert set(first) != set(numbers(data))


@pytest.mark.parametrize("threads", [0, 3])
def test_a_stream_resumes_anywhere_without_reading_what_came_before(tmp_path, numbered, monkeypatch, threads):
    monkeypatch.setattr(records, "BLOCK_RECORDS", 50)
    corpus = Corpus(as_sources(write(tmp_path / "a.bf", encode(positions_of(numbered), ".bf"))), threads)
    corpus = corpus.select(Selection(Filter(drop_in_check=True, random_skip=0.2)))
    stream = Stream(Pieces(corpus, 200), corpus.sizes(exact=False), 96, 200, seed=3, mirror=0.5)
    whole = list(itertools.islice(stream.endless(StreamPosition()), 30))
    for done in (1, 8, 9, 10, 25):
        rest = itertools.islice(stream.endless(whole[done - 1][1]), 30 - done)
        assert all((a.boards == b.boards).all() for (a, _), (b, _) in zip(rest, whole[done:], strict=True))
    reads, read = [], Cursors.read
    monkeypatch.setattr(Cursors, "read", lambda *arguments: reads.append(1) or read(*arguments))
    corpus.threads = 0
    next(stream.endless(whole[7][1]))
    assert len(reads) <= 9 < len(corpus.blocks) / 2


@pytest.mark.parametrize(("done", "wanted"), [(1, 1), (2, 7), (8, 1), (9, 20), (10, 3)])
def test_a_stream_ends_with_the_window_of_its_last_wanted_batch(tmp_path, numbered, monkeypatch, done, wanted):
    monkeypatch.setattr(records, "BLOCK_RECORDS", 50)
    corpus = Corpus(as_sources(write(tmp_path / "a.bf", encode(positions_of(numbered), ".bf"))), 2)
    stream = Stream(Pieces(corpus, 200), corpus.sizes(exact=False), 96, 200, seed=3)
    whole = list(itertools.islice(stream.endless(StreamPosition()), done + wanted))
    given = list(stream.endless(whole[done - 1][1], wanted))
    for (rows, _), (expected, _) in zip(given[:wanted], whole[done:], strict=True):
        assert (rows.boards == expected.boards).all()
    assert given[-1][1][:2] == whole[-1][1][:2]


@pytest.mark.parametrize(("room", "mirror", "threads"), [(0, 0.5, 0), (1e9, 0.5, 0), (1e9, 0, 0), (1e9, 0.5, 9)])
def test_a_device_gives_the_hosts_batches_and_reads_once_what_it_has_room_for(
    tmp_path, numbered, monkeypatch, room, mirror, threads
):
    monkeypatch.setattr(records, "BLOCK_RECORDS", 50)
    files = [write(tmp_path / f"{i}.bf", encode(positions_of(numbered[i::2]), ".bf")) for i in range(2)]
    corpus = Corpus(as_sources([{"path": files[0], "weight": 3}, {"path": files[1], "weight": 1}]), threads)
    corpus = corpus.select(Selection(Filter(drop_in_check=True)))
    stream = Stream(Pieces(corpus, 200), sizes := corpus.sizes(exact=False), 96, 200, seed=3, mirror=mirror)
    wanted = list(itertools.islice(stream.endless(StreamPosition()), 130))

    reads, read = [], Cursors.read
    monkeypatch.setattr(Cursors, "read", lambda *arguments: reads.append(1) or read(*arguments))
    stream = replace(stream, shuffler=DeviceShuffler(torch.device(DEVICE), sizes.sum(), room, mirror > 0))
    for (rows, place), (batch, after) in zip(wanted, stream.endless(StreamPosition()), strict=False):
        torch.testing.assert_close(vars(batch.to("cpu")), vars(Batch.of(rows)), rtol=0, atol=0)
        assert place == after
    assert len(reads) < 3 * len(corpus.blocks) if room else len(reads) > 8 * len(corpus.blocks)


@pytest.mark.parametrize(("rules", "once"), [({}, True), ({"random_skip": 0.1}, False)])
def test_data_that_fits_is_read_once_and_gives_the_same_batches(shards, monkeypatch, rules, once):
    def batches(room):
        data = PositionVectorIterableDataset(shards, 100, endless=True, mirror=0.5, filter=rules, kept_rows=room)
        reads.clear()
        return [vars(batch) for batch in itertools.islice(data, 400)], len(reads)

    reads, read = [], Cursors.read
    monkeypatch.setattr(Cursors, "read", lambda *arguments: reads.append(1) or read(*arguments))
    (kept, few), (streamed, many) = batches(10_000), batches(1000)
    torch.testing.assert_close(kept, streamed, rtol=0, atol=0)
    assert (3 * few < many) == once


def test_a_kept_file_that_is_replaced_is_named(csv, rows):
    batches = iter(PositionVectorIterableDataset(csv, len(rows), endless=True))
    list(itertools.islice(batches, 9))
    write(csv, as_csv(rows[:9]))
    with pytest.raises(ChessevalError, match="the file changed"):
        list(itertools.islice(batches, 9))


@pytest.mark.parametrize(
    "options", [{"batch_size": 0}, {"device": "cuda"}, {"score_pov": "black"}, {"scor_pov": "stm"}, {"rank": 1}]
)
def test_bad_arguments_are_refused(csv, options):
    with pytest.raises(ChessevalError):
        PositionVectorIterableDataset(csv, **options)


def test_spawned_workers_as_on_windows_and_macos_give_each_row_once(shards, numbered):
    data = PositionVectorIterableDataset(shards, 100)
    loader = DataLoader(data, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert sorted(numbers(loader)) == list(range(len(numbered)))


def test_rows_are_counted_only_when_needed_and_once(shards, monkeypatch):
    counts, sizes = [], Corpus.sizes
    monkeypatch.setattr(Corpus, "sizes", lambda corpus, exact: counts.append(exact) or sizes(corpus, exact))
    data, endless = PositionVectorIterableDataset(shards, 64), PositionVectorIterableDataset(shards, 64, endless=True)
    assert not counts
    assert len(data) == sum(1 for _ in data) and {len(batch) for batch in itertools.islice(endless, 50)} == {64}
    assert counts == [True, False]


@pytest.mark.parametrize(("batch_size", "endless"), [(64, False), (64, True), (None, False)])
def test_a_state_goes_on_with_the_next_item(shards, batch_size, endless):
    def made(**changes):
        return PositionVectorIterableDataset(shards, batch_size, endless=endless, **{"shuffle_rows": 300} | changes)

    def scores(items):
        return [(item.cp if batch_size else item[1]).tolist() for item in items]

    data, states, whole = made(), [], []
    data.set_epoch(2)
    for item in itertools.islice(data, 45 if endless else None):
        whole += scores([item])
        states.append(json.loads(json.dumps(data.state_dict())))
    for done in (1, 5, len(whole) // 5, len(whole) - 1, len(whole)):
        other = made()
        other.load_state_dict(states[done - 1])
        other.set_epoch(states[done - 1]["position"][0])
        assert scores(itertools.islice(other, len(whole) - done if endless else None)) == whole[done:]
    with pytest.raises(ChessevalError, match=r"with other.*seed"):
        made(seed=1).load_state_dict(states[0])


@pytest.mark.filterwarnings("ignore")
def test_a_state_that_workers_would_make_wrong_is_refused(shards):
    data = PositionVectorIterableDataset(shards, 64)
    state = data.state_dict()
    next(iter(DataLoader(data, batch_size=None, num_workers=2, timeout=200)))
    with pytest.raises(ChessevalError, match="only to the DataLoader's workers"):
        data.state_dict()
    data.load_state_dict(state)
    with pytest.raises(ChessevalError, match="cannot be shared"):
        next(iter(DataLoader(data, batch_size=None, num_workers=2, timeout=200)))


def test_holdout_splits_the_rows_and_mirror_starts_in_the_second_epoch(shards, numbered):
    kept, held = (
        numbers(PositionVectorIterableDataset(shards, 64, holdout=0.2, held_out=out)) for out in (False, True)
    )
    assert sorted(kept + held) == list(range(len(numbered))) and 0.1 < len(held) / len(numbered) < 0.3
    data = PositionVectorIterableDataset(shards, 5000, mirror=1, shuffle=False)
    assert next(iter(data)).fens() == [row.fen for row in numbered]
    data.set_epoch(1)
    boards = (
        row.board if row.board.castling_rights else row.board.transform(chess.flip_horizontal) for row in numbered
    )
    assert next(iter(data)).fens() == [board.fen() for board in boards]


def test_a_bulletformat_row_that_may_have_had_a_castling_right_is_not_mirrored(tmp_path, rows):
    chosen = [row for row in rows if row.board.turn and row.board.castling_rights]
    data = PositionVectorIterableDataset(write(tmp_path / "a.bf", encode(positions_of(chosen), ".bf")), 999, mirror=1)
    data.set_epoch(1)
    assert {fen.split()[0] for fen in next(iter(data)).fens()} == {row.board.board_fen() for row in chosen}


def test_a_state_of_the_first_version_goes_on_with_the_same_batch():
    stored = json.loads((ROOT / "tests/fixtures/dataset-state-v1.json").read_text())
    data = PositionVectorIterableDataset(ROOT / "data/val", 64, seed=3, filter="quiet", shuffle_rows=5000)
    data.load_state_dict(stored["state"])
    assert next(iter(data)).cp[:8, 0].tolist() == stored["next_scores"]
