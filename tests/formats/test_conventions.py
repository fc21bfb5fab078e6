"""A convention is settled over all the files of a source, and an assumed unit is checked against material."""

import json
from pathlib import Path

import numpy as np
import pytest

from chesseval.errors import DataError
from tests.support import VAL, as_csv, assert_rows, read, shared, write


def signed(rows, header=""):
    return header + "".join(f"{row.fen},{row.cp},{2 * row.result - 1:.1f}\n" for row in rows)


@pytest.mark.parametrize("header", ["", "fen,cp,result\n"])
def test_a_shard_without_a_loss_follows_the_signed_results_of_its_folder(tmp_path, rows, header):
    no_losses = [row for row in rows if row.result > 0]
    write(tmp_path / "set/a.csv", signed(rows))
    write(tmp_path / "set/b.csv", signed(no_losses, header))
    assert_rows(read("set"), rows + no_losses)


def test_a_validation_file_without_a_loss_follows_the_training_data(train, csv, tmp_path, rows):
    no_losses = [row for row in rows if row.result > 0]
    write(csv, signed(rows))
    losses = [
        train(name, f"data.val={write(tmp_path / f'{name}.csv', text)}")["val"]["result_loss"]
        for name, text in (("signed", signed(no_losses)), ("plain", as_csv(no_losses)))
    ]
    assert losses[0] == losses[1]


def test_files_that_disagree_are_named_and_leave_a_third_open(cli, tmp_path, rows):
    write(tmp_path / "set/a.csv", signed(rows))
    write(tmp_path / "set/b.csv", as_csv(rows))
    assert "a.csv has results from -1 to 1, but set/b.csv has results from 0 to 1" in cli("inspect", "set").out
    assert_rows(read("set"), rows + rows)
    write(tmp_path / "set/c.csv", signed(row for row in rows if row.result > 0))
    with pytest.raises(DataError, match=r"c\.csv.*a\.csv.*b\.csv.*result_coding"):
        read("set")


def test_scores_show_that_a_lone_files_zeros_are_draws(tmp_path, rows):
    level = [row._replace(cp=n % 41 - 20, result=0.5) for n, row in enumerate(rows[:400])]
    won = [row._replace(cp=300 + n, result=1.0) for n, row in enumerate(rows[400:800])]
    with pytest.raises(DataError, match="result_coding"):
        read(write(tmp_path / "a.csv", signed(level + won)))
    lost = [row._replace(cp=-300, result=0.0) for row in level]
    assert_rows(read(write(tmp_path / "a.csv", as_csv(lost + won))), lost + won)


@pytest.mark.parametrize(
    ("ordinary", "odd"),
    [
        (lambda cp: cp, lambda n: f'"{1001 + 7 * n:,}"'),  # thousands separators alone look like pawns
        (lambda cp: cp, lambda n: f"{n % 7}.5"),
        (lambda cp: cp / 100, lambda n: 100 + n),
    ],
)
def test_a_small_shard_is_not_read_in_another_unit_than_its_folder(tmp_path, rows, ordinary, odd):
    write(tmp_path / "set/a.csv", "".join(f"{row.fen},{ordinary(row.cp)}\n" for row in rows))
    write(tmp_path / "set/b.csv", "".join(f"{row.fen},{odd(n)}\n" for n, row in enumerate(rows[:20])))
    with pytest.raises(DataError, match=r"b\.csv.*pawn_units"):
        read("set")


def binpack_in(cli, units, path):
    """The embedded validation games, stored with so many units to the pawn, as another program would leave them."""
    cli("convert", VAL, "--pawn-units", 100 * 208 / units, "--out", "made/a.binpack")
    return write(Path(path), Path("made/a.binpack").read_bytes())


def scale_of(found):
    return np.abs(found.cp).sum() / np.abs(read(VAL).cp).sum()


@pytest.mark.parametrize("units", [100, 208, 361, 600])
def test_a_binpacks_unit_follows_what_material_is_worth_in_it(cli, units):
    path = binpack_in(cli, units, "a.binpack")
    assert scale_of(read(path)) == pytest.approx(1, abs=0.06)
    assert ("material" in cli("convert", path, "--out", "a.csv").err) == (units != 208)
    assert scale_of(read(path, pawn_units=208)) == pytest.approx(units / 208, abs=0.06)


def test_a_binpack_in_another_unit_than_its_folder_gets_its_own(cli):
    for number, units in enumerate((208, 208, 208, 361)):
        binpack_in(cli, units, f"set/{number}.binpack")
    assert scale_of(read("set")) == pytest.approx(4, abs=0.06)


def test_a_binpack_that_convert_wrote_keeps_its_scores_whatever_their_scale(cli):
    cli("convert", VAL, "--pawn-units", 50, "--out", "a.binpack")
    assert scale_of(read("a.binpack")) == pytest.approx(2, abs=0.01)


def test_a_net_is_tested_in_the_unit_that_it_was_trained_in(cli, train):
    path = binpack_in(cli, 600, "a.binpack")
    train("run", f"data.train={path}")
    (units,) = json.loads(Path("run/net.bin.json").read_text())["provenance"]["assumed_units"].values()
    assert f" {units:g} to the pawn" in cli("test", "run", binpack_in(cli, 700, "b.binpack")).err


@pytest.mark.parametrize(("name", "units"), [("selfplay/valid.binpack", 361), ("samples/small.binpack", 208)])
def test_real_binpacks_are_read_in_their_units(name, units):
    np.testing.assert_array_equal(read(shared(name)).cp, read(shared(name), pawn_units=units).cp)
