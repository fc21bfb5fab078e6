"""Against a mock of Hugging Face's hub, and of the web server behind it, on this machine."""

import gzip
import json
import os
import time
from pathlib import Path

import pytest

from chesseval.config.data import as_sources
from chesseval.data.corpus import Corpus
from chesseval.errors import DataError
from chesseval.formats.writers import encode
from chesseval.storage import cache, remote, web
from tests.data.test_pieces import chunked_games
from tests.storage.mock_hub import DATA_SET, mock_hub
from tests.support import ROOT, as_csv, assert_rows, positions_of, python, read, write

HUB = f"hf://datasets/{DATA_SET}"


@pytest.fixture
def hub(monkeypatch):
    with mock_hub() as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}
        for name, value in (settings | {"HF_HOME": str(Path("hub").absolute()), "HF_TOKEN": "secret"}).items():
            monkeypatch.setenv(name, value)
        hub.token = "secret"
        yield hub


def test_a_data_set_is_read_as_a_folder_a_glob_or_a_file(hub, rows, monkeypatch):
    first, second = (as_csv(part).encode() for part in (rows[:500], rows[500:]))
    hub.files = {"data/a b.csv": first, "data/more/c.csv.gz": gzip.compress(second)}
    hub.files |= {"README.md": b"# Games", ".gitattributes": b"*.gz filter=lfs"}
    assert_rows(read(HUB), rows)
    assert_rows(read(f"{HUB}@main/data/*/*.gz"), rows[500:])
    assert_rows(read(f"{HUB}/data/a b.csv"), rows[:500])
    assert not hub.leaked_tokens
    for uri, cause in ((f"{HUB}/absent.csv", "no such object"), ("hf://games", "is written hf://datasets/")):
        with pytest.raises(DataError, match=cause):
            read(uri)
    monkeypatch.setenv("HF_TOKEN", "wrong")
    with pytest.raises(DataError, match="needs HF_TOKEN"):
        read(HUB)


def test_an_address_may_have_escapes_a_query_and_a_weak_tag(hub, rows, cli):
    hub.files["a b.csv"] = as_csv(rows).encode()
    assert_rows(read(uri := f"{hub.files_url}/a%20b.csv?download=true"), rows)
    cli("train", f"data.train={uri}", "train.steps=1", "model.hidden=8", "train.dashboard=false")


def test_nothing_is_fetched_twice_and_an_expired_address_is_renewed(hub, rows, monkeypatch):
    monkeypatch.setattr(remote, "PAGE_BYTES", 1 << 14)
    monkeypatch.setattr("chesseval.formats.records.BLOCK_RECORDS", 1000)
    hub.files["a.bf"] = content = encode(positions_of(rows * 40), ".bf")
    corpus = Corpus(as_sources(f"{HUB}/a.bf"))
    assert hub.sent < len(content) / 2 and hub.resolved == 1
    hub.signature += 1
    for _ in range(2):
        assert sum(map(len, corpus.read())) == len(read(f"{HUB}/a.bf")) == 40 * len(rows)
    assert len(content) <= hub.sent <= len(content) + 3 and hub.resolved < hub.requests / 3

    write(next(cache.root().glob("*/1")), b"cut short")
    assert len(read(f"{HUB}/a.bf")) == 40 * len(rows)
    hub.files["a.bf"] = content[:3200]
    assert len(read(f"{HUB}/a.bf")) == 100 and len(list(cache.root().iterdir())) == 1


def test_the_start_of_a_large_binpack_is_all_that_is_fetched(hub, monkeypatch):
    monkeypatch.setattr(remote, "PAGE_BYTES", 1 << 16)
    hub.files["a.binpack"] = content = chunked_games(2000) * 600
    assert 0 < sum(len(rows) for rows in Corpus(as_sources({"path": HUB, "max_bytes": 1e6})).read()) < 600 * 2000 / 2
    assert hub.sent < 1.1e6 < len(content) / 2


