"""Training on the Numba kernels.

AdamW is lazy here: a feature that no position of a batch has keeps its weights and moments through that step.
"""

import math
import time

import numpy as np
import torch

from chesseval.data.batch import Batch
from chesseval.kernels.cpu.layout import ADAM, TILE, aligned
from chesseval.kernels.cpu.update import gather_kernel, update_head, update_tile
from chesseval.model.loss import Totals
from chesseval.model.network import Weights
from chesseval.model.tiled import TiledNetwork
from chesseval.runtime.jit import Array
from chesseval.runtime.threads import ThreadPool
from chesseval.training.backends.base import Setup, State

HEAD_TASK = 1 << 16  # weights of the head that one task updates


class CpuBackend:
    name = "numba"

    def __init__(self, setup: Setup, state: State) -> None:
        self._setup, self._steps, self._pool = setup, state.steps, ThreadPool(setup.world.threads)
        architecture, features = setup.architecture, setup.architecture.features
        self._net = TiledNetwork(architecture, self._pool, setup.batch_size, setup.loss)
        self._net.load(state.weights)
        layout = self._layout = self._net.layout
        self._tiles = aligned((layout.tiles, layout.row_count, 3, TILE), np.float32)
        self._head = aligned((3, layout.head_size), np.float32)
        for i, part in enumerate((state.weights, state.mean, state.square)):
            layout.put(part, self._tiles[:, :, i], self._head[i])

        self._limits, self._scales = aligned(layout.head_size, np.float32), aligned(layout.head_size, np.float32)
        for name, places in layout.places.items():
            self._limits[places] = architecture.layers[name].limit
            self._scales[layout.shape[name] : places.max() + 1] = architecture.rounding(name)
        self._adam = np.zeros(1, ADAM)[0]
        self._adam["qa"], self._adam["limit"] = architecture.config.qa, architecture.layers["feature_weight"].limit

        # A feature belongs to the same part of a tile as its factor, which it adds its gradient to.
        self._factor = np.zeros(layout.row_count, np.int32)
        if features.factor is not None:
            self._factor[: features.size] = features.size + 1 + features.factor
        self._tile_parts = min(math.ceil(setup.world.threads / layout.tiles), 32)
        self._owner = (np.where(self._factor, self._factor, np.arange(layout.row_count)) % self._tile_parts).astype(
            "u1"
        )
        # One rank never holds more of the gradient than a tile for each thread. Several must exchange all of it.
        self._grads = aligned(
            (setup.world.threads if setup.world.size == 1 else layout.tiles, layout.row_count, TILE), np.float32
        )
        self._totals = np.zeros(len(Totals._fields))
        self.seconds: dict[str, float] = {"forward": 0, "backward_and_update": 0}

    def _gather(self, task: int, grad: Array) -> None:
        net, (tile, part) = self._net, divmod(task, self._tile_parts)
        gather = gather_kernel(whole=not self._setup.architecture.config.dense)
        gather(net.deltas[tile], net.steps[tile], net.slots, net.users, net.groups, self._owner, part, grad)

    def _learn(self, batch: Batch, result_weight: float) -> Array:
        labels = np.hstack([batch.cp.numpy(), batch.result.numpy()])
        return self._net.learn(np.ascontiguousarray(batch.x.numpy()), labels, result_weight)

    def _gather_all(self, grads: Array, totals: Array) -> Array:
        """The whole gradient and the totals, summed over the ranks in place. Returns the head's, [1][size]."""
        net = self._net
        self._pool.run(
            lambda task, _: self._gather(task, grads[task // self._tile_parts]), len(grads) * self._tile_parts
        )
        head, touched = net.head_grads.sum(axis=0, keepdims=True), net.touched.astype(np.int32)
        net.head_grads[:] = 0
        self._setup.world.add_up(*map(torch.from_numpy, (grads, head, touched, totals)))
        net.touched[:] = touched > 0
        return head

    def _set_adam(self, lr: float, rows: float) -> None:
        optim, adam = self._setup.optim, self._adam
        self._steps += 1
        root = math.sqrt(1 - optim.beta2**self._steps)
        with np.errstate(over="ignore"):
            adam["scale"], adam["beta1"], adam["beta2"] = 1 / max(rows, 1), optim.beta1, optim.beta2
            adam["rate"], adam["eps"] = lr * root / (1 - optim.beta1**self._steps), optim.eps * root
            adam["keep"] = 1 - lr * optim.weight_decay

    def step(self, batch: Batch, lr: float, result_weight: float) -> None:
        started, net, alone = time.perf_counter(), self._net, self._setup.world.size == 1
        totals = self._learn(batch, result_weight)
        learnt = time.perf_counter()
        head_grads = net.head_grads if alone else self._gather_all(self._grads, totals)
        self._totals += totals
        self._set_adam(lr, Totals.of(totals).rows)
        tile_tasks, head_size = self._layout.tiles * self._tile_parts, self._layout.head_size

        def update(task: int, member: int) -> None:
            if task >= tile_tasks:
                first = (task - tile_tasks) * HEAD_TASK
                span = first, min(first + HEAD_TASK, head_size)
                update_head(self._adam, self._head, head_grads, self._limits, self._scales, net.head, *span)
                return
            tile, part = divmod(task, self._tile_parts)
            grad = self._grads[member if alone else tile]
            if alone:
                self._gather(task, grad)
            rows = net.touched, self._factor, self._owner
            update_tile(self._adam, self._tiles[tile], grad, net.packed[tile], *rows, part)

        self._pool.run(update, tile_tasks + math.ceil(head_size / HEAD_TASK))
        self.seconds["forward"] += learnt - started
        self.seconds["backward_and_update"] += time.perf_counter() - learnt

    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        totals = self._learn(batch, result_weight)
        tiles = aligned((self._layout.tiles, self._layout.row_count, TILE), np.float32)
        head = self._gather_all(tiles, totals)[0]
        shared = np.flatnonzero(self._factor)
        np.add.at(tiles.swapaxes(0, 1), self._factor[shared], tiles.swapaxes(0, 1)[shared])
        return self._layout.take(tiles / np.float32(rows := max(Totals.of(totals).rows, 1)), head / np.float32(rows))

    def take_totals(self) -> Totals:
        totals, self._totals = self._totals, np.zeros_like(self._totals)
        return Totals.of(totals)

    def weights(self) -> Weights:
        return self._layout.take(self._tiles[:, :, 0], self._head[0])

    def state(self) -> State:
        weights, mean, square = (self._layout.take(self._tiles[:, :, i], self._head[i]) for i in range(3))
        return State(weights, mean, square, self._steps)
