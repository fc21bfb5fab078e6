import json

import chess
import chess.engine
import numpy as np
import pytest

from chesseval.board.notation import from_chess
from chesseval.board.positions import Marker
from chesseval.errors import DataError
from tests.formats.writers import SPELT, as_epd, as_jsonl, as_lichess, as_objects, as_plain, for_mover
from tests.support import assert_rows, read, write


def assert_moves(found, rows):
    assert found.move.tolist() == [from_chess(row.board, row.move) for row in rows]


def test_epd_opcodes(tmp_path, rows):
    text = as_epd(rows)
    assert_rows(read(write(tmp_path / "a", text)), rows, fields=4)
    with pytest.raises(DataError, match=f"line {len(rows)}"):
        read(write(tmp_path / "a", text[:-4]))


def test_four_field_fens_with_labels_after_spaces(tmp_path, rows):
    assert_rows(
        read(write(tmp_path / "a", "".join(f"{r.board.epd()} {r.cp} {r.result}\n" for r in rows))), rows, fields=4
    )


def test_lichess_evaluations_come_from_the_deepest_search(tmp_path, rows):
    text = as_lichess(rows)
    found = read(write(tmp_path / "a", text))
    assert_rows(found, rows, ["cp"], fields=4)
    assert_moves(found, rows)
    with pytest.raises(DataError, match=f"line {len(rows)}: .*JSON"):
        read(write(tmp_path / "a", text[:-20]))


def test_lichess_table_has_mates_and_sidelines(tmp_path, rows):
    a, b = rows[0].fen, rows[1].fen
    text = f"fen,line,depth,knodes,cp,mate\n{a},e2e4,20,5,11,\n{a},d2d4,30,5,22,\n{a},c2c4,30,5,3,\n{b},e7e5,9,5,,-2\n"
    found = read(write(tmp_path / "a", text))
    assert found.cp[found.marker != Marker.SIDELINE].tolist() == [22, -31996]


def test_stockfish_plain(tmp_path, rows):
    text = as_plain(rows)
    found = read(write(tmp_path / "a", text), pawn_units=100)
    assert_rows(found, rows)
    assert_moves(found, rows)
    assert len(np.unique(found.game)) == 12
    assert read(tmp_path / "a").cp[5] == pytest.approx(rows[5].cp * 100 / 208)
    for damaged, line in ((text[:-2], 6 * len(rows) - 5), (text.replace("score", "x", 1), 1)):
        with pytest.raises(DataError, match=f"line {line}: a record needs"):
            read(write(tmp_path / "a", damaged))


EPD_LINES = {
    "cdb": (lambda r: f"{r.board.epd()}; cdb eval: {for_mover(r, r.cp)};", ["cp"]),
    "cdb with more": (lambda r: f"{r.fen}; cdb eval: {for_mover(r, r.cp)}, ply: 23; PV: e2e4 e7e5;", ["cp"]),
    "rebel": (lambda r: f"{r.fen}; {r.move} - pgn={r.result if r.board.turn else 1 - r.result} len=163", ["result"]),
    "rebel analysed": (
        lambda r: (
            f"{r.fen}; {r.move} x+ pgn={0.5 + for_mover(r, r.result - 0.5)} len=9; {r.move} - "
            f"sf11={for_mover(r, r.cp)} t=25 nodes=40000"
        ),
        ["cp", "result"],
    ),
    "a time before": (lambda r: f"{r.board.epd()} c0 00'58\"; ce {for_mover(r, r.cp)};", ["cp"]),
    "a time behind": (lambda r: f"{r.board.epd()} ce {for_mover(r, r.cp)}; 00'58\"", ["cp"]),
    "an opcode in a text": (lambda r: f'{r.board.epd()} id "x; ce 5;"; ce {for_mover(r, r.cp)};', ["cp"]),
}


@pytest.mark.parametrize("dialect", EPD_LINES)
def test_epd_dialects(tmp_path, rows, dialect):
    line, labels = EPD_LINES[dialect]
    assert_rows(read(write(tmp_path / "a", "\n".join(map(line, rows)))), rows, labels, fields=4)


@pytest.mark.parametrize(
    ("label", "cp"),
    [("bm #2;", 31997), ("bm #-2; id 7;", -31996), ("; cdb eval: M3;", 31997), ("; cdb eval: -M2;", -31998)],
)
def test_mates_in_epd_are_the_movers(tmp_path, rows, label, cp):
    assert read(write(tmp_path / "a", "".join(f"{r.board.epd()} {label}\n" for r in rows[:2]))).cp.tolist() == [cp, -cp]


