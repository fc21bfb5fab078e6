import bz2
import gzip
import lzma
import re

import chess
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chesseval.errors import DataError
from chesseval.formats.tables.quick import split_quickly
from chesseval.storage.streams import zstd
from tests.support import as_csv, assert_rows, read, write

START = chess.STARTING_FEN
SPELT = {1.0: "1-0", 0.5: "1/2-1/2", 0.0: "0-1"}


def pawns(row, mark="."):
    return f"{row.cp / 100:+.2f}".replace(".", mark)


LAYOUTS = {
    "header": ("fen,cp,result\n", lambda r: f"{r.fen},{r.cp},{r.result}"),
    "other names and order": ("Id,Outcome,Notes,Evaluation,FEN\n", lambda r: f'7,{r.result},"a, b",{r.cp:+},{r.fen}'),
    "title rows": ("My games\n\nexported today,,\nfen,score,wdl\n", lambda r: f"{r.fen},{r.cp},{r.result}"),
    "R's row names": ('"fen","cp","result"\n', lambda r: f'"1","{r.fen}",{r.cp},{r.result}'),
    "numbered header": ("0,1,2\n", lambda r: f"{r.fen},{r.cp},{r.result}"),
    "result first": ("", lambda r: f"{r.fen},{r.result},{r.cp}"),
    "fen last": ("", lambda r: f"{r.cp}\t{SPELT[r.result]}\t{r.fen}"),
    "bullet text": ("", lambda r: f"{r.fen} | {r.cp} | {r.result}"),
    "spaces": ("", lambda r: f"{r.fen} cp {r.cp} {SPELT[r.result]}"),
    "brackets": ("", lambda r: f"{r.fen} [{r.result}] {r.cp}"),
    "pawns": ("", lambda r: f"{r.fen},{pawns(r)},{r.result}"),
    "decimal commas": ("", lambda r: f"{r.fen};{pawns(r, ',')};{str(r.result).replace('.', ',')};"),
    "quoted decimal commas": ("", lambda r: f'{r.fen},"{pawns(r, ",")}",{r.result}'),
    "typographic minus": ("", lambda r: f"{r.fen},{r.cp},{r.result}".replace(",-", ",−")),
    "signed results": ("", lambda r: f"{r.fen},{r.cp},{2 * r.result - 1:.0f}"),
    "points": ("", lambda r: f"{r.fen},{r.cp}.0,{2 * r.result:.0f}"),
    "blank lines": ("\n", lambda r: f"{r.fen},{r.cp},{r.result}\n\n,,\n# a remark"),
    "repeated headers": ("", lambda r: f"\ufeffFEN,cp,result\n{r.fen},{r.cp},{r.result}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_rows(tmp_path, rows, layout):
    top, line = LAYOUTS[layout]
    assert_rows(read(write(tmp_path / "data", top + "".join(line(row) + "\n" for row in rows))), rows)


ENCODINGS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-be"),
    "no last newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
    "zstd": lambda text: zstd.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings_give_the_same_rows(tmp_path, rows, encoding):
    assert_rows(read(write(tmp_path / "a[1].csv", ENCODINGS[encoding](as_csv(rows)))), rows)


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "bzip2", "xz"])
def test_a_truncated_archive_is_an_error(tmp_path, rows, encoding):
    with pytest.raises(DataError, match=r"cut\.csv.*truncated"):
        read(write(tmp_path / "cut.csv", ENCODINGS[encoding](as_csv(rows))[:-30]))


@pytest.mark.parametrize("lost", [2, 3, 4, 5, 6, 20])
def test_a_file_cut_in_its_last_line_is_an_error(tmp_path, rows, lost):
    with pytest.raises(DataError, match=f"line {len(rows)}"):
        read(write(tmp_path / "cut.csv", as_csv(rows)[:-lost]))


def test_mates_markers_and_absent_labels(tmp_path):
    cells = ["#3", "#-3", "mate 1", "-M2", "mate 0", "32002", "", "NaN", "99999"]
    found = read(write(tmp_path / "a.csv", "fen,cp,result\n" + "".join(f"{START},{cell},\n" for cell in cells)))
    np.testing.assert_array_equal(found.cp, [31995, -31994, 31999, -31996, -32000, np.nan, np.nan, np.nan, 32767])
    assert np.isnan(found.result).all()


