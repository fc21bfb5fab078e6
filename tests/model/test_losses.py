"""The losses beyond the usual three: against their definitions, and on each backend against the reference."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import chesseval
from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Step
from chesseval.backends.choice import choose_backend
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.config.run import LossConfig
from chesseval.model.loss import Totals, loss_totals
from chesseval.model.network import Network
from chesseval.model.scorecard import Scorecard
from tests.backends.test_backends import BACKENDS, assert_close, mixed_batch, setting
from tests.support import game_rows, positions_of, random_net, write

FAST = [each for each in BACKENDS if each[0] is not ReferenceBackend]


def test_the_win_rate_loss_is_stockfishs():
    def rate(units, scale):
        return (1 + 1 / (1 + math.exp((270 - units) / scale)) - 1 / (1 + math.exp((270 + units) / scale))) / 2

    predicted, cp, result = torch.tensor([[100.0, -30, 900], [250, math.nan, -31_995], [0, 0.5, math.nan]]).double()
    found = Totals.of(
        loss_totals(predicted, cp, result, LossConfig.outside_a_run(kind="win_rate", units_per_pawn=300), 0.25)
    )
    errors = (
        rate(300, 340) - 0.75 * rate(750, 380),
        rate(-90, 340) - 0.5,
        rate(2700, 340) - rate(-4000 - 4000 * 0.85**5, 380),
    )
    assert found.loss == pytest.approx(sum(abs(error) ** 2.5 for error in errors), rel=1e-9)


def plain_gradients(net, batch, extra):
    network = Network(net.architecture, net.weights)
    predicted, outputs = network.outputs(batch)
    (chesseval.loss(predicted, batch) + extra(outputs)).backward()
    return {name: values.grad for name, values in network.layers.items()}


def test_the_penalty_is_the_mean_activation():
    net, batch = random_net("simple"), chesseval.Batch.of(positions_of(game_rows()[::5]))
    found = ReferenceBackend(*setting(net, batch, activation_penalty=0.3)).gradients(batch, 0)
    assert_close(found, plain_gradients(net, batch, lambda x: 0.3 * (x["accumulators"].clamp(0, 1) ** 2).mean()), 0.01)


def test_the_outcome_loss_is_a_cross_entropy_for_the_mover():
    net, batch = random_net("multilayer", outcomes=True), chesseval.Batch.of(positions_of(game_rows()[::5]))
    classes = (2 - 2 * torch.where(batch.white_to_move, batch.result, 1 - batch.result))[:, 0].long()
    found = ReferenceBackend(*setting(net, batch, outcome_weight=0.3)).gradients(batch, 0)
    assert_close(
        found, plain_gradients(net, batch, lambda x: 0.3 * functional.cross_entropy(x["outcomes"], classes)), 1e-4
    )


@pytest.mark.parametrize(("kind", "device"), FAST)
@pytest.mark.parametrize(
    ("name", "model", "loss"),
    [
        ("simple", {"hidden": 8}, {"kind": "win_rate"}),
        ("simple", {"hidden": 8, "outcomes": True}, {"activation_penalty": 0.1, "outcome_weight": 0.1}),
        ("stockfish15", {"hidden": 8, "outcomes": True}, {"kind": "win_rate", "activation_penalty": 0.1}),
    ],
)
def test_a_fast_backend_has_the_references_gradient_with_a_weight_for_each_row(kind, device, name, model, loss):
    net, batch = random_net(name, **model), mixed_batch(step=1 if kind is CpuBackend or device == "cuda" else 101)
    batch.cp[1], weights = -31_990, torch.linspace(0, 1, len(batch), device=device)[:, None]
    fast, plain = (each(*setting(net, batch, device=device, **loss)) for each in (kind, ReferenceBackend))
    assert_close(fast.gradients(batch, weights), plain.gradients(batch, weights), 0.01)
    for backend in (fast, plain):
        backend.step(batch, Step(0.001, weights))
    assert fast.take_totals()() == pytest.approx(plain.take_totals()(), rel=1e-4)


def test_a_penalty_on_activations_that_the_kernels_never_form_goes_through_autograd():
    ops = [{"op": "crelu", "name": "a"}, {"op": "product", "of": ["a", "a"]}, {"op": "dense", "name": "out"}]
    net, batch = random_net({"hidden": 8, "head": {"ops": ops}}), mixed_batch(step=9)
    arguments = setting(net, batch, activation_penalty=1)
    fast = choose_backend("auto", *arguments, lambda: batch)
    assert_close(fast.gradients(batch, 0), ReferenceBackend(*arguments).gradients(batch, 0), 0.01)


def test_a_source_has_its_own_result_weight(train, csv, tmp_path):
    write(tmp_path / "copy.csv", csv.read_text())
    own = train("own", f"data.train=[{{path:{csv},result_weight:0.5}},{{path:copy.csv,result_weight:0.5}}]")
    shared = train("shared", f"data.train=[{csv},{{path:copy.csv,result_weight:0.5}}]", "loss.result_weight=0.5")
    assert own["val"] == shared["val"] and own["val"]["loss"] != own["val"]["cp_loss"]


def test_outcomes_are_learnt_shown_for_white_and_left_out_of_the_engines_file(train, cli, rows):
    summary = train("run", "model.outcomes=true", "loss.outcome_weight=1", "train.steps=150", "optim.lr=0.02")
    assert summary["val"]["outcome_loss"] > 0 and train("plain")["net"] == summary["net"]
    for turn in (True, False):
        side = [row for row in rows if row.board.turn == turn and row.board.ply() > 60][::11]
        shown = [cli("eval", "run", row.fen, "--json").json["outcomes"] for row in side[:25]]
        assert all(sum(chances.values()) == pytest.approx(1, abs=1e-3) for chances in shown)
        leads = [chances["white"] - chances["black"] for chances in shown]
        assert np.corrcoef(leads, [row.result for row in side[:25]])[0, 1] > 0.6
    assert "outcomes" not in cli("eval", "run/net.bin", rows[0].fen, "--json").json
    assert Path("run/net.bin").stat().st_size == Path("plain/net.bin").stat().st_size


def test_the_fitted_losses_do_not_depend_on_the_nets_scale(rows):
    positions = positions_of(rows)
    scores = positions.cp + np.random.default_rng(0).normal(0, 150, len(positions))
    one, other = (Scorecard(LossConfig(scale=400 * k)).add(scores * k, positions).report() for k in (1, 3.3))
    p, wanted = (1 / (1 + np.exp(-x / 400)) for x in (np.linspace(0.5, 1.5, 501)[:, None] * scores, positions.cp))
    for report in (one, other):
        assert report["fitted_cp_loss"] == pytest.approx(((p - wanted) ** 2).mean(axis=1).min(), rel=1e-3)
    assert one["fitted_result_loss"] == pytest.approx(other["fitted_result_loss"], rel=1e-3)
    assert one["fitted_factor"] == pytest.approx(3.3 * other["fitted_factor"], rel=1e-2)
