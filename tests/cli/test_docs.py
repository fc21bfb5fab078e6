"""The manual's examples run in reading order, at a small size, and print what the manual shows, numbers apart."""

import json
import math
import os
import re
import shutil

import pytest

from chesseval.training import plan
from tests.cli.manual import README, agrees, examples_in, pages_in, run_example
from tests.support import ROOT, finished, python, stockfish, write

pytestmark = pytest.mark.slow

SMALL = {"--games": "4", "--nodes": "100", "--positions": "20000", "--tc": "0.5+0.01", "--movetime": "0.002"}
SMALL |= {"--equal-time": "0.0001", "--minutes": "0.02"}
EXTRA = {
    "train": ["train.dashboard=false"],
    "datagen": ["--seed=0"],
    "improve": ["train.dashboard=false", "--seed=0", "--positions=2000", "--nodes=60", "--games=4"],
    "tune": ["--nodes=60"],
}


def shrunk(words):
    is_slow_engine = words[0] != "verify" and "stockfish" in words
    words = ["--positions" if word == "--minutes" and words[0] == "datagen" else word for word in words]
    small = SMALL | ({"--positions": "1000"} if is_slow_engine else {})
    words = [small.get(before, word) for before, word in zip(["", *words], words, strict=False)]
    return words + EXTRA.get(words[0], [])


@pytest.mark.parametrize("table", ["Guides", "Reference"])
def test_the_readme_and_the_pages_after_it_run_in_one_empty_folder(table, tmp_path, monkeypatch):
    def short_length(stage, data, length=plan._length):
        model = stage.config.model
        is_large = model.inputs or model.features or model.king_buckets
        return math.ceil(math.sqrt(length(stage, data)) / (10 if is_large else 0.3))

    stockfish()
    monkeypatch.setattr(plan, "_length", short_length)
    wrong = []
    for page in [README, *pages_in(table)]:
        os.chdir(tmp_path)
        for example in examples_in(page.read_text()):
            if not agrees(example.shown, printed := run_example(example, tmp_path, shrunk)):
                wrong.append("\n".join([page.name, example.source, "prints:", *printed, "but shows:", *example.shown]))
    assert not wrong, "\n\n".join(wrong)


def test_an_output_may_differ_only_in_its_numbers_and_at_its_gaps():
    printed = ["read a.csv", "step 1 of 20: loss 0.25", "step 20 of 20: loss 1e-05", "wrote net.bin"]
    assert agrees(["read a.csv", "step 1,000 of 2,000: loss 0.1", "wrote net.bin"], printed)
    assert agrees(["...", "wrote net.bin"], printed)
    for shown in (["wrote net.bin"], ["...", "wrote net.nnue"], ["wrote net.bin", "...", "read a.csv"], []):
        assert not agrees(shown, printed)


def test_the_readme_lists_every_page():
    assert sorted([*pages_in("Guides"), *pages_in("Reference")]) == sorted(ROOT.glob("docs/**/*.md"))


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for path, heading in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles], (
                page.name,
                heading,
            )


def test_the_periodic_task_of_the_manual_is_one_file(csv, tmp_path):
    examples = examples_in((ROOT / "docs/extending.md").read_text())
    name, text = next((x.file, x.source) for x in examples if x.file and x.file.startswith("chesseval/"))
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
