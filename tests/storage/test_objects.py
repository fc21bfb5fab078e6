"""Against a mock of S3 on this machine."""

import io
import shutil
import threading
from types import SimpleNamespace

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from chesseval import PositionVectorIterableDataset
from chesseval.board.positions import Positions
from chesseval.config.data import as_sources
from chesseval.data.corpus import Corpus
from chesseval.errors import DataError
from chesseval.storage import cache
from tests.formats.test_parquet import table
from tests.support import as_csv, assert_rows, read


@pytest.fixture
def store(monkeypatch):
    s3, state = DomainDispatcherApplication(create_backend_app), SimpleNamespace(refusals=0, sent=0, is_public=False)

    def serve(request, respond):
        if state.refusals:
            state.refusals -= 1
            respond("503 Slow Down", [("Content-Length", "0")])
            return []
        if state.is_public and (request.get("HTTP_AUTHORIZATION") or "list-type" in request["QUERY_STRING"]):
            respond("403 Forbidden", [("Content-Length", "0")])
            return []
        body = b"".join(s3(request, respond))
        state.sent += len(body) * ("HTTP_RANGE" in request)
        return [body]

    def put(name, rows):
        table(rows).write_parquet(content := io.BytesIO(), compression="uncompressed", row_group_size=500)
        body = as_csv(rows).encode() if name.endswith(".csv") else content.getvalue()
        client.put_object(Bucket="games", Key=name, Body=body, ACL="public-read")
        return len(body)

    server = make_server("127.0.0.1", 0, serve, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{server.port}", "ALLOW_HTTP": "true", "REGION": "us-east-1"}
    for key, value in (
        settings | {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "EC2_METADATA_DISABLED": "true"}
    ).items():
        monkeypatch.setenv(f"AWS_{key}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    client, state.put = boto3.client("s3"), put
    client.create_bucket(Bucket="games")
    yield state
    server.shutdown()


def test_a_folder_follows_the_rules_of_local_ones(store, rows):
    for name in ("_temporary/0/a.parquet", ".trash/a.parquet", "more/_b.parquet"):
        store.put(f"set/{name}", rows[:9])
    store.put("set/a.parquet", rows[:500])
    store.put("set/more/b.parquet", rows[500:])
    assert_rows(read("s3://games/set"), rows)
    assert_rows(read("s3://games/set/*/*.parquet"), rows[500:])
    batches = PositionVectorIterableDataset("s3://games/set/", batch_size=300)
    assert [len(batch) for batch in batches] == [300] * (len(batches) - 1) + [len(rows) % 300]
    with pytest.raises(DataError, match="absent"):
        read("s3://games/absent.parquet")


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_bytes_are_fetched_once_and_a_replaced_object_is_noticed(store, rows, name):
    size = store.put(name, rows * 5)
    corpus = Corpus(as_sources(f"s3://games/{name}"))
    assert sum(map(len, corpus.read())) == 5 * len(rows) and 0 < store.sent <= size
    store.put(name, rows[::-1] * 5)
    assert_rows(Positions.concat(list(corpus.read())), rows * 5)
    shutil.rmtree(cache.root())
    with pytest.raises(DataError, match=f"{name}: .*changed"):
        list(corpus.read())
    assert_rows(read(f"s3://games/{name}"), rows[::-1] * 5)


def test_a_busy_store_is_asked_again(store, rows):
    store.put("b.parquet", rows)
    store.refusals = 4
    assert_rows(read("s3://games/b.parquet"), rows)
    assert not store.refusals


def test_one_object_of_a_public_bucket_needs_no_right_to_list(store, rows, monkeypatch):
    store.put("a.csv", rows)
    store.is_public = True
    with pytest.raises(DataError, match="AWS_SKIP_SIGNATURE=true"):
        read("s3://games/a.csv")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert_rows(read("s3://games/a.csv"), rows)


def test_datagen_fills_a_store_as_it_does_a_disk(store, cli, trained):
    common = "datagen", "--engine", trained, "--nodes", 30, "--seed", 0, "--shard-size", 100
    for out in ("s3://games/own", "disk"):
        for count in (200, 400):
            cli(*common, "--positions", count, "--out", out)
    assert len(rows := read("s3://games/own")) == 400 and (rows.boards == read("disk").boards).all()
    assert "other settings" in cli(*common, "--positions", 500, "--seed", 1, "--out", "s3://games/own", status=2).err
