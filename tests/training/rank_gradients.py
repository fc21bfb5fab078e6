"""One rank of two: checks that the gradient of its share of a batch, once reduced, is that of the whole batch."""

from dataclasses import replace

import torch

from chesseval.config.run import Config
from chesseval.data.batch import Batch
from chesseval.training.backends.cpu import CpuBackend
from chesseval.training.backends.reference import ReferenceBackend
from chesseval.training.world import World, disconnect
from tests.kernels.test_backends import assert_close, mixed_batch, setting
from tests.support import random_net

world, batch, net = World.join(Config(device="cpu", threads=2)), mixed_batch(), random_net("buckets")
batch.cp[:100] = batch.result[:100] = torch.nan  # so the ranks differ in their labelled rows, too
share = slice(0, 300) if world.leads else slice(300, None)
own = Batch(batch.x[share], batch.cp[share], batch.result[share])
setup, state = setting(net, batch)
for kind in (CpuBackend, ReferenceBackend):
    alone, together = kind(setup, state), kind(replace(setup, world=world), state)
    assert_close(together.gradients(own, 0.3), alone.gradients(batch, 0.3), 1e-4)
    for _ in range(2):
        alone.step(batch, 0.001, 0.3)
        together.step(own, 0.001, 0.3)
    assert_close(together.weights(), alone.weights(), 1e-4)
    torch.testing.assert_close(
        torch.tensor(together.take_totals()), torch.tensor(alone.take_totals()), rtol=1e-4, atol=0
    )
    print(kind.name, "agrees")
disconnect()
