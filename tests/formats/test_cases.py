"""Small files in the conventions of public programs, each with the rows or the message that it must give."""

import json

import polars as pl
import pytest

from chesseval.cli.main import main
from tests.support import ROOT, shared

FOLDERS = [ROOT.parent / "shared" / name for name in ("cases", "cases-2")]
CASES = [
    pytest.param(folder.name, name, wanted, id=name)
    for folder in FOLDERS
    if folder.exists()
    for name, wanted in json.loads((folder / "expected.json").read_text()).items()
    if "book" not in wanted
]


def labelled(rows):
    return [(fen.split()[:2], cp, result) for fen, cp, result in rows if (cp, result) != (None, None)]


@pytest.mark.parametrize(("folder", "name", "wanted"), CASES)
def test_a_case(capsys, folder, name, wanted):
    status = main(["convert", str(shared(f"{folder}/{name}")), "--out", "out.csv", *wanted.get("flags", [])])
    message = capsys.readouterr().err
    if "rows" not in wanted:
        assert status == 2 and any(word.lower() in message.lower() for word in wanted["message"])
        return
    assert status == 0, message
    schema = {"fen": pl.String, "cp": pl.Float64, "result": pl.Float64}
    found, rows = labelled(pl.read_csv("out.csv", has_header=False, schema=schema).rows()), labelled(wanted["rows"])
    assert [row[0] for row in found] == [row[0] for row in rows]
    for place, tolerance in ((1, 1), (2, 0.01)):
        assert [row[place] for row in found] == pytest.approx([row[place] for row in rows], abs=tolerance)
