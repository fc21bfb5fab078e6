import copy
import json
import sys
from pathlib import Path

import chess
import pytest
import torch
from torch.utils.data import DataLoader

import chesseval
from chesseval import Batch, ChessevalError
from chesseval.model.network import Network
from tests.backends.test_backends import assert_close, mixed_batch
from tests.support import finished, positions_of, python, random_net, write

TINY = "model.hidden=16", "train.steps=12", "train.batch_size=128", "train.dashboard=false", "threads=1"


def test_train_is_the_command_and_returns_its_summary(cli, csv):
    before = torch.get_rng_state()
    summary = chesseval.train(f"data.train={csv}", *TINY, "run_dir=a")
    cli("train", f"data.train={csv}", *TINY, "run_dir=b")
    assert summary == json.loads(Path("a/summary.json").read_text()) and torch.equal(before, torch.get_rng_state())
    assert Path("a/net.bin").read_bytes() == Path("b/net.bin").read_bytes()
    assert chesseval.train("resume=a", "train.steps=15")["steps"] == 15
    with pytest.raises(ChessevalError, match=r"did you mean model\.hidden"):
        chesseval.train("model.hiden=3")


def test_a_loop_of_ones_own_can_take_the_steps_of_a_run(csv):
    constant = "schedule=constant", "schedule.warmup=0", "schedule.settle=0", "optim._target_=torch.optim.Adam"
    constant += "optim.lr=0.008", "data.holdout=0.02"
    chesseval.train(f"data.train={csv}", *TINY, *constant, "train.steps=30", "train.backend=reference", "run_dir=run")
    net = chesseval.build("model.hidden=16")
    optimiser = torch.optim.Adam(net.parameters(), lr=0.008)
    batches = chesseval.PositionVectorIterableDataset(csv, 128, filter="quiet", holdout=0.02, mirror=0.5, endless=True)
    for _, batch in zip(range(30), batches, strict=False):
        optimiser.zero_grad()
        chesseval.loss(net(batch), batch).backward()
        optimiser.step()
        net.clip()
    assert_close(net.weights(), chesseval.load("run").checkpoint.weights, 0.01)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="hydra.main itself fails there")
def test_train_and_build_work_inside_another_hydra_application(csv, tmp_path):
    source = f"""
import hydra, chesseval
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

ConfigStore.instance().store("schema", {{"mine": 1}})
ConfigStore.instance().store("simple", {{"mine": 2}}, group="model")

@hydra.main(None, "schema", version_base="1.3")
def main(config):
    print(chesseval.train("data.train={csv}", *{TINY})["steps"], chesseval.build("model=multilayer").config.hidden)
    print(hydra.compose("schema"), HydraConfig.get().job.name)

main()
"""
    assert finished(python(write(tmp_path / "app.py", source), cwd=tmp_path))[0].splitlines()[-2:] == [
        "12 512",
        "{'mine': 1} app",
    ]


@pytest.mark.parametrize("overrides", [["model=threats"], ["model=stockfish15"], ["model=single", "model.hidden=128"]])
def test_a_built_net_has_the_plain_nets_gradients_and_sees_each_change(overrides):
    net, batch = chesseval.build("model.hidden=20", *overrides), mixed_batch(step=3)
    for _ in range(2):
        for values in net.parameters():
            values.data += 0.02 * torch.randn_like(values)
        plain, gradients = Network(net.architecture, net.weights()), []
        for each in (net, plain):
            each.zero_grad()
            first, second = each(batch[:200]), each(batch[200:])  # two passes before one gradient
            chesseval.loss(torch.cat([first, second]), batch, result_weight=0.3).backward()
            gradients.append({name: values.grad for name, values in each.named_parameters()})
        assert all(grad.layout == torch.strided and grad.dtype == torch.float32 for grad in gradients[0].values())
        assert_close(*gradients, 1e-4)


def test_the_first_layer_is_a_module_like_any_other(rows):
    layer, batch = (
        chesseval.FeatureTransformer(hidden=5, inputs=["threats"], mirror=True),
        Batch.of(positions_of(rows[:9])),
    )
    torch.nn.init.normal_(layer.layers["threats_weight"], std=0.1)
    swapped = Batch.of(positions_of([row._replace(fen=row.board.mirror().fen()) for row in rows[:9]]))
    assert layer(batch).shape == (9, 2, 5) and torch.equal(layer(batch), layer(swapped))
    torch.save(layer, "layer.pt")
    for other in (copy.deepcopy(layer), torch.load("layer.pt", weights_only=False), copy.deepcopy(layer).double()):
        torch.testing.assert_close(other(batch).float(), layer(batch))
    assert layer(batch[:0]).shape == (0, 2, 5)
    layer.layers["feature_bias"].data.fill_(1000)  # far beyond 16 bits
    assert layer(batch).min() > 990


