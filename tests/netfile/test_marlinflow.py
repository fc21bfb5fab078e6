import json
from pathlib import Path

import chess
import numpy as np
import pytest

from chesseval import load
from tests.support import random_net, write

HIDDEN = 4


def stored_net(rows, shared=0):
    rng = np.random.default_rng(0)
    shapes = {"ft.weight": (HIDDEN, rows), "ft.bias": HIDDEN, "out.weight": (1, 2 * HIDDEN), "out.bias": 1}
    shapes |= {"fft.weight": (HIDDEN, shared), "fft.bias": HIDDEN} if shared else {}
    return {name: rng.integers(-20, 25, shape) / (64 if "out" in name else 255) for name, shape in shapes.items()}


def score_of(net, board):
    """Return centipawns for White, with one input for each piece as marlinflow numbers them."""
    rows = net["ft.weight"].shape[1]
    kinds, hidden = 5 if rows == 40960 else 6, []
    for view in (board.turn, not board.turn):
        flip, total = 0 if view else 56, net["ft.bias"] + net.get("fft.bias", 0)
        for square, piece in board.piece_map().items():
            if piece.piece_type <= kinds:
                index = ((piece.color != view) * kinds + piece.piece_type - 1) * 64 + (square ^ flip)
                total = total + net["ft.weight"][:, index + (rows > 768) * 128 * kinds * (board.king(view) ^ flip)]
                total = total + (net["fft.weight"][:, index] if "fft.weight" in net else 0)
        hidden += total.clip(0, 1).tolist()
    return 400 * (net["out.weight"] @ hidden + net["out.bias"]).item() * (1 if board.turn else -1)


def save(net, for_cuda=False):
    values = {name: (x.T if for_cuda and "ft." in name else x).tolist() for name, x in net.items()}
    return write(Path("net.json"), json.dumps(values))


@pytest.mark.parametrize(("inputs", "shared", "for_cuda"), [(768, 0, False), (40960, 640, True), (49152, 768, False)])
def test_a_json_net_gives_its_own_scores(cli, rows, inputs, shared, for_cuda):
    net, boards = stored_net(inputs, shared), [row.board for row in rows[::37]]
    assert "crelu" in cli("import", save(net, for_cuda), "a.pt").err
    assert load("a.pt").evaluate(boards) == pytest.approx([score_of(net, board) for board in boards], abs=0.05)


def test_a_net_that_was_trained_with_screlu_is_known_by_its_scores(trained):
    weights = load(trained).checkpoint.weights
    names = {
        "ft.weight": "feature_weight",
        "ft.bias": "feature_bias",
        "out.weight": "out_weight",
        "out.bias": "out_bias",
    }
    found = load(save({theirs: weights[ours].numpy() for theirs, ours in names.items()}, for_cuda=True))
    assert found.evaluate(chess.Board()) == load(trained).evaluate(chess.Board())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"ft.weight": [[1, 2]', "begins as JSON, but is damaged"),
        ('{"l0.weight": [1]}', "JSON with the keys 'l0.weight'"),
        ('{"ft.weight": [[1]], "ft.bias": [1], "out.weight": [[1]], "out.bias": [1]}', "ft.weight [1, 1]"),
        ('{"ft.weight": [["a"]], "ft.bias": [1], "out.weight": [[1]], "out.bias": [1]}', "not all numbers"),
        ("8/8/8/4k3/8/8/8/R3K3 w - - 0 1,500,1.0\n" * 50, "is text"),
    ],
)
def test_a_text_that_is_no_such_net_is_refused_for_its_true_cause(cli, content, cause):
    assert cause in cli("import", write(Path("net.json"), content), "a.pt", status=2).err


def test_a_sidecar_points_to_its_net(cli):
    random_net("simple").save(Path("a.pt"))
    cli("export", "a.pt", "a.bin")
    assert "give the net, a.bin" in cli("eval", "a.bin.json", "startpos", status=2).err
