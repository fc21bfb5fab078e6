import errno
import hashlib
import json
import math
import os
import shutil
from pathlib import Path

import chess
import numpy as np
import pytest
import safetensors.torch
import torch
import yaml

from chesseval import load
from chesseval.errors import NetError
from chesseval.netfile.checkpoint import Checkpoint
from tests.support import ROOT, VAL, architecture_of, random_net, stored_run, write

TINY = "model.hidden=8", "train.batch_size=128", "train.dashboard=false", "threads=1"


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def altered(path, change):
    random_net("simple").save(path)
    content = torch.load(path, weights_only=True)
    change(content)
    torch.save(content, path)
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(provenance=Touches()), "more than tensors"),
        (lambda content: content.update(format_version=4), "newer.*upgrade"),
        (lambda content: content.update(provenance={"steps": torch.zeros(1)}), "damaged"),
        (lambda content: content["weights"].pop("out_bias"), "damaged"),
        (lambda content: content["weights"]["out_bias"].fill_(torch.nan), "not finite"),
        (lambda content: content["features"]["index"].fill_(10**6), "index must be"),
        (lambda content: content["model"].update(hidden=10**9), "model.hidden"),
    ],
)
def test_a_strangers_checkpoint_is_refused_with_a_reason(tmp_path, change, message):
    with pytest.raises(NetError, match=message):
        load(altered(tmp_path / "a.pt", change))
    assert not Path("ran").exists()


def test_a_stored_target_is_never_built(tmp_path):
    target = {"_target_": "os.mkdir", "_args_": [str(tmp_path / "ran")]}
    assert load(altered(tmp_path / "a.pt", lambda content: content["model"].update(features=target))).evaluate(
        chess.Board()
    )
    assert not Path("ran").exists()


def test_damage_is_noticed(tmp_path):
    random_net("simple").save(tmp_path / "a.pt")
    content = (tmp_path / "a.pt").read_bytes()
    for damaged in (content[:-100], content[:300_000] + b"\x01" + content[300_001:], b""):
        with pytest.raises(NetError, match=r"b\.pt: damaged"):
            load(write(tmp_path / "b.pt", damaged))


def test_a_full_disk_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    random_net("simple").save(tmp_path / "a.pt")
    before = (tmp_path / "a.pt").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*a\.pt"):
        random_net("single").save(tmp_path / "a.pt")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_write_that_fails_halfway_leaves_the_old_checkpoint(tmp_path):
    resource, net = pytest.importorskip("resource"), random_net("simple")
    net.save(tmp_path / "a.pt")
    before, limits = (tmp_path / "a.pt").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*a\.pt"):
            net.save(tmp_path / "a.pt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_run_whose_last_checkpoint_fails_does_not_end_well(cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stored_run(1)
    before, save = Path("run/summary.json").read_bytes(), Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", lambda self, *paths: (full if self.training else save)(self, *paths))
    assert "No space left" in cli("train", "resume=run", "train.steps=25", status=1).err
    assert Path("run/summary.json").read_bytes() == before


@pytest.mark.parametrize("name", [".", "checkpoints/best.pt", "net.bin"])
def test_format_version_1_still_opens(name):
    vectors = json.loads((stored_run(1) / "net.bin.json").read_text())["test_vectors"]
    scores = load(Path("run", name)).evaluate([vector["fen"] for vector in vectors], quantised=True)
    assert scores == [vector["score"] * (1 if " w " in vector["fen"] else -1) for vector in vectors]


def test_a_run_of_format_version_1_still_resumes(cli):
    stored_run(1)
    notices = cli("train", "resume=run", "train.steps=25").err
    assert "changed since" not in notices and "forgotten" not in notices and "without a state" not in notices
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 25


RELEASED = json.loads((ROOT / "tests" / "fixtures" / "nets-v1.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_a_checkpoint_of_format_version_1_scores_and_exports_as_it_did(cli, name):
    """The fixture holds what that version gave for these weights, which are too many to store."""
    released = RELEASED[name]
    features = architecture_of(released["model"]).features
    factor = None if features.factor is None else torch.from_numpy(features.factor)
    weights = {
        layer: torch.from_numpy((np.arange(math.prod(shape)) ** 2 % 1009 - 480).astype("f4") / 4096).view(shape)
        for layer, shape in released["shapes"].items()
    }
    table = {"index": torch.from_numpy(features.index), "size": features.size, "factor": factor}
    stored = {"model": released["model"], "features": table, "weights": weights, "provenance": {}, "training": None}
    torch.save({"format_version": 1, **stored}, "a.pt")
    assert load("a.pt").evaluate(released["fens"], quantised=True) == released["quantised"]
    assert load("a.pt").evaluate(released["fens"]) == pytest.approx(released["floats"], abs=0.001)
    for file, checksum in released["sha256"].items():
        cli("export", "a.pt", file)
        if file.endswith(".safetensors"):  # The weights are the same, under a description of today's version.
            described = json.dumps({"format_version": 1, "architecture": released["model"], "provenance": {}})
            safetensors.torch.save_file(
                safetensors.torch.load_file(file), file := "old.safetensors", {"chesseval": described}
            )
            assert load(file).evaluate(released["fens"], quantised=True) == released["quantised"]
        assert hashlib.sha256(Path(file).read_bytes()).hexdigest() == checksum


@pytest.mark.parametrize("version", [2, 3])
def test_a_run_of_a_later_format_version_still_scores_and_resumes(cli, version):
    stored_run(version)
    vectors = json.loads(Path("run/net.bin.json").read_text())["test_vectors"]
    for name in ("run", "run/net.bin"):
        scores = load(name).evaluate([vector["fen"] for vector in vectors], quantised=True)
        assert scores == [vector["score"] * (1 if " w " in vector["fen"] else -1) for vector in vectors]
    notices = cli("train", "resume=run", "train.steps=25", "trust_code=true").err
    assert "changed since" not in notices and "forgotten" not in notices and "without a state" not in notices


def test_a_stored_run_goes_on_without_the_switches_that_it_names(cli):
    """It held out by position, and read a binpack at 208 units to the pawn whatever material is worth in it."""
    cli("convert", VAL, "--pawn-units", 50, "--out", "made/a.binpack")
    data = f"data.train=[{shutil.copy('made/a.binpack', '.')},{VAL}]"
    cli(
        "train",
        data,
        "data.pawn_units={binpack:208}",
        "data.holdout_by=position",
        *TINY,
        "train.steps=4",
        "run_dir=run",
    )
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    del stored["format_version"], stored["data"]["holdout_by"]
    stored["data"] |= {"pawn_units": None, "engine_units": True, "find_games": True, "embedded_openings": True}
    Path("run/config.yaml").write_text(yaml.safe_dump(stored))
    notices = cli("train", "resume=run", "train.steps=6").err
    assert "changed since" not in notices and "forgotten" not in notices and "208 to the pawn" in notices
    for switch in ("engine_units", "find_games", "embedded_openings"):
        assert switch not in Path("run/config.yaml").read_text()
        assert "unknown option" in cli("train", f"data.{switch}=false", status=2).err


def test_new_nets_are_written_in_todays_format_and_have_no_methods_of_the_first(cli):
    cli("export", stored_run(1, "version-1"), "a.bin")
    assert json.loads(Path("a.bin.json").read_text())["format_version"] == 2
    assert not any(hasattr(load("a.bin").network, name) for name in ("activate", "head", "output"))
