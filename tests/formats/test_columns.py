"""No column or key is taken for a label, or left out as one, without a word."""

import json

import numpy as np
import polars as pl
import pytest

from chesseval.errors import DataError
from tests.formats.writers import SPELT, for_mover
from tests.support import assert_rows, read, write

MATES = [3, -2, 1, -1, 7]
MATE_SCORES = [31995, -31996, 31999, -31998, 31987]


def saved(folder, kind, columns):
    """A table in one of the formats that have named columns."""
    records, path = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], folder / "a"
    if kind == "parquet":
        pl.DataFrame(columns).write_parquet(path)
    elif kind == "csv":
        pl.DataFrame(columns).write_csv(path)
    elif kind == "epd":
        lines = (";".join(f"{k}:{v}" if n else v for n, (k, v) in enumerate(x.items())) for x in records)
        write(path, "\n".join(lines))
    else:
        write(path, json.dumps(records, indent=1) if kind == "json" else "\n".join(map(json.dumps, records)))
    return path


@pytest.fixture(params=["csv", "parquet", "json", "jsonl", "epd"])
def table(request, tmp_path, rows):
    """Saves the rows' FENs with further columns, each a list or a function of a row."""

    def save(**columns):
        made = {name: list(map(x, rows)) if callable(x) else x for name, x in columns.items()}
        return saved(tmp_path, request.param, {"fen": [row.fen for row in rows]} | made)

    return save


def cp(row):
    return row.cp


def result(row):
    return row.result


def rating(row):
    return 800 + len(row.fen) * 7 + row.game


@pytest.mark.parametrize(
    ("score", "outcome"),
    [("stockfish_cp", "result"), ("sf16Eval", "final_result"), ("search_score", "label"), ("Bewertung", "Ergebnis")],
)
def test_names_that_suggest_a_label_are_read(table, rows, score, outcome):
    assert_rows(read(table(rating=rating, **{score: cp, outcome: result})), rows)


@pytest.mark.parametrize("name", ["Rating", "nodes", "cp_loss", "ply"])
def test_another_number_is_no_label_and_is_named(cli, table, name):
    path = table(**{name: rating})
    found = read(path)
    assert np.isnan(found.cp).all() and np.isnan(found.result).all()
    assert name in cli("convert", path, "--out", "b.csv").err


def test_a_header_without_any_usual_name_is_still_a_header(tmp_path, rows):
    text = "code,start_fen,difficulty\n" + "".join(f"x,{row.fen},{rating(row)}\n" for row in rows)
    with pytest.raises(DataError, match="difficulty"):
        read(write(tmp_path / "a.csv", text))


@pytest.mark.parametrize(
    ("doubtful", "columns"),
    [
        ("q", {"q": cp, "result": result}),
        ("z", {"cp": cp, "z": result}),
        ("puzzle_score", {"puzzle_score": rating}),
        ("eval_after", {"eval_after": cp, "result": result}),
        ("sf_cp", {"sf_cp": lambda row: f"({abs(row.cp)})", "result": result}),
        ("lc0_cp", {"sf_cp": cp, "lc0_cp": cp}),
        ("score_type", {"score": cp, "score_type": rating}),
        ("pov", {"score": cp, "pov": lambda row: "white" if row.board.turn else "black"}),
    ],
)
def test_a_column_that_may_be_or_change_a_label_is_asked_about(table, doubtful, columns):
    with pytest.raises(DataError, match=doubtful):
        read(table(**columns))


def test_a_second_score_is_named(cli, table, rows):
    path = table(score=cp, static_eval=lambda row: row.cp + 9, result=result)
    assert "'static_eval' looks like a second score" in cli("inspect", path).out
    assert_rows(read(path), rows)


@pytest.mark.parametrize("columns", ["fen,skip,cp,result", "cp:q,result:z"])
def test_columns_are_given_by_place_or_by_name(cli, table, rows, columns):
    cli("convert", table(cp=rating, q=cp, z=result), "--columns", columns, "--out", "b.csv")
    assert_rows(read("b.csv"), rows)


def test_a_column_can_give_the_point_of_view(table, rows):
    assert_rows(read(table(score=lambda row: for_mover(row, row.cp), pov=lambda _: "stm")), rows, ["cp"])


@pytest.mark.parametrize(
    ("name", "words"),
    [("score_type", ("cp", "mate")), ("kind", ("cp", "mate")), ("mate", (0, 1)), ("is_mate", (False, True))],
)
def test_a_type_or_a_flag_makes_a_score_a_mate(table, rows, name, words):
    others = [row.cp for row in rows[5:]]
    found = read(table(score=MATES + others, **{name: [words[1]] * 5 + [words[0]] * len(others)}))
    assert found.cp.tolist() == MATE_SCORES + others


