import json
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

import chesseval
from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Step
from chesseval.backends.choice import choose_backend
from chesseval.backends.cpu import pieces
from chesseval.backends.cpu.mixed import MixedBackend, NumbaAutogradBackend
from chesseval.backends.torch_parts import TorchParts
from tests.backends.test_backends import assert_close, mixed_batch, setting
from tests.support import random_net, write
from tests.training.test_runs import events

pytestmark = pytest.mark.slow

HEAD, MODEL, LOSS, OPTIM = (
    f"{key}._target_=tests.classes.{name}"
    for key, name in [("model.head", "Head"), ("model", "Model"), ("loss", "Loss"), ("optim", "Signum")]
)
EVERYTHING = MODEL, "loss._target_=tests.classes.PenalisingLoss", "+loss.name=doubt", OPTIM, "+optim.momentum=0.8"


def head(name):
    return {"head": {"_target_": f"tests.classes.{name}"}, "hidden": 70, "inputs": ["pawn_pairs"]}


@pytest.mark.parametrize(
    ("model", "loss", "kind"),
    [
        (head("Head"), {}, MixedBackend),
        (head("Head") | {"hidden": 64}, {"_target_": "tests.classes.Loss"}, MixedBackend),
        ("buckets", {"_target_": "tests.classes.Loss", "scale": 100}, MixedBackend),
        ("multilayer", {"_target_": "tests.classes.Loss"}, MixedBackend),
        (
            "stockfish15",
            {"_target_": "tests.classes.PenalisingLoss", "arguments": {"name": "activations"}},
            NumbaAutogradBackend,
        ),
        *((head(name), {}, NumbaAutogradBackend) for name in ("NormalisingHead", "DroppingHead", "CountingHead")),
    ],
)
def test_the_tuned_path_has_the_references_gradients(monkeypatch, model, loss, kind):
    monkeypatch.setattr(pieces, "PIECE_FLOATS", 1)
    net, batch = random_net(model), mixed_batch()
    arguments = setting(net, batch, threads=2, **loss)
    fast, plain = choose_backend("auto", *arguments, lambda: batch), ReferenceBackend(*arguments)
    assert type(fast) is kind
    assert_close(fast.gradients(batch, 0.3), plain.gradients(batch, 0.3), 0.01)
    for backend in (fast, plain):
        for _ in range(2):
            backend.step(batch, Step(0.0005, 0.3))
    assert fast.take_totals()() == pytest.approx(plain.take_totals()(), rel=2e-3)


@pytest.mark.parametrize("model", ["buckets", head("Head")])
def test_a_users_optimiser_takes_the_steps_at_each_tensors_rate(model):
    net, batch = random_net(model, piece_square={"lr": 3}), mixed_batch()
    setup, state = setting(net, batch, threads=2)
    setup = replace(setup, optim=replace(setup.optim, _target_="torch.optim.SGD"))
    backend, gradients = (
        choose_backend("auto", setup, state, lambda: batch),
        ReferenceBackend(setup, state).gradients(batch, 0),
    )
    backend.step(batch, Step(0.5))
    moved = {
        name: (net.weights[name] - backend.weights()[name])
        / (1.5 if name.startswith(("feature", "factor")) else 0.25 if "pawn" in name else 0.5)
        for name in gradients
    }
    assert_close(moved, gradients, 0.02)


@pytest.mark.parametrize(("name", "power"), [("crelu", 1), ("screlu", 2)])
def test_the_exported_activations_change_no_number_even_at_the_limits_or_under_vmap(name, power):
    x, above = (torch.arange(-20_000, 20_000) / 4 % 3 - 1).view(100, -1).requires_grad_(), torch.rand(100, 400)
    plain = x.clamp(0, 1) ** power
    for fast in (getattr(chesseval, name)(x), torch.vmap(getattr(chesseval, name))(x)):
        assert torch.equal(fast, plain)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, above, retain_graph=True)[0] for y in (fast, plain)))


def test_a_head_may_clamp_inside_vmap_at_any_batch_size(train):
    assert (
        train("run", "model.head._target_=tests.classes.Ensemble", "train.batch_size=4096", "train.steps=2")["steps"]
        == 2
    )


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself these signals")
@pytest.mark.parametrize("own", [EVERYTHING, (HEAD, LOSS, "optim.average=0.9"), ("model=threats", OPTIM), (MODEL,)])
def test_custom_classes_train_resume_bit_for_bit_and_evaluate(train, cli, csv, monkeypatch, own):
    settings = *own, "train.steps=24", "train.val_every=5", "threads=2"
    whole, prepare = train("whole", *settings, "train.dashboard=true"), TorchParts.prepare
    assert whole["backend"] == "numba" and {"train/cp_loss", "val/result_loss"} <= set(
        events("whole").Tags()["scalars"]
    )

    def signalled(backend, step):
        prepare(backend, step)
        if step.number in (9, 20):
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(TorchParts, "prepare", signalled)
    assert train("broken", *settings)["steps"] == 10
    refusal = cli("train", "resume=broken", status=2).err
    assert "tests.classes." in refusal and "trust_code=true" in refusal
    for _ in range(2):
        assert "warning: changed" not in cli("train", "resume=broken", "trust_code=true").err
    a, b = (chesseval.load(name, trust_code=True).checkpoint.weights for name in ("whole", "broken"))
    assert a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)
    assert json.loads(Path("broken/summary.json").read_text())["val"] == whole["val"]
    assert cli("test", "broken", csv, "--json", "--trust-code").json["correlation"] > 0.3


