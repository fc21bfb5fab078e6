import hashlib
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.torch

from chesseval import ChessevalError, load
from chesseval.errors import NetError
from chesseval.netfile.evaluator import Evaluator
from chesseval.netfile.parts import Draft
from chesseval.netfile.writing import export
from tests.support import MODELS, VAL, random_net, shared, stockfish, write


@pytest.mark.parametrize("name", MODELS)
def test_a_net_reads_back_and_is_close_to_its_floats(tmp_path, rows, name):
    source, fens = random_net(name, qat=True), [row.fen for row in rows[::9]]
    path = tmp_path / ("net.nnue" if name == "stockfish15" else "net.bin")
    sidecar = export(source, path)
    exact = load(path).evaluate(fens, quantised=True)
    assert exact == Evaluator(source).evaluate(fens, quantised=True)
    assert exact == pytest.approx(Evaluator(source).evaluate(fens), abs=6)
    stored, content = json.loads(Path(f"{path}.json").read_text()), path.read_bytes()
    assert stored == json.loads(json.dumps(sidecar))
    assert (stored["bytes"], stored["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())
    bias = next(entry for entry in stored["layout"] if entry["layer"] == "feature_bias")
    wanted = (source.weights["feature_bias"] * stored["scales"]["qa"]).round().tolist()
    assert np.frombuffer(content, "<i2", 16, bias["offset"])[:3].tolist() == wanted[:3]


def test_bullets_layout_read_by_hand_gives_the_scores(tmp_path, rows):
    export(random_net("simple"), tmp_path / "net.bin", qa=181, qb=100)
    values = np.fromfile(tmp_path / "net.bin", "<i2").astype(int)
    features, bias, out, (out_bias, *padding) = np.split(values, [76_800, 76_900, 77_100])
    assert len(values) % 32 == 0 and not any(padding)
    net = load(tmp_path / "net.bin")
    for board in (row.board for row in rows[::40]):
        sums = []
        for side in (board.turn, not board.turn):
            own = [
                384 * (p.color != side) + 64 * (p.piece_type - 1) + (s if side else s ^ 56)
                for s, p in board.piece_map().items()
            ]
            sums.append(features.reshape(768, 100)[own].sum(axis=0) + bias)
        score = int((int(np.concatenate(sums).clip(0, 181) ** 2 @ out / 181) + out_bias) * 400 / 18_100)
        assert net.evaluate(board, quantised=True) == [score if board.turn else -score]


@pytest.mark.parametrize(
    ("name", "layer", "value", "cause"),
    [
        ("simple", "feature_weight", 200, "no int16"),
        ("simple", "feature_weight", 4.1, "accumulator"),
        ("simple", "out_weight", 2.2, "16-bit product"),
        ("multilayer", "l1_weight", 2.1, "no int8"),
        ("stockfish15", "l2_weight", 1.5, "four products"),
    ],
)
def test_a_net_that_could_overflow_is_refused(tmp_path, name, layer, value, cause):
    net = random_net(name)
    net.weights[layer].fill_(value)
    with pytest.raises(NetError, match=f"{layer}.*{cause}"):
        export(net, tmp_path / "net")
    assert not list(tmp_path.iterdir())


def test_safetensors_hold_the_floats_with_the_factoriser_folded_in(tmp_path, rows):
    net = random_net("buckets")
    export(net, tmp_path / "net.safetensors")
    stored = safetensors.torch.load_file(tmp_path / "net.safetensors")["feature_weight"]
    assert (stored == net.weights["feature_weight"] + net.weights["factor_weight"].repeat(6, 1)).all()
    assert load(tmp_path / "net.safetensors").evaluate(rows[9].fen) == Evaluator(net).evaluate(rows[9].fen)


def test_import_refuses_a_wrong_size_and_a_wrong_sidecar(cli, tmp_path):
    export(random_net("simple", output_buckets=8), tmp_path / "net.bin")
    content = (tmp_path / "net.bin").read_bytes()
    assert (
        "model.hidden=100 model.output_buckets=8"
        in cli("import", write(tmp_path / "bare.bin", content), "a.pt", status=2).err
    )
    cli("import", "bare.bin", "a.pt", "model=simple", "model.hidden=100", "model.output_buckets=8")
    cli("export", "a.pt", "again.bin")
    assert Path("again.bin").read_bytes() == content
    assert "checksum" in cli("eval", write(tmp_path / "net.bin", content[::-1]), "--file", VAL, status=2).err


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("eleanor-256", "model.hidden=256 model.activation=screlu"),
        ("eleanor-1024-mirrored-8", "model.hidden=1024 model.mirror=true model.output_buckets=8"),
    ],
)
def test_a_public_engines_nets_give_its_numbers_and_its_bytes(cli, name, overrides):
    wanted, original = pl.read_csv(shared("nets/expected.csv")), shared(f"nets/{name}.bin")
    cli("import", original, "a.pt", *overrides.split())
    lines = cli("eval", "a.pt", *wanted["fen"], "--quantised", "--json").out.splitlines()
    assert [json.loads(line)["cp_stm"] for line in lines] == wanted[name].to_list()
    cli("export", "a.pt", "a.bin")
    last = json.loads(Path("a.bin.json").read_text())["layout"][-1]
    end = last["offset"] + 2 * last["shape"][0]
    assert Path("a.bin").read_bytes()[:end] == original.read_bytes()[:end]


