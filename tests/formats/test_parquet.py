import io
import os
import sys

import polars as pl
import pyarrow.parquet as pq
import pytest

from chesseval.errors import DataError
from chesseval.formats import parquet
from chesseval.storage import row_groups
from tests.support import assert_rows, read, write


def table(rows):
    columns = {"Eval": [row.cp for row in rows], "FEN": [row.fen for row in rows], "wdl": [row.result for row in rows]}
    return pl.DataFrame(columns | {"extra": [[1, 2]] * len(rows)})


def test_named_columns_are_read_in_partitions(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_ROWS", 100)
    table(rows).write_parquet(tmp_path / "a[0].pq", row_group_size=70)
    assert_rows(read(tmp_path / "a[0].pq"), rows)


def test_bad_rows_and_truncation_are_named(tmp_path, rows):
    table([*rows[:4], rows[4]._replace(fen=None)]).write_parquet(tmp_path / "a")
    with pytest.raises(DataError, match="row 5: the FEN is missing"):
        read(tmp_path / "a")
    with pytest.raises(DataError, match="truncated"):
        read(write(tmp_path / "a", (tmp_path / "a").read_bytes()[:-9]))


def test_a_huge_row_group_is_read_in_parts(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(row_groups, "LARGEST_GROUP", 400)
    monkeypatch.setattr(row_groups, "_REGROUPED", 100)
    monkeypatch.setattr(parquet, "BLOCK_ROWS", 200)
    table(rows).write_parquet(tmp_path / "a")
    sizes, whole = [], pq.ParquetFile.read_row_groups

    def counted(*arguments, **options):
        sizes.append(len(found := whole(*arguments, **options)))
        return found

    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", counted)
    assert_rows(read(tmp_path / "a"), rows)
    assert max(sizes) == 200


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are Unicode")
def test_a_latin_1_name(cli, tmp_path, rows):
    table(rows).write_parquet(content := io.BytesIO())
    cli("convert", write(tmp_path / os.fsdecode(b"caf\xe9.parquet"), content.getvalue()), "--out", "b.csv")
    cli("convert", "b.csv", "--out", out := os.fsdecode(b"d\xe9/\xe9.parquet"))
    assert_rows(read(out), rows)