@pytest.mark.parametrize("separator", [" ", "; "])
def test_soft_results_are_kept(tmp_path, rows, separator):
    soft = [row._replace(result=row.result if n % 2 else n % 100 / 100) for n, row in enumerate(rows)]
    text = "".join(f"{row.fen}{separator}[{row.result}]\n" for row in soft)
    assert_rows(read(write(tmp_path / "a", text)), soft, ["result"])


@pytest.mark.parametrize(
    "text",
    [
        as_jsonl,
        json.dumps,
        lambda objects: json.dumps({"name": "a [b", "positions": objects, "more": [{"fen": 1}]}, indent=2),
    ],
)
def test_json_objects_are_a_tables_rows(tmp_path, rows, text):
    objects = as_objects(rows)
    objects[3]["score"], objects[4]["result"] = None, SPELT[rows[4].result]
    del objects[0]["result"]
    wanted = [rows[0]._replace(result=np.nan), *rows[1:3], rows[3]._replace(cp=np.nan), *rows[4:]]
    assert_rows(read(write(tmp_path / "folder" / "a.json", text(objects)).parent), wanted)
    with pytest.raises(DataError, match=r"(line|record) \d+: .*JSON"):
        read(write(tmp_path / "a", text(objects)[:-9]))


@pytest.mark.parametrize(
    ("score", "result"), [("score_stm", "result_white"), ("score_white_cp", "result_stm"), ("score_stm_cp", "result")]
)
def test_a_columns_name_gives_its_view(tmp_path, rows, score, result):
    def line(r):
        turned = 0.5 + for_mover(r, r.result - 0.5)
        return f"{r.fen},{for_mover(r, r.cp) if 'stm' in score else r.cp},{turned if 'stm' in result else r.result}\n"

    assert_rows(read(write(tmp_path / "a", f"fen,{score},{result}\n" + "".join(map(line, rows)))), rows)


@pytest.mark.parametrize("squash", [lambda cp: np.tanh(cp / 400), lambda cp: np.clip(cp / 1000, -1, 1)])
def test_normalised_scores_are_refused(tmp_path, rows, squash):
    with pytest.raises(DataError, match="normalised"):
        read(write(tmp_path / "a", "fen,score\n" + "".join(f"{r.fen},{squash(r.cp):.4f}\n" for r in rows)))


@pytest.mark.parametrize(
    "cell",
    [
        lambda r: f",[%eval {r.cp / 100}]",
        lambda r: f",[%clk 0:03:00] [%eval {r.cp / 100}]",
        lambda r: f',"{chess.engine.PovScore(chess.engine.Cp(for_mover(r, r.cp)), r.board.turn)}"',
        lambda r: f"\t{chess.engine.PovScore(chess.engine.Cp(-r.cp), chess.BLACK)}",
    ],
)
def test_scores_that_other_programs_printed_into_a_cell(tmp_path, rows, cell):
    assert_rows(read(write(tmp_path / "a", "".join(f"{r.fen}{cell(r)}\n" for r in rows))), rows, ["cp"])


def test_mates_and_bounds_in_cells(tmp_path, rows):
    cells = "[%eval #-2]", "PovScore(Mate(-2), BLACK)", "cp -27 lowerbound", "cp 8 upperbound", "cp 9"
    found = read(write(tmp_path / "a", "fen|score\n" + "".join(f"{rows[0].fen}|{cell}\n" for cell in cells)))
    assert found.cp.tolist() == [-31996, 31996, -27, 8, 9]
    assert (found.marker == Marker.BOUND).tolist() == [False, False, True, True, False]


def test_json_after_a_remark_is_not_taken_for_a_table(tmp_path, rows):
    with pytest.raises(DataError, match=r"line \d+: this looks like JSON"):
        read(write(tmp_path / "a", "// exported today\n" + json.dumps(as_objects(rows), indent=1)))


def test_a_number_beyond_floats_is_no_score(tmp_path, rows):
    with pytest.raises(DataError, match=r"line 2: .*score"):
        read(write(tmp_path / "a", f"fen,cp\n{rows[0].fen},cp {'9' * 70}\n{rows[1].fen},cp 9\n"))