def test_save_changes_no_weight_and_every_command_takes_the_file(cli, csv):
    net = chesseval.build("model=multilayer", "model.hidden=8")
    net.layers["l1_weight"].data[0, 0, 0] = 7
    chesseval.save(net, "a.pt")
    assert all(torch.equal(x, chesseval.load("a.pt").checkpoint.weights[name]) for name, x in net.weights().items())
    assert "l1_weight overflows" in cli("export", "a.pt", "a.bin", status=2).err
    net.clip()
    chesseval.save(net, "a.pt")
    cli("export", "a.pt", "a.bin")
    cli("train", f"data.train={csv}", "init_from=a.pt", "train.steps=1")
    assert torch.equal(chesseval.build("init_from=a.pt").layers["l1_weight"], net.layers["l1_weight"])
    with pytest.raises(ChessevalError, match="from build or load"):
        chesseval.save(torch.nn.Linear(1, 1), "b.pt")


def test_changes_to_a_loaded_network_count_everywhere(tmp_path, rows):
    random_net("simple").save(tmp_path / "a.pt")
    net, boards = chesseval.load("a.pt"), positions_of(rows * 7).boards  # enough for the kernels

    def scores(of):
        return [*of.evaluate(chess.Board()), *of.evaluate(chess.Board(), quantised=True), of.score_boards(boards)[0]]

    before, checkpoint = scores(net), net.checkpoint
    for gain in (100, 200):
        net.network.layers["out_bias"].data += 0.25
        checkpoint.save(tmp_path / "b.pt")
        chesseval.save(net, "c.pt")
        chesseval.save(net.network, "d.pt")
        for each in (net, *map(chesseval.load, ("b.pt", "c.pt", "d.pt"))):
            assert scores(each) == pytest.approx([score + gain for score in before], abs=1.01)
    net.network.double().layers["out_bias"].data -= 0.5
    assert scores(net) == pytest.approx(before, abs=1.01)


@pytest.mark.parametrize("name", ["simple", "single"])
def test_a_net_refuses_what_is_not_a_batch(name):
    net, batch = random_net(name), mixed_batch(step=99)
    for wrong in (batch.indices(), batch.x.int(), batch.x.float(), batch.x[0]):
        with pytest.raises(ChessevalError, match="takes a Batch"):
            Network(net.architecture, net.weights)(wrong)
    with pytest.raises(ChessevalError, match="like the labels"):
        chesseval.loss(torch.zeros(len(batch)), batch)


def test_a_batch_tells_the_side_to_move_and_its_fens(rows):
    batch = Batch.of(positions_of(rows[::7]))
    assert batch.white_to_move.tolist() == [[row.board.turn] for row in rows[::7]]
    assert batch.fens() == [row.fen for row in rows[::7]]
    dense = Batch(batch.dense(), batch.cp, batch.result)
    assert [fen.split()[:2] for fen in dense.fens()] == [row.fen.split()[:2] for row in rows[::7]]


@pytest.mark.parametrize("model", ["simple", "threats", "single", "multilayer"])
def test_default_rows_and_fen_to_vec_feed_every_net(csv, rows, model):
    net = chesseval.build(f"model={model}", "model.hidden=16")
    dense = chesseval.Batch(*next(iter(DataLoader(chesseval.PositionVectorIterableDataset(csv, shuffle=False), 200))))
    sparse = next(iter(chesseval.PositionVectorIterableDataset(csv, 200, shuffle=False)))
    assert torch.equal(net(dense), net(sparse)) and torch.equal(net(sparse.dense()), net(sparse))
    assert dense.white_to_move[:, 0].tolist() == [row.board.turn for row in rows[:200]]
    for number in (60, 61):
        assert net(chesseval.fen_to_vec(rows[number].fen)).item() == pytest.approx(net(sparse)[number].item(), abs=0.01)
    chesseval.loss(net(dense), dense).backward()
    assert net.layers["feature_weight"].grad.any()
