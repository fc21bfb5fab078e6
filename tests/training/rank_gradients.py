"""One rank of two: checks that the gradient of its share of a batch, once reduced, is that of the whole batch."""

import sys
from dataclasses import replace

import torch

from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Step
from chesseval.backends.cpu.backend import CpuBackend
from chesseval.backends.cpu.mixed import MixedBackend
from chesseval.config.run import Config
from chesseval.data.batch import Batch
from chesseval.training.world import World, disconnect
from tests.backends.test_backends import assert_close, mixed_batch, setting, triton_backend
from tests.support import random_net

device = sys.argv[1] if sys.argv[1:] else "cpu"
world, batch, net = World.join(Config(device=device, threads=2)), mixed_batch(), random_net("buckets")
batch.cp[:100] = batch.result[:100] = torch.nan  # so the ranks differ in their labelled rows, too
share = slice(0, 300) if world.leads else slice(300, None)
mine = Batch(batch.x[share], batch.cp[share], batch.result[share])
custom_head = random_net("buckets", head={"_target_": "tests.classes.Head"})
kinds, steps, tolerance = [(CpuBackend, net), (ReferenceBackend, net), (MixedBackend, custom_head)], 2, 1e-4
if device == "cuda":  # more steps, to reach the graphs; and each rank scales its float16 deltas in its own way
    kinds, steps, tolerance = [(triton_backend, net), (triton_backend, custom_head)], 6, 3e-3
for kind, source in kinds:
    setup, state = setting(source, batch, device=world.device)
    alone, together = kind(setup, state), kind(replace(setup, world=world), state)
    assert_close(together.gradients(mine, 0.3), alone.gradients(batch, 0.3), tolerance)
    for _ in range(steps):
        alone.step(batch, Step(0.001, 0.3))
        together.step(mine, Step(0.001, 0.3))
    assert_close(together.weights(), alone.weights(), tolerance)
    torch.testing.assert_close(
        torch.tensor(together.take_totals()()), torch.tensor(alone.take_totals()()), rtol=tolerance, atol=0
    )
    print(type(together).__name__, "agrees")
disconnect()
