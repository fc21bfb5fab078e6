from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from chesseval import ChessevalError, PositionVectorIterableDataset
from tests.support import as_csv, write


def for_mover(rows, score=True, result=True):
    turned = [
        row._replace(cp=-row.cp if score else row.cp, result=1 - row.result if result else row.result) for row in rows
    ]
    return [row if row.board.turn else other for row, other in zip(rows, turned, strict=True)]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("score", "result"), [(False, False), (True, False), (False, True), (True, True)])
def test_the_other_point_of_view_is_noticed(cli, tmp_path, rows, score, result, shuffled):
    given = for_mover(rows, score, result)
    path = write(tmp_path / "a.csv", as_csv(sorted(given, key=lambda row: row.fen[::-1][8:]) if shuffled else given))
    warnings = " ".join(cli("inspect", path, "--json").json["warnings"])
    assert ("score_pov=stm" in warnings, "result_pov=stm" in warnings) == (score, result)


def test_whites_labels_read_as_the_movers_are_noticed(cli, csv):
    assert "--score-pov white" in cli("inspect", csv, "--score-pov", "stm").out


def test_a_tactics_set_is_no_contradiction(cli, tmp_path, rows):
    wins = [row._replace(cp=500 if row.board.turn else -500, result=float(row.board.turn)) for row in rows[::3]]
    assert "pov" not in " ".join(cli("inspect", write(tmp_path / "a.csv", as_csv(wins)), "--json").json["warnings"])


def test_a_weak_nets_fondness_for_the_move_is_no_contradiction(cli, tmp_path, rows):
    weak = [row._replace(cp=row.cp // 10 + (200 if row.board.turn else -200)) for row in rows]
    for given, noticed in ((weak, False), (for_mover(weak, result=False), True)):
        assert ("score_pov" in cli("inspect", write(tmp_path / "a.csv", as_csv(given))).out) == noticed


def test_training_stops_on_a_contradiction_unless_told(train, csv, rows, tmp_path):
    write(csv, as_csv(for_mover(rows)))
    assert "data.score_pov=stm" in train("a", status=2) and not (tmp_path / "a").exists()
    assert (
        train("b", "data.check=false")["steps"]
        == train("c", "data.score_pov=stm", "data.result_pov=stm")["steps"]
        == 12
    )
    with pytest.raises(ChessevalError, match="_pov=stm"):
        PositionVectorIterableDataset(csv)
    assert len(PositionVectorIterableDataset(csv, check=False)) == len(rows)


def test_counts_duplicates_order_spikes_and_overlap(cli, csv, tmp_path, rows):
    distinct = list({row.board.epd(): row for row in rows}.values())
    other = write(tmp_path / "b.csv", "".join(f"{row.fen},3000,\n" for row in distinct[:200]))
    report = cli("inspect", csv, other, "--json", "--plot", "plot.png").json
    assert (report["positions"], report["with_result"]) == (len(rows) + 200, len(rows))
    assert report["duplicates"] == len(rows) + 200 - len(distinct)
    assert (report["order"], report["spikes"], report["overlap"][0]["positions"]) == ("games", {"3000": 200}, 200)
    assert (
        sum(report["histograms"]["cp"].values()) == sum(report["histograms"]["pieces"].values()) == report["positions"]
    )
    assert Image.open("plot.png").width > 1000


def test_the_scale_is_fitted(cli, tmp_path, rows):
    rng = np.random.default_rng(0)
    drawn = [row._replace(result=float(rng.random() < 1 / (1 + np.exp(-row.cp / 250)))) for row in rows * 8]
    assert cli("inspect", write(tmp_path / "a.csv", as_csv(drawn)), "--json").json["fitted_scale"] == pytest.approx(
        250, rel=0.1
    )


@pytest.mark.parametrize("command", ["train", "convert", "test"])
def test_one_file_in_the_movers_view_is_found_among_many(cli, trained, tmp_path, rows, command):
    for number in range(20):
        write(tmp_path / "set" / f"{number:02}.csv", as_csv(for_mover(rows) if number == 9 else rows))
    words = {
        "train": ["data.train=set", "train.steps=2"],
        "convert": ["set", "--out", "a.bf"],
        "test": [trained, "set"],
    }
    assert "09.csv: the scores look" in cli(command, *words[command], status=2).err and not Path("a.bf").exists()
    cli("convert", "set", "--out", "a.bf", "--no-check")


def test_files_too_small_to_judge_are_judged_together(cli, tmp_path, rows):
    for number in range(60):
        write(tmp_path / "set" / f"{number:02}.csv", as_csv(for_mover(rows[number::60])))
    assert "--score-pov stm" in cli("convert", "set", "--out", "a.bf", status=2).err


@pytest.mark.parametrize("ending", ["csv", "bf"])
def test_reversed_scores_are_refused(cli, tmp_path, rows, ending):
    path = write(tmp_path / "a.csv", as_csv(row._replace(cp=-row.cp) for row in rows))
    cli("convert", path, "--out", f"b.{ending}", "--no-check")
    assert "reversed" in cli("train", f"data.train=b.{ending}", "train.steps=1", status=2).err