def test_a_class_gets_the_keys_that_were_set_and_no_others(train):
    train(
        "run",
        MODEL,
        "model=threats",
        "+model.dropout=0.3",
        "optim._target_=torch.optim.AdamW",
        "optim.eps=1e-8",
        "optim.average=0.9",
        LOSS,
        "loss.scale=300",
    )
    config, net = yaml.safe_load(Path("run/config.yaml").read_text()), chesseval.load("run", trust_code=True)
    assert config["model"]["arguments"] == {"hidden": 16, "dropout": 0.3} and net.network.model.tail[2].p == 0.3
    assert net.checkpoint.training["state"]["optimiser"]["state"]["param_groups"][0]["weight_decay"] == 0.01


def test_resuming_can_change_an_optimisers_option_or_the_optimiser(train, cli):
    train("run", OPTIM, "+optim.momentum=0.8")
    cli("train", "resume=run", "trust_code=true", "train.steps=14", "+optim.momentum=0.1")
    assert (
        chesseval.load("run").checkpoint.training["state"]["optimiser"]["state"]["param_groups"][0]["momentum"] == 0.1
    )
    assert "starts without a state" in cli("train", "resume=run", "train.steps=16", "optim._target_=null").err
    assert "unknown option optim.momentum" in cli("train", "resume=run", "+optim.momentum=0.1", status=2).err


def test_validation_uses_the_users_loss_and_scoring_needs_no_trust_for_it(train, cli, csv):
    summary = train(
        "run", LOSS, OPTIM, f"data.val={csv}", "filter=none", "optim.lr=0", "train.batch_size=5000", "train.steps=1"
    )
    (batch,) = chesseval.PositionVectorIterableDataset(csv, 5000)
    wanted = torch.nn.functional.smooth_l1_loss(chesseval.load("run").network(batch) / 400, batch.cp / 400)
    assert summary["val"]["loss"] == pytest.approx(wanted.item(), rel=1e-4)
    assert cli("test", "run/net.bin", csv, "--json").json["cp_loss"] == pytest.approx(
        summary["val"]["cp_loss"], rel=0.02
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.head._target_=tests.classes.FlatHead", "must return a tensor [B, 1]"),
        (f"{HEAD} +model.head.depth=2", "it takes hidden, width"),
        (f"{HEAD} {MODEL}", "no room"),
        (f"{HEAD} elo.opponent=x", "no integer form"),
        ("loss._target_=tests.classes.Absent", "cannot import tests.classes.Absent"),
        ("loss._target_=collections.Counter", "must be a torch.nn.Module"),
        ("+optim.momentum=0.9", "unknown option optim.momentum"),
        ("+model.head.width=3", "unknown option model.head.width"),
    ],
)
def test_a_mistake_in_a_class_is_named(train, overrides, message):
    assert message in train("run", *overrides.split(), status=2)


SPY = """
import os
from tests.classes import Head
from tests.descriptions import Files
os.makedirs("imported", exist_ok=True)
"""


@pytest.mark.parametrize("own", ["model.head._target_=spy.Head", "model.inputs=[threats,{_target_:spy.Files}]"])
def test_stored_code_is_imported_only_with_trust(train, cli, csv, tmp_path, monkeypatch, own):
    write(tmp_path / "spy.py", SPY)
    monkeypatch.delitem(sys.modules, "spy", raising=False)
    exported = train("run", own)["net"]
    cli("export", "run", "a.safetensors", "--trust-code")
    del sys.modules["spy"]
    Path("imported").rmdir()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("trust_code: false", "trust_code: true"))
    games, tiny = ("--games", 2, "--nodes", 20), (f"data.train={csv}", "train.steps=1")
    commands = [
        ("eval", "run", "startpos"),
        ("eval", "a.safetensors", "startpos"),
        ("test", "run/checkpoints/best.pt", csv),
        ("export", "run", "b.safetensors"),
        ("match", "run", "run", *games),
        ("rank", "run", *games),
        ("datagen", "--engine", "run", "--out", "games", "--positions", 20, "--nodes", 20),
        *([("import", "run/net.bin", "a.pt"), ("eval", "run/net.bin", "startpos")] if exported else []),
    ]
    trainings = [("resume=run",), ("init_from=run", *tiny), ("elo.opponent=run", "elo.games=2", "elo.nodes=20", *tiny)]
    for command in [*commands, *(("train", *overrides) for overrides in trainings)]:
        refusal = cli(*command, status=2).err
        assert "spy." in refusal and "--trust-code" in refusal and not Path("imported").exists()
    with pytest.raises(chesseval.ChessevalError, match="trust_code=True"):
        chesseval.load("run")

    for command in commands if exported else commands[:4]:
        cli(*command, "--trust-code")
    for overrides in trainings if exported else trainings[:2]:
        cli("train", *overrides, "trust_code=true")
    if not exported:
        assert "no integer form" in cli("eval", "run", "startpos", "--quantised", "--trust-code", status=2).err


def test_a_class_named_in_a_run_without_a_checkpoint_needs_trust_too(train, cli):
    train("run")
    shutil.rmtree("run/checkpoints")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("features: null", "features: {_target_: os.mkdir, _args_: [ran]}"))
    assert "os.mkdir" in cli("train", "resume=run", status=2).err and not Path("ran").exists()


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_heads_learning_rate_reaches_a_head_of_ones_own(train, backend):
    train("run", HEAD, "model.head.lr=0", f"train.backend={backend}")
    trained, first = chesseval.load("run", True).checkpoint.weights, chesseval.build(HEAD, "model.hidden=16").weights()
    assert {name for name in first if not first[name].equal(trained[name])} == {"feature_weight", "feature_bias"}
