"""The commands and programs in the docs' fenced blocks run, page by page, at a small size."""

import json
import re
import shlex
import shutil
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from tests.data.test_audit import for_mover
from tests.support import ROOT, as_csv, finished, free_port, python, stockfish, write

pytestmark = pytest.mark.slow

SMALL = {"--games": "2", "--nodes": "60", "--depth": "1", "--positions": "400", "--tc": "0.5+0.01"}
SMALL |= {"--equal-time": "0.0001", "--movetime": "0.002", "--minutes": "0.001"}
SMALL_IMPROVEMENT = "--generations=1", "--positions=400", "--nodes=60"
PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```" in path.read_text()]


def tags_served(arguments):
    port, deadline = free_port(), time.monotonic() + 200
    options = f"--port={port}", "--host=127.0.0.1", "--load_fast=false"
    with python("-m", "tensorboard.main", *arguments, *options, cwd=".") as server:
        try:
            while server.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request("GET", "/data/plugin/scalars/tags")
                    if "val/" in (tags := connection.getresponse().read().decode()):
                        return tags
                time.sleep(0.2)
        finally:
            server.kill()
        return server.stderr.read()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_page_runs(cli, page, rows, tmp_path):
    stockfish()
    for name, own in (("positions.csv", rows), ("other.csv", rows[::3]), ("sampled.csv", for_mover(rows))):
        write(tmp_path / name, as_csv(own))
    for language, text in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if text.startswith("# chesseval/"):
            continue  # A file for the package has a test of its own.
        if named := re.match(r"# ([\w/]+\.(py|yaml))\n", text):
            write(tmp_path / named[1], text)
        elif language == "python":
            exec(text, {})
        elif language == "c":
            write(tmp_path / "main.c", text)
            subprocess.run(text.splitlines()[0].strip("/* ").split(), check=True)
            assert b"after e4" in subprocess.check_output("./a.out")
        for line in text.replace("\\\n", " ").splitlines() if language == "sh" else []:
            if not line:
                continue
            program, *words = shlex.split(line.replace("python train.py", "chesseval train"), comments=True)
            words = [SMALL.get(before, word) for before, word in zip(["", *words], words, strict=False)]
            if "--scale-like" in words:  # After three steps, a net's scores are too small for any other scale.
                words[words.index("--scale-like") + 1] = words[1]
            if program == "tensorboard":
                assert "val/cp_loss" in tags_served(words)
            elif program not in ("make", "pip"):  # .ci/run runs those
                assert program == "chesseval"
                brief = ["train.steps=3", "train.batch_size=256", "train.dashboard=false"]
                extra = {"train": [*brief, "elo.games=2", "elo.nodes=60"], "improve": [*brief, *SMALL_IMPROVEMENT]}
                extra["tune"] = ["train.steps=3", "model.hidden=16", "filter=quiet", "--nodes=60"]
                cli(*words, *extra.get(words[0], []))


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, heading in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles], (
                page.name,
                heading,
            )


def test_the_periodic_task_of_the_manual_is_one_file(csv, tmp_path):
    name, text = re.search(
        r"```python\n# (chesseval/\S+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S
    ).groups()
    copy = tmp_path / "copy"
    for folder in ("chesseval", "conf", "data"):
        shutil.copytree(ROOT / folder, copy / folder)
    write(copy / name, text)
    overrides = (
        f"data.train={csv}",
        "train.steps=250",
        "train.batch_size=16",
        "model.hidden=16",
        "train.dashboard=false",
    )
    finished(python("-m", "chesseval", "train", *overrides, "run_dir=run", cwd=copy))
    assert [step for step, _ in json.loads((copy / "run/history.json").read_text())["lucena"]] == [100, 200, 250]
