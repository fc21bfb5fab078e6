import math
import threading
from itertools import pairwise
from pathlib import Path

import pytest

from chesseval import ChessevalError, load
from chesseval.backends.base import Step
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.runtime.signals import stop_requests
from chesseval.training.observers import base, elo
from chesseval.training.observers.base import Moment, Observer
from chesseval.training.observers.checkpoints import Checkpoints
from chesseval.training.observers.dashboard import Dashboard
from chesseval.training.observers.logging import Logging
from chesseval.training.observers.validation import Validation
from chesseval.training.state import TrainState
from tests.support import random_net
from tests.training.fakes import fake_run, plan_of

pytestmark = pytest.mark.usefixtures("csv")


def step_of(name):
    return load(f"run/checkpoints/{name}").checkpoint.provenance["steps"]


@pytest.mark.parametrize(
    ("kind", "overrides", "steps"),
    [
        (Logging, ["train.log_every=30"], [30, 60, 90, 100]),
        (Validation, ["train.val_every=45"], [45, 90, 100]),
        (Checkpoints, ["train.checkpoint_every=60", "train.keep_every=40", "schedule=wsd"], [40, 60, 70, 80, 100]),
        (Dashboard, ["train.dashboard=true", "train.val_every=99"], [*range(5, 100, 5), 99, 100]),
        (Dashboard, [], []),
        (elo.Elo, ["train.checkpoint_every=60", "elo.opponent=a.pt"], [60, 100]),
        (elo.Elo, ["train.checkpoint_every=60"], []),
    ],
)
def test_each_observer_says_when_it_is_due(kind, overrides, steps):
    random_net("simple").save(Path("a.pt"))
    stage = plan_of("train.steps=100", *overrides).stages[0]
    assert [step for step in range(1, 101) if kind.due(Moment(stage, TrainState(step), Step(0.1)))] == steps


def test_logging_writes_the_backends_losses_and_copies_no_weights():
    _, backend, curves = fake_run("train.steps=10", "train.log_every=4", loss=lambda step: 1 / step)
    assert curves["train/loss"] == {4: 0.25, 8: 0.125, 10: 0.1} and set(backend.copies) == {10}
    assert curves["train/lr"] == {step: backend.steps[step - 1].lr for step in (4, 8, 10)}


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved():
    with pytest.raises(ChessevalError, match="not finite at step 6"):
        fake_run("train.steps=10", "train.checkpoint_every=3", loss=lambda step: math.nan if step > 4 else 1)
    assert step_of("last.pt") == 3


def test_validation_picks_the_best_step_and_stops_the_run_early():
    overrides = "train.steps=100", "train.val_every=2", "train.early_stopping=3"
    ending, backend, curves = fake_run(*overrides, bonus=lambda step: abs(step - 6))
    assert (ending, len(backend.steps), list(curves["val/loss"])) == ("stopped early", 12, [2, 4, 6, 8, 10, 12])
    assert (step_of("best.pt"), step_of("last.pt")) == (6, 12)


def test_a_plateau_lowers_the_learning_rate_from_the_very_next_step():
    overrides = "train.steps=8", "train.val_every=2", "schedule=plateau", "schedule.patience=2", "optim.lr=1"
    backend = fake_run(*overrides, "schedule.factor=0.5", bonus=float)[1]
    assert [step.lr for step in backend.steps] == [1] * 6 + [0.5] * 2


def test_checkpoints_are_pruned_and_each_holds_the_weights_of_its_own_step():
    overrides = "train.steps=20", "train.checkpoint_every=3", "train.keep_checkpoints=2", "train.keep_every=10"
    fake_run(*overrides, bonus=lambda step: step / 64)
    kept = sorted(Path("run/checkpoints").glob("step-*"))
    assert [64 * load(path).checkpoint.weights["out_bias"].item() for path in kept] == [6, 10, 20]


def test_the_kept_checkpoints_span_the_run_and_the_last_is_no_second_copy():
    fake_run("train.steps=70", "train.checkpoint_every=1")
    kept = sorted(Path("run/checkpoints").glob("step-*"))
    steps = [0, *(int(path.stem[5:]) for path in kept)]
    assert len(kept) == 8 and steps[-1] == 70 and max(b - a for a, b in pairwise(steps)) <= 2 * 70 / 8
    assert kept[-1].samefile("run/checkpoints/last.pt")


def test_a_long_wait_for_the_next_checkpoint_saves_the_last_one(monkeypatch):
    saved, save = [], Checkpoint.save

    def noted(checkpoint, *paths):
        saved.extend((path.name, checkpoint.provenance["steps"]) for path in paths)
        save(checkpoint, *paths)

    monkeypatch.setattr(Checkpoint, "save", noted)
    monkeypatch.setattr("chesseval.training.observers.checkpoints.UNSAVED_SECONDS", -1)
    monkeypatch.setattr("chesseval.training.observers.checkpoints.SAVING_SHARE", 1e-12)
    fake_run("train.steps=9", "train.log_every=2")
    assert [step for name, step in saved if name == "last.pt"] == [2, 9]
    assert [step for name, step in saved if name.startswith("step")] == [9]


def test_a_checkpoint_holds_its_weights_once_even_after_a_validation():
    fake_run("train.steps=4")
    checkpoint = load("run/checkpoints/last.pt").checkpoint
    assert checkpoint.weights["out_bias"].data_ptr() == checkpoint.training["state"]["weights"]["out_bias"].data_ptr()


def test_the_dashboard_validates_quickly_between_the_full_validations(monkeypatch):
    monkeypatch.setattr("chesseval.training.dashboard.monitor.Monitor.draw", lambda *_: None)
    curves = fake_run("train.steps=40", "train.dashboard=true", bonus=lambda step: step / 10)[2]
    assert list(curves["val/loss"]) == list(curves["update_norm/out_bias"]) == list(range(2, 41, 2))
    assert list(curves["val/loss"].values()) == sorted(curves["val/loss"].values()) and step_of("best.pt") == 40


def test_each_numbered_checkpoint_plays_the_opponent(monkeypatch):
    random_net("simple").save(Path("a.pt"))
    monkeypatch.setattr(
        elo, "play_match", lambda a, *_: {"elo": float(a.pool.name.split()[1]), "elo_low": -1, "elo_high": 999}
    )
    curves = fake_run("train.steps=5", "train.checkpoint_every=2", "elo.opponent=a.pt")[2]
    assert curves["elo/elo"] == {2: 2, 4: 4, 5: 5} and (curves["elo/low"][5], curves["elo/high"][5]) == (-1, 999)


@pytest.mark.parametrize("waits", [False, True])
def test_an_added_observer_runs_beside_the_steps_unless_it_holds_them_up(monkeypatch, waits):
    seen = []

    class Added(Observer):
        due = staticmethod(lambda moment: moment.every(3))
        holds_up = staticmethod(lambda moment: waits)

        def run(self, snapshot):
            on_main_thread = threading.current_thread() is threading.main_thread()
            seen.append((snapshot.state.step, snapshot.weights["out_bias"].item(), on_main_thread))

    monkeypatch.setattr(base, "ADDED", [Added])
    fake_run("train.steps=7", bonus=float)
    assert seen == [(3, 3, waits), (6, 6, waits), (7, 7, True)]


def test_a_request_to_stop_saves_after_the_next_step():
    with stop_requests() as stop:
        stop.set()
        assert fake_run("train.steps=100")[0] == "interrupted"
    assert step_of("last.pt") == 1
