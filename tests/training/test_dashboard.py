import io

import chess
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from chesseval import load
from chesseval.backends.base import BackendState
from chesseval.config.data import DataConfig
from chesseval.training.dashboard import figures, monitor, panels, plot_workers
from chesseval.training.dashboard.diagnosis import diagnose
from chesseval.training.dashboard.history import MAX_POINTS, History
from tests.support import material, positions_of, write

pytestmark = pytest.mark.slow


def events(folder):
    return EventAccumulator(str(folder), dict.fromkeys(["images", "histograms", "scalars", "tensors"], 0)).Reload()


def steps_of(logged, tag):
    return [point.step for point in logged.Scalars(tag)]


def test_every_panel_has_a_curve(trained):
    logged = events(trained)
    tags = "val/loss val/cp_loss val/result_loss train/loss train/lr quantised/loss cp_error/endgame neurons/dead"
    tags += " piece_values/queen positions/start mover/bias gradient_norm/out_weight update_norm/feature_weight"
    for tag in tags.split():
        assert steps_of(logged, tag) == list(range(20, 401, 20)), tag
    assert len(logged.Histograms("weights/feature_weight")) == 20
    pictures = (
        "curves curves_of_the_scores piece_squares fit/worst_positions fit/predicted_against_label fit/calibration"
    )
    for tag in pictures.split():
        assert [image.step for image in logged.Images(tag)] == [200, 400]
        image = logged.Images(tag)[-1]
        pixels = np.array(Image.open(io.BytesIO(image.encoded_image_string)))
        assert pixels.shape[:2] == (image.height, image.width) and pixels.std() > 10
    assert b"hidden: 32" in logged.Tensors("config/text_summary")[0].tensor_proto.string_val[0]


def test_training_and_validation_share_the_charts_that_come_first(trained):
    logged = events(trained)
    for part, folder in (("train", "training"), ("val", "validation")):
        for loss in ("cp_loss", "result_loss"):
            common, own = events(trained / folder).Scalars(f"Losses/{loss}"), logged.Scalars(f"{part}/{loss}")
            assert [(x.step, x.value) for x in common] == [(x.step, x.value) for x in own]
    assert min(logged.Tags()["scalars"]) > "Losses/"


@pytest.mark.parametrize("small", [0, monitor.SMALL_NET])
def test_the_added_points_decide_nothing(train, monkeypatch, small):
    monkeypatch.setattr(monitor, "SMALL_NET", small)
    monkeypatch.setattr(monitor, "SHARE", 0)  # or the clock would have a say in the looks
    monkeypatch.setattr(monitor.Monitor, "draw", lambda *_: None)
    settings = (
        "train.steps=40 train.val_every=13 schedule=plateau schedule.patience=1 optim.lr=0.2 train.early_stopping=3"
    )
    plain, shown = (train(name, *settings.split(), f"train.dashboard={name}") for name in ("false", "true"))
    assert (plain["best_val_loss"], plain["steps"]) == (shown["best_val_loss"], 40)
    for name in ("best", "last"):
        a, b = (load(f"{run}/checkpoints/{name}.pt").checkpoint.weights for run in ("false", "true"))
        assert all(torch.equal(a[layer], b[layer]) for layer in a)
    assert steps_of(events("true"), "val/loss") == sorted({*range(2, 41, 2), 13, 39})
    assert steps_of(events("true"), "neurons/dead") == (list(range(2, 41, 2)) if small else [20, 40])


def test_a_point_is_the_loss_that_a_validation_would_find(train, monkeypatch):
    monkeypatch.setattr(monitor, "SMALL_NET", 0)
    monkeypatch.setattr(monitor.Monitor, "draw", lambda *_: None)
    sets = "data.val=[{path:rows.csv,name:a,result_weight:1},{path:rows.csv,name:b}]"
    train("points", "train.dashboard=true", sets)
    train("full", "train.val_every=1", sets)
    for tag in ("val/loss", "val/a/loss", "val/b/cp_loss"):
        found, wanted = ([point.value for point in events(run).Scalars(tag)] for run in ("points", "full"))
        assert found == pytest.approx(wanted, rel=1e-4) and len(found) == 12


def test_a_resumed_run_draws_its_whole_history_with_the_stages(train, cli, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        monitor.WorkerProcess, "call", lambda _, function, *arguments: drawn.append((function, arguments))
    )
    train("run", "train.dashboard=true", "stages=[{train.steps:6},{train.steps:6}]")
    cli("train", "resume=run", "stages=[{train.steps:6},{train.steps:6},{train.steps:3}]")
    charts, borders = [x for function, x in drawn if function.endswith("charts") and "cp_loss" in x[0]][-1]
    assert borders == [6, 12] and [step for step, _ in charts["cp_loss"][0]["validation"]] == list(range(1, 16))
    assert b"stage 3 of 3" in events("run").Tensors("stages/text_summary")[-1].tensor_proto.string_val[0]


def test_a_run_outlives_its_painter(train, monkeypatch, capsys):
    monkeypatch.setattr(plot_workers, "FIGURES", "no_such_module")
    assert train("run", "train.dashboard=true", "train.steps=2")["net"] == "net.bin"
    assert not events("run").Tags()["images"]


def test_the_panels_recover_a_known_evaluation(rows):
    positions, scores = positions_of(rows), np.array([material(row.board) for row in rows], "f4")
    positions.cp[:] = scores - np.where(positions.black_to_move, -25, 25)
    found = panels.from_scores(positions, scores, np.arange(5.0))
    values = [found[f"piece_values/{name}"] for name in panels.PIECES[:5]]
    assert values == pytest.approx([100, 300, 300, 500, 900], rel=0.02)
    assert (found["mover/bias"], found["cp_error/opening"]) == pytest.approx((25, 25))
    scores[7] += 900
    assert panels.worst(positions, scores, 400)[0][0] == rows[7].fen
    on_e4 = [80 * (row.board.piece_at(chess.E4) == chess.Piece(chess.PAWN, chess.WHITE)) for row in rows]
    pawns = panels.pictures(positions, np.array(on_e4, "f4"), 400)["piece_squares"][1]["pawn"]
    assert np.nanargmax(pawns) == chess.E4 and np.isnan(pawns[0]).all()