def test_what_cannot_be_fetched_says_why_and_shows_no_secret(hub, rows, monkeypatch):
    monkeypatch.setattr(web, "OPENING_SECONDS", 0)
    monkeypatch.setattr(remote, "PAGE_BYTES", 1 << 14)
    hub.files["a.csv"], hub.has_ranges = as_csv(rows).encode(), False
    with mock_hub() as gone:
        pass
    for uri, cause in (
        (f"{hub.files_url}/a.csv", "does not send parts"),
        (f"{hub.files_url}/a.csv?key=sesame", "403 Forbidden; it may need a login"),
        (f"{gone.files_url}/a.csv?key=sesame", "cannot be fetched"),
    ):
        with pytest.raises(DataError, match=cause) as error:
            read(uri)
        assert "sesame" not in str(error.value)


def test_the_cache_forgets_what_is_long_unused_and_says_when_it_cannot_be_written(hub, rows, monkeypatch):
    hub.files = dict.fromkeys(["a.csv", "b.csv"], as_csv(rows).encode())
    read(f"{HUB}/a.csv")
    (old,), own = list(cache.root().iterdir()), write(cache.root() / "notes/mine.txt", "not the cache's")
    for folder in (old, own.parent):
        os.utime(folder, (0, 0))
    read(f"{HUB}/b.csv")
    assert own.exists() and not old.exists()
    monkeypatch.setenv(cache.VARIABLE, str(own))
    with pytest.raises(DataError, match=f"cannot be written.*{cache.VARIABLE}"):
        read(f"{HUB}/a.csv")


@pytest.mark.slow
def test_a_run_survives_cut_connections_and_a_kill_and_gives_the_net_of_local_files(hub, cli):
    hub.files = {"a.binpack": chunked_games(30_000) * 40, "b.binpack.gz": gzip.compress(chunked_games(20_000) * 3, 1)}
    for name, content in hub.files.items():
        write(Path("local", name), content)
    keys = "train.steps=500 train.batch_size=2048 train.checkpoint_every=10 data.shuffle_rows=50000 data.check=false"
    keys = *keys.split(), "model.hidden=8", "threads=1", "train.dashboard=false", "data.pawn_units=100"
    cli("train", "data.train=local", *keys, "run_dir=whole")
    hub.trouble_every = 3
    with python("train.py", f"data.train={HUB}", *keys, f"run_dir={Path('broken').absolute()}") as run:
        while run.poll() is None and not Path("broken/checkpoints/last.pt").exists():
            time.sleep(0.005)
        run.kill()
    assert hub.cuts and not Path("broken/net.bin").exists()
    cli("train", "resume=broken")
    assert Path("broken/net.bin").read_bytes() == Path("whole/net.bin").read_bytes()


@pytest.mark.slow
def test_the_cells_of_the_notebook_run(hub, cli, rows):
    """`make wheel` tries the installation, and the manual's test TensorBoard."""
    cells = json.loads((ROOT / "docs/colab.ipynb").read_text())["cells"]
    settings, *others = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    exec(settings, names := {})
    names |= {"POSITIONS": 20_000, "WIDTH": 8}
    owner, name, file = names["DATA"].removeprefix("hf://datasets/").split("/")
    hub.data_set, hub.files = f"{owner}/{name}", {file: encode(positions_of(rows), ".binpack.zst")}
    brief = {
        "bench": ["model.hidden=8", "device=cpu", "--rows=1000", "--seconds=0.01"],
        "train": ["train.dashboard=false"],
    }
    for line in "\n".join(others).splitlines():
        program, *words = line.format(**names).split()
        assert program in ("!chesseval", "%pip", "%load_ext", "%tensorboard")
        if program == "!chesseval":
            cli(*words, *brief.get(words[0], []))
    assert "nnue_evaluate" in Path("nnue.h").read_text() and Path("net.bin").exists()