def test_a_peers_net_has_the_loss_that_it_was_measured_at(cli):
    arguments = shared("selfplay/bullet-128.bin"), shared("selfplay/valid.binpack"), "--pawn-units", 361
    assert cli("test", *arguments, "--quantised", "--json").json["cp_loss"] == pytest.approx(0.004522, abs=1e-6)


def stockfish_says(commands):
    return subprocess.run(
        [stockfish()], input="\n".join([*commands, "quit"]), capture_output=True, text=True, check=True
    ).stdout


def assert_stockfish_agrees(path, rows):
    fens = [row.fen for row in rows if not row.board.is_check()][::6][:200]
    out = stockfish_says([f"setoption name EvalFile value {path}", *(f"position fen {fen}\neval" for fen in fens)])
    assert f"NNUE evaluation using {path} enabled" in out
    printed = [float(value) for value in re.findall(r"NNUE evaluation +([+-][\d.]+)", out)]
    assert len(printed) == 200 and len(set(printed)) > 50
    assert printed == [float(f"{cp / 100:.2f}") for cp in load(path).evaluate(fens, quantised=True)]


def test_stockfish_plays_a_net_trained_here(train, tmp_path, rows):
    stockfish()
    train("run", "model=stockfish15", "model.hidden=32", "train.steps=40", "optim.lr=0.01")
    assert_stockfish_agrees(tmp_path / "run" / "net.nnue", rows)


def test_stockfishs_own_net_imports_and_exports_unchanged(cli, tmp_path, rows):
    stockfish_says(["export_net own.nnue"])
    cli("import", "own.nnue", "own.pt")
    cli("export", "own.pt", "again.nnue", "--allow-overflow")
    assert Path("again.nnue").read_bytes() == Path("own.nnue").read_bytes()
    assert_stockfish_agrees(tmp_path / "again.nnue", rows)


def test_an_export_that_loses_a_bias_is_noticed_and_removed(tmp_path, monkeypatch):
    content = Draft.content
    monkeypatch.setattr(Draft, "content", lambda draft: content(draft)[:-64] + bytes(64))
    with pytest.raises(NetError, match="did not read back"):
        export(random_net("simple"), tmp_path / "net.bin")
    assert not list(tmp_path.iterdir())


def test_threats_that_cannot_be_proven_to_fit_are_measured(tmp_path):
    net = random_net("threats")
    assert export(net, tmp_path / "net.bin")["bounds"][0]["of"] == "accumulator"
    for name in ("threats_weight", "pawn_pairs_weight"):
        net.weights[name] = net.weights[name].sign() * 127 / 255
    assert "measured" in export(net, tmp_path / "net.bin")["bounds"][0]["of"]
    net.weights["feature_bias"].fill_(64)
    with pytest.raises(NetError, match="accumulator, as measured"):
        export(net, tmp_path / "net.bin")


def test_a_declared_layout_is_what_is_written_and_leaves_the_scores_alone(tmp_path, rows):
    stack = {"each_bucket": ["out_bias", {"tensor": "out_weight", "columns": 20}]}
    file = {
        "ending": ".net",
        "width": 8,
        "align": 1000,
        "parts": [{"word": 7}, stack, "feature_bias", "feature_weight"],
    }
    net, fens = random_net("simple", hidden=3, output_buckets=2, file=file), [row.fen for row in rows[::99]]
    export(net, tmp_path / "a.net")
    words, arrays = np.fromfile(tmp_path / "a.net", "<i2"), Evaluator(net).integer_net.arrays
    assert (len(words), words[0], words[2], words[23]) == (6500, 7, *arrays["out_bias"])
    assert words[24:44].tolist() == [*arrays["out_weight"][1, :3], *[0] * 5, *arrays["out_weight"][1, 3:], *[0] * 9]
    assert (words[52:][: 768 * 8].reshape(768, 8)[:, :3] == arrays["feature_weight"]).all()
    assert load(tmp_path / "a.net").evaluate(fens, quantised=True) == Evaluator(net).evaluate(fens, quantised=True)
    with pytest.raises(ChessevalError, match="does not so hold feature_weight"):
        export(random_net("simple", file={"parts": ["feature_bias"]}), tmp_path / "b.bin")


@pytest.mark.parametrize("name", ["multilayer", "stockfish15", "buckets", "threats"])
def test_reordering_bunches_the_zeros_and_changes_no_score(cli, rows, name):
    random_net(name, outcomes=True).save(Path("a.pt"))
    report, fens = cli("export", "a.pt", "net", "--reorder", "--json").json, [row.fen for row in rows]
    assert report["zero_runs"] > 1.1 * report["zero_runs_before"]
    assert load("net").evaluate(fens, quantised=True) == load("a.pt").evaluate(fens, quantised=True)
    assert (load("net").integer_net.arrays["feature_bias"] != load("a.pt").integer_net.arrays["feature_bias"]).any()