def test_a_flagged_large_score_keeps_its_side_and_an_ordinary_one_is_refused(table, rows):
    others, flags = [row.cp for row in rows[2:]], [1, 1] + [0] * (len(rows) - 2)
    assert read(table(score=[-10_000, 31_990, *others], mate=flags)).cp[:2].tolist() == [-30_000, 31_990]
    with pytest.raises(DataError, match="flagged as a mate"):
        read(table(score=[450, -450, *others], mate=flags))


def test_a_mate_column_with_distances_is_no_flag_and_its_zeros_are_no_mates(tmp_path, rows):
    cells = ["450,1", ",-2", "35,0", ",0"]
    found = read(write(tmp_path / "a", "fen,cp,mate\n" + "".join(f"{rows[0].fen},{cell}\n" for cell in cells)))
    np.testing.assert_array_equal(found.cp, [31999, -31996, 35, np.nan])


def test_a_type_is_found_without_a_header(tmp_path, rows):
    lines = [f"{row.fen},mate,{n},{row.result}\n" for row, n in zip(rows, MATES, strict=False)]
    lines += [f"{row.fen},cp,{row.cp},{row.result}\n" for row in rows[5:]]
    assert read(write(tmp_path / "a", "".join(lines))).cp[:5].tolist() == MATE_SCORES


@pytest.mark.parametrize(
    ("name", "cells"), [("bound", ("exact", "lower")), ("upperbound", (False, True)), ("multipv", (1, 2))]
)
def test_bounds_and_later_lines_are_dropped_as_unquiet(cli, table, rows, name, cells):
    path = table(cp=cp, result=result, **{name: [cells[n % 2] for n in range(len(rows))]})
    cli("convert", path, "--filter", "drop_markers=true", "--out", "b.csv")
    assert_rows(read("b.csv"), rows[::2])


def test_of_a_positions_moves_only_the_best_scores_it(cli, tmp_path, rows):
    chosen = [row for row in rows[::9] if row.board.legal_moves.count() > 2]
    text = "fen,move,eval\n" + "".join(
        f"{row.fen},{move},{row.cp - for_mover(row, loss)}\n"
        for row in chosen
        for move, loss in zip(row.board.legal_moves, (60, 0, 200), strict=False)
    )
    cli("convert", write(tmp_path / "a", text), "--filter", "drop_markers=true", "--out", "b.csv")
    assert_rows(read("b.csv"), chosen, ["cp"])


def test_a_label_inside_an_inner_object_is_named(tmp_path, rows):
    records = ({"fen": row.fen, "analysis": {"cp": row.cp}, "result": row.result} for row in rows)
    with pytest.raises(DataError, match="analysis"):
        read(write(tmp_path / "a", "\n".join(map(json.dumps, records))))


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        (lambda r: f"{r.fen};score:{r.cp};eval:{r.cp + 5};qs:7;outcome:{r.result}", ["cp", "result"]),
        (lambda r: f'{r.board.epd()} eval {r.cp}; result "{SPELT[r.result]}";', ["cp", "result"]),
        (lambda r: f"{r.fen} | result = {r.result} | cp = {r.cp}", ["cp", "result"]),
        (lambda r: f"{r.board.epd()} c9 {SPELT[r.result]}", ["result"]),
        (lambda r: f'{r.board.epd()} bm e4; c8 "10 6"; c9 "{r.move} e2e4";', []),
    ],
)
def test_epd_operations_by_their_names(tmp_path, rows, line, labels):
    assert_rows(read(write(tmp_path / "a", "\n".join(map(line, rows)))), rows, labels, fields=4)


@pytest.mark.parametrize(
    ("idle", "searched"),
    [("d=1, mt=00:00:00, n=0, wv=0.00,", "d=20, mt=00:00:09, n=77, wv=0.50,"), ("0.00/1 0", "+0.50/20 9")],
)
def test_an_idle_zero_is_a_book_move_only_until_its_side_has_searched(tmp_path, idle, searched):
    text = (
        f'[Result "1-0"]\n\n1. e4 {{{idle}}} e5 {{{idle}}} 2. Nf3 {{{searched}}} Nc6 {{{idle}}} 3. Bb5 {{{idle}}} 1-0\n'
    )
    np.testing.assert_array_equal(read(write(tmp_path / "a.pgn", text)).cp, [np.nan, np.nan, 50, np.nan, 0])
