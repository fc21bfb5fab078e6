"""`eval` on games, on rows with ids and on two nets, and `test` on suites."""

import json
from pathlib import Path

import chess
import chess.pgn
import numpy as np
import polars as pl
import pytest
from PIL import Image

from chesseval import load
from tests.support import random_net, read, stockfish, write

pytestmark = pytest.mark.slow

GAMES = """[White "M\xfcller"]
[Black "B"]
[Result "1-0"]

1. e4 {[%eval 0.3] [%clk 0:01:00]} e5 (1... c5 {Sicilian}) 2. Qh5 $6 Nc6 3. Bc4 Nf6 {[%eval #1]} 4. Qxf7# 1-0

[FEN "r3k2r/8/8/8/8/8/6p1/R3K2R b KQkq - 0 30"]
[Result "*"]

30... O-O-O {+2.50/9} 31. -- gxh1=Q+ *
""".encode("latin-1")
SUITE = """# Mates in one, and a pawn that must not be taken.
6k1/5ppp/8/8/8/8/8/R3K3 w - - bm Ra8#; id "mate.001";
r3k3/8/8/8/8/8/5PPP/6K1 b - - bm a8a1!, Ra2; id "mate.002";
6k1/5ppp/8/8/8/8/8/R3K3 w - - bm Ra2; id "wrong 1";
4k3/8/2p5/3p4/8/8/3Q4/4K3 w - - am Qxd5; id "avoid.001";
"""


def records(output):
    return [json.loads(line) for line in output.out.splitlines()]


def games_in(path):
    with Path(path).open(encoding="latin-1") as file:
        return list(iter(lambda: chess.pgn.read_game(file), None))


def test_a_game_shows_every_position_beside_the_files_scores(cli, trained):
    found = records(cli("eval", trained, write(Path("a.pgn"), GAMES), "--json"))
    nodes = [node for game in games_in("a.pgn") for node in (game, *game.mainline())]
    assert [x["fen"] for x in found] == [node.board().fen() for node in nodes]
    assert [x["move"] for x in found] == [node.san() if node.parent else None for node in nodes]
    assert [x["cp"] for x in found] == pytest.approx(load(trained).evaluate(x["fen"] for x in found), abs=0.01)
    labels = {(x["game"], x["ply"]): x["label"] for x in found if "label" in x}
    assert labels == {(1, 1): 30, (1, 6): 31999, (2, 59): -250} and found[7]["ending"] == "checkmate"
    lines = [line.split() for line in cli("eval", trained, "--file", "a.pgn").out.splitlines()]
    assert ["1.", "e4", f"{found[1]['cp']:+.0f}", "+30"] in lines
    assert ["3...", "Nf6", f"{found[6]['cp']:+.0f}", "#1"] in lines


def test_a_searched_game_is_written_back_whole_and_plotted(cli, trained):
    options = "--depth", 3, "--out", "b.pgn", "--plot", "b.png", "--json"
    found = records(cli("eval", trained, write(Path("a.pgn"), GAMES), *options))
    assert (found[6]["search_cp"], found[6]["best_move"]) == (31999, "Qxf7#")
    assert found == records(cli("eval", trained, "a.pgn", "--depth", 3, "--workers", 1, "--json"))
    first, second = games_in("b.pgn")
    scores = [node.eval().white() for node in (first, *first.mainline())]
    assert [x.score() for x in scores[:6]] == [x["search_cp"] for x in found[:6]]
    assert [x.mate() for x in scores[6:]] == [1, 0] and second.end().eval().white().score() < -500
    assert first.headers["White"] == "M\xfcller" and first.next().clock() == 60
    assert first.next().variations[1].comments == ["Sicilian"] and b"$6" in Path("b.pgn").read_bytes()
    assert read("b.pgn").cp[:7].tolist() == [x["search_cp"] for x in found[:7]]
    assert np.array(Image.open("b.png")).std() > 10


def test_a_game_that_python_chess_cannot_read_keeps_its_moves(cli, trained):
    write(Path("a.pgn"), '[White "A"]\n\n1. e4 e5 2. \u2658f3 \u265ec6 3. Bb5 1\u20130\n')
    cli("eval", trained, "a.pgn", "--out", "b.pgn")
    assert [node.san() for node in games_in("b.pgn")[0].mainline()] == ["e4", "e5", "Nf3", "Nc6", "Bb5"]


