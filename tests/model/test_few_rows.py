"""Scoring reads only the rows of a large table that it needs."""

import pytest
import torch

from chesseval import load
from chesseval.model.first_layer import FEW_ROWS, FirstLayer
from tests.support import random_net


@pytest.mark.parametrize("name", ["stockfish15", "threats"])
def test_the_rows_in_use_give_the_sums_of_the_whole_table(name, tmp_path):
    net = random_net(name)
    net.save(tmp_path / "a.pt")
    layer = next(x for x in load(tmp_path / "a.pt").network.modules() if isinstance(x, FirstLayer))
    size = net.architecture.inputs.size
    assert size > FEW_ROWS
    features = torch.randint(size, (9, 2, 32), generator=torch.Generator().manual_seed(1))
    features[0, 0, :2], features[1], features[2:, :, 20:] = torch.tensor([0, size - 1]), -1, -1
    with torch.enable_grad():
        whole = layer.accumulators(features)
    with torch.no_grad():
        assert torch.equal(layer.accumulators(features), whole)
