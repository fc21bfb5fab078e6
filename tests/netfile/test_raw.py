"""bullet's raw.bin."""

import chess
import numpy as np
import pytest

from chesseval import load
from tests.support import write


@pytest.mark.parametrize("buckets", [1, 8])
def test_float_weights_import_and_score_as_bullet_does(cli, tmp_path, rows, buckets):
    rng = np.random.default_rng(0)
    tensors = [rng.normal(0, 0.1, shape).astype("<f4") for shape in ((768, 32), 32, (64, buckets), buckets)]
    tensors[:2] = (np.round(255 * tensor) / 255 for tensor in tensors[:2])  # a first layer is always rounded
    path = write(tmp_path / "raw.bin", b"".join(tensor.tobytes() for tensor in tensors))
    keys = ["model.hidden=32", f"model.output_buckets={buckets}"]
    assert " ".join(keys) in cli("import", path, "a.pt", "model.hidden=64", status=2).err
    cli("import", path, "a.pt", *keys, "model.activation=screlu", "model.mirror=false", "model.qat=false")

    def score(board):
        table, bias, weights, last = tensors
        sums = [
            bias + sum(table[384 * (not p.color) + 64 * (p.piece_type - 1) + at] for at, p in side.piece_map().items())
            for side in (board, board.mirror())[:: 1 if board.turn else -1]
        ]
        bucket = (chess.popcount(board.occupied) - 2) // (32 // buckets)
        return 400 * (np.concatenate(sums).clip(0, 1) ** 2 @ weights + last)[bucket] * (1 if board.turn else -1)

    boards = [row.board for row in rows[::40]]
    assert load("a.pt").evaluate(boards) == pytest.approx(list(map(score, boards)), abs=0.1)


def test_a_class_of_ones_own_cannot_be_the_architecture_of_a_raw_file(cli):
    np.full(12337, 0.1, "f4").tofile("raw.bin")
    assert "is PyTorch code" in cli("import", "raw.bin", "a.pt", "model._target_=torch.nn.Identity", status=2).err
