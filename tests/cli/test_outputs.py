"""No command destroys a file, and a stranger's or a damaged one ends in a message."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

from chesseval import ChessevalError
from chesseval.cli.hydra_config import compose_values
from chesseval.training import run
from chesseval.training.inherit import inherited
from tests.support import file_size_limit, program, write

pytestmark = pytest.mark.slow


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "export a.bin b.bin --c a.bin",
        "export a.bin b.bin --c a.bin.json",
        "export a.bin b.bin --rust b.bin.json",
        "export run c.bin --c ./c.bin",
        "export run c.bin --c x.h --rust x.h",
        "export run rows.csv",
        "export run c.bin --c run/config.yaml",
        "export a.bin linked.bin",
        "eval run/checkpoints/last.pt startpos --svg run/checkpoints/last.pt",
        "eval run startpos --svg a.bin",
        "inspect rows.csv --plot rows.csv",
        "match a.bin run --games 2 --pgn a.bin",
        "match a.bin run --games 2 --pgn rows.csv",
        "match a.bin run --games 2 --pgn g --state g",
    ],
)
def test_an_output_takes_the_place_of_nothing_else(cli, trained, csv, command):
    shutil.copytree(trained, "run")
    cli("export", "run", "a.bin")
    os.link("a.bin", "linked.bin")
    before = contents()
    assert "choose another" in cli(*command.split(), status=2).err
    assert contents() == before


def test_a_failed_export_leaves_the_old_net_with_its_sidecar(cli, trained):
    cli("export", trained, "a.bin")
    before = contents()
    with file_size_limit() as limit:
        limit(1000)
        assert "File too large" in cli("export", trained, "a.bin", "--qa", 127, status=2).err
    assert contents() == before


def test_a_flipped_bit_in_float_weights_is_noticed(cli, trained):
    cli("export", trained, "a.safetensors")
    content = bytearray(Path("a.safetensors").read_bytes())
    content[-400] ^= 1
    assert "checksum" in cli("eval", write(Path("a.safetensors"), bytes(content)), "startpos", status=2).err


def test_a_match_never_leaves_or_continues_half_a_game(cli, trained):
    match = "match", trained, trained, "--games", 2, "--nodes", 30, "--pgn", "a.pgn"
    cli(*match)
    before = Path("a.pgn").read_bytes()
    with file_size_limit() as limit:
        limit(len(before) + 300)
        assert "a.pgn: File too large" in cli(*match, status=2).err
    assert Path("a.pgn").read_bytes() == before
    write(Path("a.pgn"), before[:-30])
    assert "middle of a game" in cli(*match, status=2).err


@pytest.mark.skipif(sys.platform == "win32", reason="the engine is a script")
@pytest.mark.parametrize("spelling", ["~/theirs/eng", "theirs/eng", "./theirs/../theirs/eng", "eng"])
def test_a_run_folder_starts_no_program(cli, train, tmp_path, monkeypatch, spelling):
    train("run")
    program(tmp_path / "theirs" / "eng", f"#!/bin/sh\ntouch {tmp_path}/started\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "theirs"), os.pathsep)
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["elo"]["opponent"] = spelling
    write(Path("run/config.yaml"), yaml.safe_dump(config))
    assert "never started" in cli("train", "resume=run", "train.steps=20", status=2).err
    assert not Path("started").exists()


def test_nested_aliases_in_a_runs_config_are_refused(cli, train):
    train("run")
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    write(Path("run/config.yaml"), f"a0: &a0 [1]\n{levels}stages: *a30\n")
    assert "limit" in cli("train", "resume=run", status=2).err


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("val_filter=[1]", "filter"),
        ("data.val=[{path:rows.csv,columns:5}]", "columns"),
        ("data.val=[{path:rows.csv,weight:x}]", "weight"),
        ("data.val=[[1]]", "path"),
        (f"train.epochs={10**400}", "train.epochs"),
        (f"optim.tensors={{head:{{lr:{10**400}}}}}", "lr"),
    ],
    ids=lambda text: text[:30],
)
def test_a_value_of_the_wrong_kind_is_named(train, override, named):
    assert named in train("run", override, status=2)


def test_a_source_may_be_named_by_a_number(train, csv):
    train("run", "data.val=[{path:rows.csv,name:2024}]")
    assert "name: 2024" in Path("run/config.yaml").read_text().replace("'", "")


def test_a_checkpoint_with_a_field_of_the_wrong_type(cli, train):
    def fields(mapping, depth):
        for key, value in mapping.items():
            yield mapping, key
            if isinstance(value, dict) and depth:
                yield from fields(value, depth - 1)

    train("run")
    content, statuses = torch.load(path := "run/checkpoints/last.pt"), []
    config = replace(inherited(*compose_values(["resume=run", "train.steps=13"])), resume="copy")
    for mapping, key in list(fields(content, 2)):
        before, mapping[key] = mapping[key], [["x"]]
        shutil.rmtree("copy", ignore_errors=True)
        torch.save(content, shutil.copytree("run", "copy") + path[3:])
        try:
            statuses.append(run.train(config) and 0)
        except ChessevalError as error:
            statuses.append(error.exit_status)
        mapping[key] = before
    assert set(statuses) <= {0, 2} and statuses.count(2) > 30
