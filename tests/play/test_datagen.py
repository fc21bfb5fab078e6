import shutil
import signal
import time
from pathlib import Path

import chess
import numpy as np
import pytest

from chesseval.board.fen_writer import to_fens
from tests.support import ROOT, as_csv, finished, material, python, read, stockfish, stored_run, write


def test_stockfishs_labels_are_whites_and_the_output_is_seeded(cli):
    common = "datagen", "--engine", stockfish(), "--depth", 2, "--positions", 500, "--shard-size", 200, "--to", "csv.gz"
    common += "--seed", 0
    cli(*common, "--out", "a", "--workers", 1)
    cli(*common, "--out", "b", "--workers", 2)
    a, boards = read("a"), [chess.Board(fen) for fen in to_fens(read("b"))]
    assert to_fens(a) == [board.fen() for board in boards] and len(a) == 500
    assert all(board.is_valid() and not board.is_check() for board in boards)
    assert np.corrcoef(a.cp, [material(board) for board in boards])[0, 1] > 0.5
    assert "other settings" in cli(*common, "--out", "a", "--seed", 1, status=2).err


def test_the_built_in_engine_writes_the_same_games_as_csv_and_viriformat(cli, trained):
    common = "datagen", "--engine", trained, "--nodes", 200, "--seed", 0, "--positions"
    cli(*common, 600, "--out", "a", "--filter", "none")
    cli(*common, 600, "--out", "b", "--to", "viri")
    a, b = read("a"), read("b")
    assert to_fens(a) == to_fens(b) and (a.cp == b.cp).all() and (a.result == b.result).all()
    cli(*common, 900, "--out", "b", "--to", "viri")
    assert len(read("b")) == 900 and not np.isin(read("b").game[600:], b.game).any()


def test_relabelling_changes_only_the_scores(cli, tmp_path, rows):
    given = rows[::20]
    write(tmp_path / "old.csv", as_csv(row._replace(cp=0) for row in given))
    cli("datagen", "--engine", stockfish(), "--relabel", "old.csv", "--depth", 2, "--out", "new")
    new = read("new")
    assert to_fens(new) == [row.fen for row in given] and new.result.tolist() == [row.result for row in given]
    assert np.corrcoef(new.cp.clip(-1000, 1000), [row.cp for row in given])[0, 1] > 0.5


def test_ctrl_c_keeps_whole_shards(tmp_path):
    arguments = (
        "--engine",
        stockfish(),
        "--depth",
        1,
        "--positions",
        10**8,
        "--shard-size",
        300,
        "--out",
        tmp_path / "out",
    )
    process = python("-m", "chesseval", "datagen", *arguments)
    while process.poll() is None and not (tmp_path / "out" / "part-00000.csv").exists():
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    out, _ = finished(process)
    assert f"{len(read(tmp_path / 'out')):,} positions" in out


def test_a_kill_before_the_manifest_counts_a_shard_loses_and_repeats_nothing(cli, trained, monkeypatch):
    common = "datagen", "--engine", trained, "--nodes", 100, "--positions", 500, "--shard-size", 200, "--seed", 0
    cli(*common, "--out", "whole")

    def write_and_die(path, content):
        write(path, content)
        if path.name.startswith("part-"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("chesseval.storage.folders.write_bytes", write_and_die)
        cli(*common, "--out", "broken", status=130)
    cli(*common, "--out", "broken", "--timeout", 99)
    assert to_fens(read("broken")) == to_fens(read("whole"))
    assert "other settings: nodes 100" in cli(*common, "--out", "broken", "--nodes", 101, status=2).err
    write(Path("broken/.datagen.json"), "{")
    assert "damaged" in cli(*common, "--out", "broken", status=2).err


def test_a_folder_of_format_version_1_is_still_filled(cli):
    shutil.copytree(ROOT / "tests" / "fixtures" / "datagen-v1", "games")
    shutil.copy(stored_run(1) / "checkpoints" / "best.pt", "net.pt")
    before = to_fens(read("games"))
    command = "datagen", "--engine", "net.pt", "--nodes", 100, "--to", "viri", "--out", "games", "--positions"
    assert "goes on with the new one" in cli(*command, 120).err and "new one" not in cli(*command, 150).err
    assert (len(before), len(read("games"))) == (100, 150) and to_fens(read("games"))[:100] == before


def test_a_folder_goes_on_only_with_its_shards_and_its_net(cli, trained):
    cli("export", trained, "net.bin")
    command = "datagen", "--engine", "net.bin", "--nodes", 50, "--shard-size", 50, "--out", "a", "--positions"
    cli(*command, 200)
    shard = next(Path("a").glob("part-00000.*"))
    shard.rename("aside")
    assert f"{shard} is missing" in cli(*command, 300, status=2).err
    Path("aside").rename(shard)
    cli("export", trained, "net.bin", "--qa", 127)
    assert "engine changed" in cli(*command, 300, status=2).err
    cli("export", trained, "net.bin")
    cli(*command, 300)
    assert len(read("a")) == 300


def test_minutes_end_a_command_after_a_whole_game_and_the_next_goes_on(cli, trained):
    common = "datagen", "--engine", trained, "--nodes", 50, "--seed", 0, "--to", "viri"
    for games in (1, 2):
        cli(*common, "--minutes", 1e-9, "--out", "timed")
        assert len(set(read("timed").game)) == games
    cli(*common, "--positions", len(read("timed")), "--out", "counted")
    assert to_fens(read("timed")) == to_fens(read("counted"))


@pytest.mark.parametrize("names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")])
@pytest.mark.parametrize("book", [0, 1, 4])
def test_each_rank_plays_games_of_its_own_into_one_folder(cli, trained, monkeypatch, rows, names, book):
    fens = "\n".join(row.fen for row in rows[:book])
    words = "--nodes", 30, "--seed", 0, "--to", "viri", "--positions", 601, "--out", "a"
    openings = ["--book", write(Path("book.fen"), fens)] * bool(book)
    monkeypatch.setenv(names[1], "2")
    for rank in ("0", "1"):
        monkeypatch.setenv(names[0], rank)
        cli("datagen", "--engine", trained, *words, *openings)
    first, second = read("a/rank-00000"), read("a/rank-00001")
    assert len(read("a")) == 601 and not np.isin(first.game, second.game).any()
