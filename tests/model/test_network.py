import math
from dataclasses import asdict

import chess
import numpy as np
import pytest
import torch

from chesseval.board.fen import from_fens
from chesseval.config.model import ModelConfig
from chesseval.config.run import LossConfig
from chesseval.errors import ChessevalError
from chesseval.inference.quantised import Quantised
from chesseval.model.architecture import Architecture
from chesseval.model.grow import grow
from chesseval.model.loss import Totals, loss_totals
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.netfile.evaluator import Evaluator
from tests.support import KING_BUCKETS, MODELS, architecture_of, positions_of, random_net


@pytest.mark.parametrize("name", [name for name in MODELS if name != "single"])
@pytest.mark.parametrize("quantised", [False, True])
def test_swapping_colours_leaves_the_movers_score(rows, name, quantised):
    net, boards = Evaluator(random_net(name)), [row.board for row in rows[::9]]
    scores = np.array(net.evaluate(boards, quantised))
    np.testing.assert_allclose(net.evaluate([board.mirror() for board in boards], quantised), -scores, atol=0.01)
    assert scores.std() > 1


def test_the_simple_net_is_the_textbook_formula(rows):
    net, board = random_net("simple", qat=False), rows[201].board
    weights = {name: values.double() for name, values in net.weights.items()}
    views = []
    for side in (board.turn, not board.turn):
        features = [
            384 * (p.color != side) + 64 * (p.piece_type - 1) + (s if side else s ^ 56)
            for s, p in board.piece_map().items()
        ]
        views.append(
            ((255 * weights["feature_weight"][features]).round().sum(0) + (255 * weights["feature_bias"]).round()) / 255
        )
    out = 400 * (torch.cat(views).clamp(0, 1).square() @ weights["out_weight"][0] + weights["out_bias"]).item()
    assert Evaluator(net).evaluate(board) == pytest.approx([out if board.turn else -out], abs=0.01)


def test_halfka_features_of_a_known_position():
    network = Evaluator(random_net("stockfish15")).network
    features = network.inputs(torch.from_numpy(from_fens(["4k3/8/8/8/8/8/1P6/2K5 w - - 0 1"]).boards))[0][0]
    assert [sorted(view[view >= 0].tolist()) for view in features] == [[21134, 21765, 21819], [21937, 22468, 22522]]


def test_the_mirror_brings_each_views_king_to_files_a_to_d():
    network = Evaluator(random_net("simple", mirror=True)).network
    features = network.inputs(torch.from_numpy(from_fens(["4k3/8/8/8/8/8/1P6/2K5 w - - 0 1"]).boards))[0][0]
    white = [chess.B2, 64 * 5 + chess.C1, 64 * 11 + chess.E8]
    black = [64 * 5 + chess.D1, 64 * 6 + chess.G7, 64 * 11 + chess.F8]
    assert [sorted(view[view >= 0].tolist()) for view in features] == [white, black]


def test_an_accumulator_wraps_at_16_bits_as_in_an_engine():
    net, boards = random_net("simple", hidden=1), from_fens([chess.STARTING_FEN]).boards
    exact = Quantised.of(net.architecture, net.weights)
    exact.arrays["feature_weight"][:] = 1025  # 32 of them are 32,800
    exact.arrays["feature_bias"][:] = 0
    assert exact.values(*exact.first_layer(boards))[net.architecture.head.accumulators].tolist() == [[-32_736] * 2]


def test_the_integer_psqt_counts_only_the_rows_that_are_on():
    net, fen = random_net("stockfish15"), "4k3/8/8/8/8/8/1P6/2K5 w - - 0 1"
    exact = Quantised.of(net.architecture, net.weights)
    sums, features, bucket = exact.first_layer(from_fens([fen]).boards)
    features[0, 0, np.argmin(features[0, 0])] = 0  # the views' lists may differ in length
    ours, theirs = (sum(int(exact.psqt[row, bucket[0]]) for row in view if row >= 0) for view in features[0])
    assert exact.values(sums, features, bucket)[net.architecture.head.psqt].item() == int((ours - theirs) / 2)


@pytest.mark.parametrize("name", ["single", "simple", "stockfish15"])
def test_dense_rows_score_as_packed_boards_do(rows, name):
    positions = positions_of(rows[::19])
    dense, network = torch.from_numpy(positions.dense()), Evaluator(random_net(name)).network
    torch.testing.assert_close(network(dense), network(torch.from_numpy(positions.boards)))


def test_losses_follow_their_definition():
    def sigmoid(cp):
        return 1 / (1 + math.exp(-cp / 400))

    predicted, cp, result = torch.tensor([[100.0] * 4, [300, -50, math.nan, math.nan], [0, math.nan, 1, math.nan]])
    means = Totals.of(loss_totals(predicted, cp, result, LossConfig(scale=400), 0.25)).means()
    p = sigmoid(100)
    assert means["cp_loss"] == pytest.approx(((p - sigmoid(300)) ** 2 + (p - sigmoid(-50)) ** 2) / 2, rel=1e-5)
    assert means["result_loss"] == pytest.approx((p**2 + (p - 1) ** 2) / 2, rel=1e-5)
    assert means["loss"] == pytest.approx(
        ((p - 0.75 * sigmoid(300)) ** 2 + (p - sigmoid(-50)) ** 2 + (p - 1) ** 2) / 3, rel=1e-5
    )


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("simple", {"king_buckets": KING_BUCKETS, "output_buckets": 8}),
        ("simple", {"hidden": 130}),
        ("buckets", {"king_buckets": list(range(32)), "output_buckets": 16}),
        ("multilayer", {"hidden": 96, "king_buckets": KING_BUCKETS}),
        ("stockfish15", {"hidden": 40}),
        ("buckets", {"inputs": ["pawn_pairs"], "hidden": 66}),
        ("threats", {"inputs": ["pawn_pairs", {"name": "threats", "factoriser": True}], "hidden": 24}),
        ({"hidden": 6, "activation": "dual", "dense": [4]}, {"hidden": 9}),
    ],
)
def test_growing_leaves_the_output_unchanged(rows, name, changes):
    old, boards = random_net(name), [row.board for row in rows[::9]]
    old.weights["feature_weight"][:, 0] += 2.5 * (name == "simple")  # more than a bucket's own weight may be
    architecture = architecture_of(asdict(old.architecture.config) | changes)
    new = Evaluator(Checkpoint(architecture, grow(old.architecture, old.weights, architecture, 0)))
    new.network.clip()
    assert new.evaluate(boards) == pytest.approx(Evaluator(old).evaluate(boards), abs=0.01)


def test_growing_says_when_it_cannot_keep_the_output(caplog):
    old = random_net("simple")
    grow(old.architecture, old.weights, Architecture.of(ModelConfig(hidden=100, mirror=True)), 0)
    assert "output changes" in caplog.text
    with pytest.raises(ChessevalError, match="cannot shrink"):
        grow(old.architecture, old.weights, Architecture.of(ModelConfig(hidden=50)), 0)


def test_mirrored_nets_do_not_tell_the_wings_apart(rows):
    net, boards = Evaluator(random_net("buckets")), [row.board for row in rows[::9]]
    assert net.evaluate([board.transform(chess.flip_horizontal) for board in boards]) == pytest.approx(
        net.evaluate(boards), abs=0.01
    )
