"""What is validated on has not been trained on, or else the figure says so."""

import json
import random
from collections import Counter
from pathlib import Path

import chess
import pytest

from chesseval import PositionVectorIterableDataset
from tests.support import VAL, as_csv, as_lines, game_rows, played_rows, read, write

GAMES = 60


def held_out_scores(path, share=0.2):
    data = PositionVectorIterableDataset(path, 4096, holdout=share, held_out=True, check=False)
    return [round(abs(cp)) for batch in data for cp in batch.cp[:, 0].tolist()]


@pytest.fixture
def numbered():
    """Each row's score tells its game."""
    return [row._replace(cp=100 + row.game) for row in game_rows(GAMES)]


def assert_whole_games(scores, rows):
    held, whole = Counter(scores), Counter(row.cp for row in rows)
    assert 4 < len(held) < 25 and all(count == whole[game] for game, count in held.items())


@pytest.mark.parametrize("ending", ["csv", "parquet", "bf", "txt", "vf", "binpack"])
@pytest.mark.parametrize("arrange", [lambda rows: rows, lambda rows: rows[::4], lambda rows: rows[::-1]])
def test_whole_games_are_held_out_in_every_format(cli, tmp_path, numbered, ending, arrange):
    rows = arrange(numbered)
    cli("convert", write(tmp_path / "given.csv", as_csv(rows)), "--out", f"a.{ending}")
    assert_whole_games(held_out_scores(f"a.{ending}"), rows)


def test_games_are_found_without_move_numbers_or_results(tmp_path, numbered):
    text = "".join(f"{row.board.epd()} 0 1,{row.cp}\n" for row in numbered)
    assert_whole_games(held_out_scores(write(tmp_path / "a.csv", text)), numbered)


def test_convert_splits_by_game_and_the_part_is_never_trained_on_with_its_folder(cli, train, tmp_path, numbered):
    cli("convert", write(tmp_path / "a.csv", as_csv(numbered)), "--out", "set/b.csv", "--split", 0.2, "--shuffle")
    held = read("set/b.val.csv").cp.tolist()
    assert_whole_games(held, numbered)
    assert len(PositionVectorIterableDataset("set")) == len(numbered) - len(held)
    summary = train(
        "run", "data.train=set", "filter=none", "train.steps=null", "train.epochs=1", "train.batch_size=100"
    )
    assert (summary["val"]["positions"], summary["steps"]) == (len(held), -(-(len(numbered) - len(held)) // 100))


@pytest.mark.parametrize("key", ["val", "test"])
def test_a_named_file_is_not_trained_on_with_its_folder(train, tmp_path, rows, key):
    write(tmp_path / "set/a.csv", as_csv(rows[:500]))
    write(tmp_path / "set/b.csv", as_csv(rows[500:]))
    once = "filter=none", "data.holdout=0", "train.steps=null", "train.epochs=1", "train.batch_size=100"
    assert train("run", "data.train=set", f"data.{key}=set/../set/b.csv", *once)["steps"] == 5


def test_a_few_games_still_give_validation_rows(train):
    summary = train("run", "data.holdout=0.001")
    assert summary["held_out_by"] == "game" and 50 < summary["val"]["positions"] < 130 and not summary["caveats"]


def pawn_files(fen):
    board = chess.Board(fen)
    sides = [tuple(len(board.pieces(chess.PAWN, side) & file) for file in chess.BB_FILES) for side in chess.COLORS]
    return tuple(sides) if 0 < board.pawns.bit_count() < 16 else None


def test_shuffled_rows_are_held_out_by_pawn_structure_and_the_figure_says_so(cli, tmp_path):
    path = write(tmp_path / "a.csv", as_lines(random.Random(0).sample(played_rows(), 4000)))
    assert "not in game order" in cli("convert", path, "--out", "b.csv", "--split", 0.2).err
    kept, held = (
        {pawn_files(line.split(",")[0]) for line in Path(x).read_text().splitlines()} for x in ("b.csv", "b.val.csv")
    )
    assert len(held) > 100 and kept & held <= {None}
    notices = cli("train", f"data.train={path}", "train.steps=2", "train.dashboard=false", "run_dir=run").err
    assert "not in game order" in next(line for line in notices.splitlines() if "cp_loss" in line)
    assert json.loads(Path("run/summary.json").read_text())["held_out_by"] == "pawn structure"


@pytest.mark.parametrize("key", ["val", "test"])
def test_rows_that_also_occur_in_training_are_noticed(cli, train, tmp_path, key):
    cli("convert", write(tmp_path / "a.csv", as_lines(played_rows()[:11_000])), "--out", "a.bf")
    for name, first, share in (("apart", 12_000, 0), ("shared", 10_000, 0.25)):
        write(tmp_path / f"{name}.csv", as_lines(played_rows()[first : first + 4000]))
        summary = train(name, "data.train=a.bf", f"data.{key}={name}.csv", "data.holdout=0")
        (seen,) = summary["seen_in_training"].values()
        assert seen == pytest.approx(share, abs=0.01) and bool(summary["caveats"]) == bool(share)


def test_validating_on_the_training_data_is_allowed_but_named(train):
    assert "100%" in train("run", f"data.train={VAL}", f"data.val={VAL}")["caveats"][VAL.name]
