"""A user's own config files, Hydra's folder keys, and secrets in URIs."""

import base64
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.support import as_csv, write

pytestmark = pytest.mark.slow

BRIEF = "train.steps=2", "train.dashboard=false", "threads=1"


def config_of(name):
    return yaml.safe_load(Path(name, "config.yaml").read_text())


@pytest.mark.parametrize("flags", ["--config-dir my --config-name plain", "-cd my -cn config", "--config-path=my"])
@pytest.mark.parametrize("presets", ["schedule: linear", "defaults: [{schedule: linear}, _self_]"])
def test_a_file_of_a_few_keys_lies_over_the_defaults(cli, csv, tmp_path, flags, presets):
    for name in ("plain", "config"):
        write(tmp_path / "my" / f"{name}.yaml", f"{presets}\nmodel: {{hidden: 8}}\nseed: 3\ndata: {{train: {csv}}}\n")
    cli("train", *flags.split(), *BRIEF, "seed=4", "run_dir=run")
    config = config_of("run")
    assert (config["model"]["hidden"], config["seed"], config["schedule"]["kind"]) == (8, 4, "linear")
    assert config["filter"]["drop_in_check"] and config["data"]["train"] == str(csv)


def test_a_files_keys_count_when_resuming_and_a_wrong_one_is_named(cli, train, tmp_path):
    train("run")
    write(tmp_path / "longer.yaml", "train: {steps: 15}")
    assert "steps 12 to 15" in cli("train", "--config-name", "longer", "resume=run").err
    write(tmp_path / "wrong.yaml", "model: {hiden: 8}")
    assert "hiden" in cli("train", "--config-name", "wrong", status=2).err


def test_a_runs_config_starts_another_run(cli, train):
    train("run")
    cli("train", "--config-dir", "run", "--config-name", "config", "run_dir=again")
    assert Path("again/net.bin").read_bytes() == Path("run/net.bin").read_bytes()


def test_hydras_folder_keys_name_the_run_folder(cli, csv, tmp_path):
    cli("train", f"data.train={csv}", *BRIEF, "hydra.run.dir=a")
    write(tmp_path / "my/experiment/b.yaml", "# @package _global_\nhydra: {run: {dir: b}}")
    cli("train", "--config-dir", "my", "+experiment=b", f"data.train={csv}", *BRIEF)
    assert Path("a/net.bin").exists() and Path("b/net.bin").exists() and not Path("runs").exists()
    assert "give one" in cli("train", "hydra.run.dir=c", "run_dir=d", status=2).err


def test_nested_aliases_are_refused(cli, tmp_path):
    levels = [f"  - &a{n + 1} [{', '.join([f'*a{n}'] * 8)}]" for n in range(6)]
    write(tmp_path / "my/experiment/bomb.yaml", "\n".join(["# @package _global_", "stages:", "  - &a0 [1]", *levels]))
    assert "200,000 values" in cli("train", "--config-dir", "my", "+experiment=bomb", status=2).err


SECRET = "s3cr3tW0rd"


@pytest.fixture
def server(rows):
    """Serves rows.csv to those who know the secret."""
    content, login = as_csv(rows).encode(), "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            allowed = self.headers["Authorization"] == login or query == f"token={SECRET}"
            first, last = map(int, self.headers.get("Range", f"bytes=0-{len(content) - 1}")[6:].split("-"))
            self.send_response(
                403 if not allowed else 404 if path != "/rows.csv" else 206 if "Range" in self.headers else 200
            )
            self.send_header("Content-Length", str(last + 1 - first))
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.end_headers()
            self.wfile.write(content[first : last + 1] if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


def contents(folder):
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())


@pytest.mark.parametrize("form", ["http://me:{secret}@{host}/rows.csv", "http://{host}/rows.csv?token={secret}"])
@pytest.mark.parametrize("in_file", [False, True])
def test_a_secret_in_a_uri_is_used_but_never_shown_or_stored(cli, server, tmp_path, monkeypatch, form, in_file):
    monkeypatch.setenv("CHESSEVAL_URI_SECRETS", "{}")
    uri = form.format(secret=SECRET, host=server)
    write(tmp_path / "my/experiment/a.yaml", f"# @package _global_\ndata: {{train: [{{path: '{uri}'}}]}}")
    given = ("--config-dir", "my", "+experiment=a") if in_file else (f"data.train={uri}",)
    outputs = [cli("train", *given, "train.steps=2", "model.hidden=8", "run_dir=run")]

    monkeypatch.setenv("CHESSEVAL_URI_SECRETS", "{}")  # as in a new process
    outputs.append(cli("train", "resume=run", "train.steps=4", status=2))
    outputs.append(cli("train", "resume=run", "train.steps=4", f"data.train={uri}"))
    assert "give the whole URI again" in outputs[1].err and "changed since" not in outputs[2].err
    outputs += [cli("inspect", uri), cli("inspect", uri.replace("rows", "none"), status=2)]
    outputs += [cli("inspect", uri.replace(SECRET, f"{SECRET}2"), status=2), cli("train", uri, status=2)]
    assert SECRET not in repr(outputs) and not any(SECRET.encode() in content for content in contents("run"))
