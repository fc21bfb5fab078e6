import json
import re
import subprocess
from pathlib import Path

import chess
import numpy as np
import pytest

from chesseval import load
from chesseval.inference.scaling import multiplied
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.netfile.evaluator import Evaluator
from chesseval.workflows import scale_like
from tests.support import MODELS, played_rows, random_net, stockfish
from tests.workflows.plain_engine import evaluate

FENS = [fen for fen, _, _ in played_rows()[7::29]]


def scores(net):
    return np.array(load(net).evaluate(FENS, quantised=True))


def size_ratio(ours, theirs):
    """The manual's measure: the mean size of the middle half."""
    sizes = [np.sort(np.abs(each))[len(FENS) // 4 : -len(FENS) // 4].mean() for each in (ours, theirs)]
    return sizes[0] / sizes[1]


def at_scale(trained, factor):
    """The same weights with another `eval_scale`, which multiplies the scores exactly."""
    source = load(trained).checkpoint
    config = type(source.architecture.config)(hidden=32, eval_scale=round(400 * factor))
    Checkpoint(source.architecture.of(config), source.weights).save(path := Path(f"times{factor}.pt"))
    return path


@pytest.mark.parametrize("name", MODELS)
def test_the_weights_take_a_factor_in_every_kind_of_head(name):
    net = random_net(name, qat=False)
    scaled = Checkpoint(net.architecture, multiplied(net.architecture, net.weights, 0.6))
    before, after = (np.array(Evaluator(each).evaluate(FENS[:50])) for each in (net, scaled))
    np.testing.assert_allclose(after, 0.6 * before, atol=0.01 * np.abs(before).mean())


def test_a_net_gets_the_size_of_another_in_its_weights_and_records_the_factor(cli, trained):
    report = cli("export", trained, "net.bin", "--scale-like", at_scale(trained, 0.7), "--json").json
    sidecar = json.loads(Path("net.bin.json").read_text())
    assert report["scale_factor"] == sidecar["provenance"]["scaled"]["factor"] == pytest.approx(0.7, abs=0.01)
    errors = scores("net.bin") - 0.7 * scores(trained)
    for_mover = errors * [1 if " w " in fen else -1 for fen in FENS]
    assert sidecar["scales"]["eval_scale"] == 400 and np.abs(errors).mean() < 5 and abs(for_mover.mean()) < 2


@pytest.mark.slow
def test_a_factor_beyond_the_limits_of_the_weights_is_reached_by_a_refit(cli, trained, monkeypatch):
    source = load(trained).checkpoint
    boost = 1.98 / float(source.weights["out_weight"].abs().median())  # Half of these weights come to their limit.
    weights = {name: x * (boost if name == "out_weight" else boost**-0.5) for name, x in source.weights.items()}
    weights["out_weight"].clamp_(-1.98, 1.98)
    Checkpoint(source.architecture, weights).save(Path("tight.pt"))
    clipped = Evaluator(Checkpoint(source.architecture, multiplied(source.architecture, weights, 1.8)))
    assert "refitted" in cli("export", "tight.pt", "net.bin", "--scale-like", at_scale("tight.pt", 1.8)).err
    wanted = 1.8 * scores("tight.pt")
    assert size_ratio(scores("net.bin"), wanted) == pytest.approx(1, abs=0.05)
    assert np.abs(scores("net.bin") - wanted).mean() < np.abs(clipped.evaluate(FENS) - wanted).mean() / 2
    monkeypatch.setattr(scale_like, "REFIT_POSITIONS", 10_000)
    assert "limits allow" in cli("export", "tight.pt", "x.bin", "--scale-like", at_scale("tight.pt", 18), status=2).err


@pytest.mark.parametrize("has_eval", [True, False])
def test_a_net_gets_the_size_of_an_engines_own_units(trained, engine, has_eval, monkeypatch):
    monkeypatch.setattr("chesseval.play.verify.LATE_SECONDS", 0.1)
    factor = scale_like.ScaleTarget.of(str(engine(has_eval)), "bullet", {}, False).factor_for(load(trained).integer_net)
    theirs = np.abs([evaluate(chess.Board(fen), None) for fen in FENS])
    assert factor * np.abs(scores(trained)).mean() / theirs.mean() == pytest.approx(1, abs=0.4) and factor > 1.5


@pytest.mark.slow
def test_a_presets_engine_is_asked_by_its_own_recipe(cli, train):
    train("run", "model=stockfish15", "train.steps=1")
    cli("export", "run", "net.nnue", "--scale-like", stockfish())
    commands = "".join(f"position fen {fen}\neval\n" for fen in FENS)
    printed = subprocess.run([stockfish()], input=commands, capture_output=True, text=True, check=True).stdout
    theirs = 100 * np.array(re.findall(r"NNUE evaluation +([-+][\d.]+)", printed), float)
    assert size_ratio(scores("net.nnue"), theirs) == pytest.approx(1, abs=0.15)


def test_an_evaluation_without_a_scale_is_refused(cli, trained):
    source = load(trained).checkpoint
    Checkpoint(source.architecture, {name: 0 * x for name, x in source.weights.items()}).save(Path("zero.pt"))
    assert (
        "a typical score is 0 in zero.pt" in cli("export", trained, "net.bin", "--scale-like", "zero.pt", status=2).err
    )
    assert not Path("net.bin").exists()
