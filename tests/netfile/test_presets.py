"""The engines' presets: their files, their scores, their units and their limits."""

import ast
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from chesseval import load
from chesseval.board.fen import from_fens
from chesseval.config.presets import families
from chesseval.errors import NetError
from chesseval.inference.quantised import Quantised
from chesseval.inference.vectors import quiet_fens
from chesseval.netfile.layout import Layout
from chesseval.netfile.reading import read_engine_file
from chesseval.netfile.stated import Stated
from chesseval.netfile.writing import default_name, export
from tests.netfile.seeded import preset, seeded_net
from tests.support import ROOT, architecture_of, shared, write

# For each seeded net: the SHA-256 of the file that its engine was given, and the scores that the engine confirmed.
CONFIRMED = json.loads((ROOT / "tests" / "fixtures" / "engines.json").read_text())
SMALL_NET = "nets/nn-37f18f62d772.nnue"


def integers(net):
    return Quantised.of(net.architecture, net.weights)


@pytest.mark.parametrize("name", CONFIRMED)
def test_a_seeded_net_has_the_bytes_and_the_scores_that_its_engine_confirmed(name):
    net, digest = integers(seeded_net(name)), hashlib.sha256()
    for piece in Layout(net.architecture).draft(net, {}).pieces:  # before any zstd, whose versions differ
        digest.update(piece)
    assert digest.hexdigest() == CONFIRMED[name]["sha256"]
    assert " ".join(map(str, net.scores(from_fens(quiet_fens(200)).boards))) == CONFIRMED[name]["scores"]


def test_a_preset_says_whether_an_engine_has_confirmed_it(cli):
    listed = {facts["name"]: facts for facts in cli("engines", "--json").json}
    assert {name for name, facts in listed.items() if facts["checked"]} == CONFIRMED.keys()
    assert len(listed) == 25 and all(facts["commit"] and facts["takes_net"] for facts in listed.values())
    assert cli("engines").out.count("no engine has confirmed") == len(listed) - len(CONFIRMED)
    assert "(12288 mirrored -> 1024)x2 -> 16 -> 32 -> 1" in cli("engines", "berserk").out


