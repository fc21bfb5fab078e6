import sys
from pathlib import Path

import chess
import numpy as np
import onnxruntime
import pytest

from chesseval import load
from tests.descriptions import BLOCKS, random_described_net
from tests.netfile.seeded import seeded_net
from tests.support import random_net

NETS = {name: (random_net, name) for name in ("simple", "single", "buckets", "multilayer", "threats")}
NETS |= {name: (seeded_net, name) for name in ("stockfish18", "viridithas", "berserk")}
NETS |= {f"seed {seed}": (lambda seed: random_described_net(seed, blocks=BLOCKS[:3]), seed) for seed in range(6)}


@pytest.mark.parametrize("name", NETS)
def test_onnxruntime_gives_the_float_nets_scores(cli, rows, name):
    NETS[name][0](NETS[name][1]).save(Path("a.pt"))
    assert cli("export", "a.pt", "a.onnx", "--json").json["format"] == "onnx"
    boards = [row.board for row in rows[::23]]
    squares = [[board.piece_at(square) for square in chess.SQUARES] for board in boards]
    given = {
        "board": np.array([["PNBRQKpnbrqk".index(str(piece)) if piece else -1 for piece in row] for row in squares]),
        "white_to_move": np.array([board.turn for board in boards]),
    }
    (found,) = onnxruntime.InferenceSession("a.onnx").run(["cp"], given)
    assert found.tolist() == pytest.approx(load("a.pt").evaluate(boards), abs=0.05, rel=1e-4)


def test_onnx_names_its_extra_and_is_not_read_back(cli, monkeypatch):
    random_net("simple").save(Path("a.pt"))
    cli("export", "a.pt", "a.onnx")
    assert "only written" in cli("eval", "a.onnx", "startpos", status=2).err
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "chesseval[onnx]" in cli("export", "a.pt", "b.onnx", status=2).err
