import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from chesseval.board.fen_writer import to_fens
from chesseval.data import disk_shuffler
from tests.formats.writers import as_pgn
from tests.support import as_csv, assert_rows, file_size_limit, finished, python, read, write


@pytest.fixture(autouse=True)
def _small_piles(monkeypatch):
    monkeypatch.setattr(disk_shuffler, "PILE_ROWS", 300)


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "csv.zst", "txt", "parquet"])
def test_every_row_is_kept_in_order(cli, csv, rows, tmp_path, ending):
    cli("convert", csv, "--out", f"out/a.{ending}")
    assert_rows(read(f"out/a.{ending}"), rows)
    cli("convert", f"out/a.{ending}", "--out", "back.csv")
    assert (tmp_path / "back.csv").read_text() == csv.read_text()
    assert [path.name for path in (tmp_path / "out").iterdir()] == [f"a.{ending}"]


def test_absent_labels_stay_absent_or_need_a_decision(cli, tmp_path, rows):
    text = f"{rows[0].fen},5,\n{rows[1].fen},,1.0\n{rows[2].fen},7,0.5\n"
    cli("convert", write(tmp_path / "a.csv", text), "--out", "b.parquet")
    cli("convert", "b.parquet", "--out", "c.csv")
    assert (tmp_path / "c.csv").read_text() == text
    assert "--drop-incomplete" in cli("convert", "a.csv", "--out", "d.bf", status=2).err
    cli("convert", "a.csv", "--out", "d.bf", "--fill-result", 0.5, "--drop-incomplete")
    assert read("d.bf").cp.tolist() == [5, 7]


def test_shuffling_is_a_seeded_permutation_of_everything(cli, tmp_path, rows):
    write(tmp_path / "a.csv", as_csv(row._replace(cp=number) for number, row in enumerate(rows)))
    orders = []
    for seed in (1, 1, 2):
        cli("convert", "a.csv", "--out", "b.csv", "--shuffle", "--seed", seed)
        orders.append(read("b.csv").cp.astype(int).tolist())
    assert orders[0] == orders[1] != orders[2] and sorted(orders[2]) == list(range(len(rows)))
    assert abs(np.corrcoef(orders[0], np.arange(len(rows)))[0, 1]) < 0.1
    assert to_fens(read("b.csv")) == [rows[number].fen for number in orders[2]]


def test_dedupe_keeps_each_positions_first_row(cli, csv, tmp_path, rows):
    first = {}
    for row in rows:
        first.setdefault(row.board.epd(), row)
    again = write(tmp_path / "again.csv", as_csv(row._replace(cp=9, fen=row.board.epd()) for row in rows))
    assert f"duplicate {2 * len(rows) - len(first):,}" in cli("convert", csv, again, "--out", "a.csv", "--dedupe").err
    assert_rows(read("a.csv"), list(first.values()))


def test_filter_split_and_shards(cli, csv, tmp_path, rows):
    cli("convert", csv, "--out", "out/a.csv", "--filter", "quiet,min_ply=10", "--split", 0.2, "--shards", 3)
    shards, held = [to_fens(read(f"out/a-0000{number}.csv")) for number in range(3)], to_fens(read("out/a.val.csv"))
    wanted = [row.fen for row in rows if row.board.ply() >= 10 and not row.board.is_check()]
    assert [fen for shard in shards for fen in shard] == [fen for fen in wanted if fen not in held]
    assert np.ptp([len(shard) for shard in shards]) <= 1 and len(held) / len(wanted) == pytest.approx(0.2, abs=0.05)


def test_a_failure_leaves_nothing_and_the_input_is_safe(cli, csv, tmp_path):
    before = csv.read_text()
    assert "inputs" in cli("convert", csv, "--out", "./rows.csv", status=2).err
    bad = write(tmp_path / "bad.csv", before * 60 + "x,1,1.0\n")
    assert "bad.csv, line" in cli("convert", bad, "--out", "out/a.csv", status=2).err
    assert csv.read_text() == before and not list(tmp_path.glob("out/*"))


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself this signal")
def test_sigterm_leaves_no_scratch_files(cli, csv, monkeypatch):
    monkeypatch.setattr("chesseval.data.convert.encode", lambda *_: signal.raise_signal(signal.SIGTERM))
    cli("convert", csv, "--out", "out/a.csv", "--shuffle", status=130)
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_refused_write_names_the_output_and_leaves_the_old_one(cli, csv, name):
    cli("convert", csv, "--out", f"out/{name}")
    before = Path("out", name).read_bytes()
    with file_size_limit() as limit:
        limit(1000)
        assert f"{name}: File too large" in cli("convert", csv, "--out", f"out/{name}", status=2).err
    assert [path.read_bytes() for path in Path("out").iterdir()] == [before]


@pytest.mark.parametrize("ending", ["vf", "binpack", "viri.zst"])
def test_games_and_moves_are_kept(cli, tmp_path, rows, ending):
    given = read(write(tmp_path / "a.pgn", as_pgn(rows, lambda row, _: f"d=1, wv={row.cp / 100:.2f},")))
    cli("convert", "a.pgn", "--out", f"a.{ending}")
    found = read(f"a.{ending}")
    assert (
        to_fens(found) == to_fens(given) and (found.move == given.move).all() and (found.result == given.result).all()
    )
    assert np.abs(found.cp - given.cp).max() < 0.5 and len(np.unique(found.game)) == 12
    cli("convert", "a.pgn", "--out", f"out/a.{ending}", "--shuffle", "--shards", 3)
    mixed = read("out")
    assert to_fens(mixed) != to_fens(given) and sorted(to_fens(mixed)) == sorted(to_fens(given))
    assert np.count_nonzero(np.diff(mixed.game)) == 11


def test_rows_without_moves_become_games_of_their_own(cli, csv, rows):
    assert "got a legal move" in cli("convert", csv, "--out", "a.vf", "--shuffle").err
    assert sorted(zip(to_fens(read("a.vf")), read("a.vf").cp, strict=True)) == sorted((r.fen, r.cp) for r in rows)


def test_a_conversion_replaces_all_of_an_earlier_one(cli, csv, rows):
    for options in (["--shards", 4, "--split", 0.2], ["--shards", 2], ["--shards", 3]):
        cli("convert", csv, "--out", "out/a.csv", *options)
        assert len(read("out")) == len(rows)
    write(Path("out/a-00007.csv"), as_csv(rows))
    assert "a-00007.csv" in cli("convert", csv, "--out", "out/a.csv", "--shards", 2, status=2).err
    assert "a-00007.csv is not from this" in cli("convert", csv, "--out", "out/a.csv").err
    assert sorted(path.name for path in Path("out").iterdir()) == ["a-00007.csv", "a.csv"]


def test_the_scratch_folder_of_a_killed_conversion_is_cleared_by_the_next(cli, csv):
    script = (
        "import os, pathlib, chesseval.storage.writing as w\nwith w.scratch_beside(pathlib.Path('out/a')): os._exit(0)"
    )
    finished(python("-c", script, cwd="."))
    assert any(path.is_dir() for path in Path("out").iterdir())
    cli("convert", csv, "--out", "out/b.csv")
    assert [path.name for path in Path("out").iterdir()] == ["b.csv"]