@pytest.mark.parametrize("name", families())
def test_a_file_reads_back_whole_and_a_cut_or_longer_one_is_refused(name):
    net = integers(seeded_net(name, file_width=32))
    layout = Layout(net.architecture)
    content = layout.draft(net, {}).content()
    again, texts = layout.decode(Path("net"), content)
    assert layout.draft(again, texts).content() == content
    for size in (0, 3, 70, len(content) // 2, len(content) - 65):
        with pytest.raises(NetError, match=r"truncated|zstd" if size < 4 else "truncated"):
            layout.decode(Path("net"), content[:size])
    with pytest.raises(NetError, match="another"):
        layout.decode(Path("net"), content + bytes(64))


@pytest.mark.parametrize("name", ["stockfish18", "stormphrax", "viridithas", "halogen", "pawnocchio", "caissa"])
def test_training_keeps_a_net_within_its_engines_limits(train, cli, name):
    """At this rate, the weights are driven to them."""
    narrow = {key: value for key, value in preset(name, file_width=32).items() if key != "engine"}
    write(Path("own", "model", "narrow.yaml"), yaml.safe_dump(narrow))
    summary = train("run", "--config-dir", "own", "model=narrow", "optim.lr=0.05", "train.steps=20")
    bounds = json.loads(Path("run", summary["net"] + ".json").read_text())["bounds"]
    assert summary["backend"] == "numba" and all(bound["at_most"] <= bound["limit"] for bound in bounds)
    assert all(bound["proven"] != ("measured" in bound["of"]) for bound in bounds)


def test_import_gives_back_what_export_wrote(cli):
    export(seeded_net("prelude"), Path("a.nnue"))
    Path("a.nnue.json").unlink()
    cli("import", "a.nnue", "a.pt", "model=prelude")
    cli("export", "a.pt", "b.nnue")
    assert Path("a.nnue").read_bytes() == Path("b.nnue").read_bytes()
    assert "wider than 8" in cli("import", "a.nnue", "b.pt", "model=prelude", "model.hidden=8", status=2).err


@pytest.mark.parametrize(
    ("written", "taken_for", "sidecar", "cause"),
    [
        ("tcheran", "akimbo", False, "another engine's"),
        ("tcheran", "akimbo", True, "model=tcheran, as its sidecar shows"),
        ("stockfish18_small", "stockfish17", False, "model=stockfish18_small, as its header shows"),
        ("tcheran", "stormphrax", False, "is not a Stormphrax net"),
        ("tcheran", "viridithas", False, "another engine's"),
        ("tcheran", "plentychess", False, "another engine's"),
    ],
)
def test_another_engines_file_is_refused(written, taken_for, sidecar, cause):
    net = seeded_net(written)
    export(net, path := Path(default_name(net.architecture)))
    if not sidecar:
        Path(f"{path}.json").unlink()
    with pytest.raises(NetError, match=cause):
        read_engine_file(path, Stated(architecture_of(preset(taken_for)).config))


@pytest.mark.parametrize("out", ["a.h", "a.RS", "a.cpp", "a.csv", "a.pgn", "a.json", "a.pt", "a.bin.zst", "a.csv.gz"])
def test_the_endings_of_source_and_data_are_refused(cli, out):
    seeded_net("tcheran").save(Path("net.pt"))
    assert "export to .bin" in cli("export", "net.pt", out, status=2).err and not Path(out).exists()
    cli("export", "net.pt", "any.name")


def test_stockfishs_small_net_imports_scores_exports_and_is_fine_tuned(cli, train):
    cli("import", shared(SMALL_NET), "small.pt")
    lines = cli("eval", "small.pt", "startpos", "4k3/8/8/8/8/8/1P6/2K5 w - - 0 1", "--quantised", "--json").out
    assert [json.loads(line)["raw"] for line in lines.splitlines()] == [0 + 251, 689 + 762]
    cli("export", "small.pt", "again.nnue")
    assert Path("again.nnue").read_bytes() == shared(SMALL_NET).read_bytes()

    train("run", "init_from=small.pt", "model.hidden=128", "optim.lr=0.00001")
    before, after = (load(path).integer_net.arrays for path in ("small.pt", "run/net.nnue"))
    assert any((before[name] != after[name]).any() for name in before)
    for name in ("feature_weight", "l1_weight", "l2_weight", "out_weight"):
        assert np.abs(after[name].astype(int) - before[name]).max() <= 1


def test_fine_tuning_keeps_the_range_of_an_imported_net(cli, train):
    net = seeded_net("tcheran")
    net.weights["feature_weight"][5, 5] = 20
    Path("a.bin").write_bytes(Layout(net.architecture).draft(integers(net), {}).content())
    cli("import", "a.bin", "a.pt", "model=tcheran", "model.hidden=16")
    train("run", "init_from=a.pt", "optim.lr=0.0001")
    assert load("run/net.bin").integer_net.arrays["feature_weight"][5, 5] == pytest.approx(20 * 255, abs=2)


@pytest.mark.parametrize(
    ("data", "overrides", "raw"),
    [("a.plain", [], 722), ("a.plain", ["data.pawn_units=208"], 722 * 361 / 208), ("a.csv", [], 722 * 3.61)],
)
def test_a_stockfish_net_gives_back_the_units_of_stockfishs_formats(cli, data, overrides, raw):
    fen = "4k3/8/8/8/8/8/1P6/2K5 w - - 0 30"
    write(Path("a.plain"), f"fen {fen}\nmove b2b3\nscore 722\nply 58\nresult 1\ne\n" * 64)
    write(Path("a.csv"), f"{fen},722,1\n" * 64)
    settings = "model=stockfish15 model.hidden=2 train.steps=200 train.batch_size=16 train.dashboard=false threads=1"
    said = cli("train", f"data.train={data}", f"data.val={data}", *settings.split(), *overrides, "run_dir=run").err
    assert ("gives them back as stored" in said) == (raw == 722) and "361 units to the pawn" in said
    assert cli("eval", "run", fen, "--quantised", "--json").json["raw"] == pytest.approx(raw, rel=0.1)


def test_no_engines_name_stands_in_a_condition():
    names = {name.rstrip("0123456789_") for name in families()} | {"stockfish"}
    for path in (ROOT / "chesseval").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            tests = [getattr(node, key, None) for key in ("test", "subject", "pattern")] + getattr(node, "ifs", [])
            for test in filter(None, [*tests, node if isinstance(node, ast.Compare) else None]):
                text = ast.unparse(test).replace("isinstance(value, Integral)", "").lower()
                assert not [name for name in names if name in text], path