def test_nothing_is_written_over_the_games_or_after_a_fault(cli, trained, csv):
    assert "one of the inputs" in cli("eval", trained, write(Path("a.pgn"), GAMES), "--out", "a.pgn", status=2).err
    write(Path("a.pgn"), GAMES + b"\n1. e4 Ke4 *\n")
    assert "a.pgn, line 12" in cli("eval", trained, "a.pgn", "--out", "b.pgn", status=2).err
    assert "no positions" in cli("eval", trained, write(Path("empty.csv"), "fen,cp\n"), status=2).err
    assert "only PGN" in cli("eval", trained, csv, "--out", "b.pgn", status=2).err
    assert "no such file" in cli("eval", trained, "absent.pgn", status=2).err and not Path("b.pgn").exists()
    cli("eval", trained, "a.pgn", "--out", "b.pgn", "--skip-bad-rows")
    assert len(games_in("b.pgn")) == 2


@pytest.mark.parametrize("ending", ["csv", "epd", "jsonl", "json", "parquet"])
def test_a_row_keeps_its_id_and_label(cli, trained, rows, ending):
    some, path = rows[:40], Path(f"a.{ending}")
    table = pl.DataFrame([{"id": f"row, {n}", "fen": row.fen, "cp": row.cp} for n, row in enumerate(some)])
    table[3, "fen"] = "8/8/8/8/8/8/8/9 w - - 0 1"
    if ending == "epd":
        signs = [1 if row.board.turn else -1 for row in some]
        lines = (
            f'{fen} ce {cp * sign}; id "{name}";\n\n' for (name, fen, cp), sign in zip(table.rows(), signs, strict=True)
        )
        write(path, "".join(lines))
    else:
        getattr(table, f"write_{ending.replace('jsonl', 'ndjson')}")(path)
    found = records(cli("eval", trained, path, "--json", "--skip-bad-rows"))
    assert [(x["id"], x["label"]) for x in found] == [(f"row, {n}", row.cp) for n, row in enumerate(some) if n != 3]
    assert cli("eval", trained, path, "--skip-bad-rows").out.endswith(f"label {some[-1].cp:+}  id row, 39\n")


def test_two_nets_show_where_they_disagree_most(cli, trained, csv, rows):
    random_net("simple").save(Path("other.pt"))
    fens = [row.fen for row in rows]
    a, b = (1 / (1 + np.exp(-np.array(load(net).evaluate(fens)) / 400)) for net in (trained, "other.pt"))
    found = records(cli("eval", trained, "other.pt", csv, csv, "--top", 4, "--json"))
    assert [x["fen"] for x in found] == [fens[row] for row in np.argsort(-np.abs(a - b))[:4]]
    assert found[0]["gap"] == pytest.approx(np.abs(a - b).max(), abs=1e-4)
    assert "differ by 0 centipawns" in cli("eval", trained, trained / "checkpoints/last.pt").out


@pytest.mark.parametrize("player", ["net", "engine"])
def test_a_suite_is_counted_by_id(cli, trained, player):
    arguments = "test", trained if player == "net" else stockfish(), write(Path("a.epd"), SUITE), "--nodes", 3000
    report = cli(*arguments, "--json").json
    assert (report["solved"], report["positions"]) == (3, 4)
    assert [x["id"] for x in report["rows"] if not x["solved"]] == ["wrong 1"]
    assert {name: x["solved"] for name, x in report["groups"].items()} == {"mate": 2, "wrong": 0, "avoid": 1}
    assert [(x["move"], x["cp"]) for x in report["rows"][:2]] == [("Ra8#", 31999), ("Ra1#", -31999)]
    assert "solved 3 of 4 positions" in cli(*arguments).out


def test_a_suite_is_told_from_labelled_rows_and_its_faults_are_named(cli, trained, csv):
    assert cli("test", trained, write(Path("a.epd"), SUITE), "--json").json["solved"] == 3
    assert "cp_loss" in cli("test", trained, write(Path("b.epd"), SUITE.replace("; id", "; ce 50; id")), "--json").json
    assert "bm or am" in cli("test", trained, csv, "--nodes", 10, status=2).err
    write(Path("a.epd"), SUITE.replace("Qxd5", "Qxd6"))
    assert "a.epd, line 5: 'Qxd6' is no legal move" in cli("test", trained, "a.epd", status=2).err
    assert cli("test", trained, "a.epd", "--depth", 2, "--skip-bad-rows", "--json").json["positions"] == 3


def test_each_field_of_a_report_has_a_caption(cli, trained, csv):
    lines = cli("test", trained, csv).out.splitlines()
    assert len(lines) == 13 and all(len(line.split()) > 4 for line in lines)
