import boto3
import polars as pl
import pytest
from moto.server import ThreadedMotoServer

from chesseval import PositionVectorIterableDataset
from chesseval.errors import DataError
from chesseval.formats import parquet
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


def test_a_folder_in_an_object_store(tmp_path, rows, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        settings = {
            "ENDPOINT_URL": endpoint,
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "REGION": "us-east-1",
        }
        for key, value in (settings | {"ALLOW_HTTP": "true", "EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(f"AWS_{key}", value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        store = boto3.client("s3")
        store.create_bucket(Bucket="games")
        for name, part in (("set/a.parquet", rows[:500]), ("set/more/b.parquet", rows[500:])):
            table(part).write_parquet(tmp_path / "part")
            store.upload_file(str(tmp_path / "part"), "games", name)
        assert_rows(read("s3://games/set"), rows)
        batches = PositionVectorIterableDataset("s3://games/set/", batch_size=300)
        assert [len(batch) for batch in batches] == [300] * (len(batches) - 1) + [len(rows) % 300]
        with pytest.raises(DataError, match="absent"):
            read("s3://games/absent.parquet")
    finally:
        server.stop()