def test_labels_for_the_side_to_move_are_turned_but_a_spelt_result_is_not(tmp_path):
    black = START.replace(" w ", " b ")
    found = read(
        write(tmp_path / "a.csv", f"{black},30,2\n{black},30,1-0\n{black},30,win\n"), score_pov="stm", result_pov="stm"
    )
    assert (found.cp.tolist(), found.result.tolist()) == ([-30] * 3, [0, 1, 0])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{START},abc,1.0", "score"),
        (f"{START},inf,1.0", "score"),
        (f"{START},5,1.7", "result"),
        (f"{START},5,2", "result"),
        (f"{START},5", "fields"),
        (f"{START},5,1.0,9", "fields"),
        (f"{START},5\n{START},5,1.0,9", "fields"),
        (f'{START},"5,1.0', "quote"),
        ("8/8/8/8/8/8/8/8 w - - 0 1,5,1.0", "king"),
        ("nonsense,5,1.0", "piece"),
    ],
)
@pytest.mark.parametrize("at", [0, 700])
def test_a_bad_row_is_named_or_skipped(tmp_path, rows, line, cause, at):
    path = write(tmp_path / "bad.csv", as_csv(rows[:at]) + line + "\n" + as_csv(rows[at:]))
    with pytest.raises(DataError, match=rf"bad\.csv, line {at + 1}: .*{cause}"):
        read(path)
    assert_rows(read(path, skip_bad_rows=True), rows)


def test_lines_are_counted_and_results_inferred_across_blocks(tmp_path):
    body = "fen,cp,result\n" + f"{START},35,1\n" * 40_000 + f"{START},35,2\n"
    assert read(write(tmp_path / "long.csv", body)).result[[0, -1]].tolist() == [0.5, 1]
    with pytest.raises(DataError, match="line 40003"):
        read(write(tmp_path / "long.csv", body + "x,1,1\n"))


def test_a_shard_without_evidence_follows_its_source(tmp_path):
    write(tmp_path / "set/a.csv", f"{START},1,1\n{START},2,0\n")
    write(tmp_path / "set/b.csv", f"{START},0.35,2\n")
    found = read(tmp_path / "set")
    assert (found.cp.tolist(), found.result.tolist()) == ([100, 200, 35], [0.5, 0, 1])


@pytest.mark.parametrize(
    ("line", "option", "settled"),
    [
        (lambda r: f"{r.fen},{r.cp},{r.result:.0f}", "result_coding", {"result_coding": "unit"}),
        (lambda r: f'{r.fen},"{r.cp:,}",{r.result}', "decimal", {"decimal": "point"}),
        (lambda r: f"{r.fen},{r.cp if r.game % 2 else pawns(r)},{r.result}", "pawn_units", {"pawn_units": 1}),
        (lambda r: f"{r.fen},{r.cp},{r.cp // 2},{r.result}", "columns", {"columns": ["fen", "cp", "skip", "result"]}),
    ],
)
def test_two_readings_stop_and_name_the_option(tmp_path, rows, line, option, settled):
    path = write(tmp_path / "open.csv", "".join(line(row) + "\n" for row in rows))
    with pytest.raises(DataError, match=option):
        read(path)
    assert len(read(path, **settled)) == len(rows)


def test_unquoted_decimal_commas_under_a_header_are_refused(tmp_path, rows):
    with pytest.raises(DataError, match="line up"):
        read(write(tmp_path / "a.csv", "fen,eval\n" + "".join(f"{row.fen},{pawns(row, ',')}\n" for row in rows)))


def test_an_endless_line_is_refused(tmp_path, rows):
    with pytest.raises(DataError, match="longer than 8 MiB"):
        read(write(tmp_path / "a.csv.zst", zstd.compress(as_csv(rows).encode() + b"x" * 20_000_000)))


@given(st.data())
def test_the_quick_way_reads_what_the_general_one_does(data):
    numbers = st.from_regex(r" ?[+-]?[0-9]{0,7}(\.[0-9]{0,7})? ?", fullmatch=True)
    cells = data.draw(
        st.lists(st.tuples(numbers, numbers | st.sampled_from(["1-0", "1e1", "1,1"])), min_size=1, max_size=3)
    )
    text = "".join(f"x,{chess.STARTING_FEN},{cp},{result}\r\n" for cp, result in cells).encode()
    layout = {"separator": ",", "width": 4, "roles": {"fen": 1, "cp": 2, "result": 3}}
    if quick := split_quickly(text, len(cells), layout):
        for found, spelt in zip((quick.cp, quick.result), zip(*cells, strict=True), strict=True):
            np.testing.assert_array_equal(found, [np.float32(cell.strip() or "nan") for cell in spelt])
        assert {text[start:end].decode() for start, end in zip(*quick[:2], strict=True)} == {chess.STARTING_FEN}
    else:
        assert any(not re.fullmatch(r" ?([+-]?\d+(\.\d+)?)? ?", cell) for row in cells for cell in row)