def test_norms_are_those_of_torchs_adam():
    weight, gradient = torch.zeros(2, requires_grad=True), torch.tensor([3.0, 4.0])
    adam = torch.optim.Adam([weight], lr=0.1)
    for _ in range(3):
        weight.grad, before = gradient, weight.detach().clone()
        adam.step()
    state = BackendState(
        {"w": weight.detach()}, {"kind": "adamw", "steps": 3, "square": {"w": adam.state[weight]["exp_avg_sq"]}}
    )
    assert panels.norms({"w": before}, state, 0.999) == pytest.approx(
        {"update_norm/w": 0.02**0.5, "gradient_norm/w": 5}
    )


def test_names_in_a_picture_stay_text():
    assert figures.charts({"a $\\frac$": ({"b $\\frac$": [(1, 0.0), (2, 0.0)]}, True)}, [1]).startswith(b"\x89PNG")


def test_the_history_is_bounded_and_may_be_lost(tmp_path):
    history = History(write(tmp_path / "a.json", '{"x": [[1]]}'), 0)
    for step in range(1, 10_001):
        history.add(step, {"x": step / 2})
    history.save(tmp_path / "a.json")
    steps = [step for step, _ in History(tmp_path / "a.json", 9000).curves()["x"]]
    assert len(steps) <= MAX_POINTS and steps[0] == 1 and 8950 < steps[-1] <= 9000 and np.diff(steps).max() < 50


def healthy(**changes):
    falling = [(step, 0.004 + 0.1 / step) for step in range(50, 1001, 50)]
    curves = {"train/cp_loss": falling, "val/cp_loss": falling, "train/epoch": [(1000, 9)]}
    last = {"neurons/dead": 0.1, "at_limit/out_weight": 0.05, "quantised/loss": 1.01, "quantised/float_loss": 1}
    for tag, value in (last | {"mover/bias": 15, "mover/noise": 2} | changes).items():
        curves[tag] = [(step, value(step)) for step, _ in falling] if callable(value) else [(1000, value)]
    return curves


@pytest.mark.parametrize(
    ("changes", "topics", "key"),
    [
        ({}, [], ""),
        ({"val/cp_loss": lambda step: 0.008 + 0.2 / step}, [], ""),  # harder rows are no overfitting
        ({"val/cp_loss": lambda step: 0.005 + step * 3e-6}, ["overfitting"], "model.hidden"),
        ({"train/cp_loss": lambda step: 0.02 if 400 < step < 600 else 0.005}, ["rate"], "optim.lr"),
        ({"train/cp_loss": lambda step: 0.002 * (1 + (step > 200)), "train/epoch": lambda step: step // 201}, [], ""),
        ({"train/cp_loss": lambda step: step * 1e-5, "train/result_weight": 0.5}, [], ""),
        ({"neurons/dead": 0.3}, ["dead"], "optim.lr"),
        ({"neurons/saturated": 0.3}, ["saturated"], "optim.lr"),
        ({"at_limit/out_weight": 0.2}, ["limits"], "optim.tensors={out_weight"),
        ({"quantised/loss": 1.1}, ["quantising"], "model.qb"),
        ({"mover/bias": -20}, ["mover"], "train.centre"),
    ],
)
def test_the_diagnosis_names_what_applies_and_its_key(changes, topics, key):
    summary = {"steps": 1000, "stage_steps": [1000], "seconds": 100, "time_shares": {"loading": 0.1}}
    found = diagnose(healthy(**changes), summary, DataConfig())
    assert [finding["topic"] for finding in found] == topics and all(key in finding["text"] for finding in found)
    assert "overfitting" not in str(diagnose(healthy(**changes), summary, DataConfig(teacher="net", val="rows")))
    starved = summary | {"time_shares": {"loading": 0.5}, "device": "cpu"}
    assert "data.workers" in diagnose(healthy(**changes), starved, DataConfig())[-1]["text"]
    assert "data.workers" not in str(diagnose(healthy(**changes), starved, DataConfig(teacher="net", teacher_plies=2)))


def test_real_runs_are_diagnosed(train, trained, monkeypatch):
    monkeypatch.setattr(monitor.Monitor, "draw", lambda *_: None)
    common = "train.dashboard=true", "train.steps=400", "data.holdout=0.3"
    topics = {
        name: {finding["topic"] for finding in train(name, *common, *settings.split())["diagnosis"]}
        for name, settings in (("learnt", "model.hidden=64"), ("wild", "optim.lr=3 schedule=one_cycle"))
    }
    assert topics["learnt"] == {"overfitting"} and topics["wild"] & {"rate", "dead", "saturated"}
    assert "limits" in topics["wild"]


def test_the_first_screen_has_the_mean_training_loss_at_as_many_points_as_validation(train, monkeypatch):
    monkeypatch.setattr(monitor.Monitor, "draw", lambda *_: None)
    train("run", "train.dashboard=true", "train.steps=60", "train.log_every=1")
    every = np.array([point.value for point in events("run").Scalars("train/cp_loss")])
    shown = events("run/training").Scalars("Losses/cp_loss")
    assert [point.step for point in shown] == steps_of(events("run/validation"), "Losses/cp_loss")
    assert [point.value for point in shown] == pytest.approx(every.reshape(20, 3).mean(axis=1), rel=1e-5)
