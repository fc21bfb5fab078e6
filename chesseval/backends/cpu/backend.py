"""Training a built-in architecture with a built-in loss and optimiser, all of it in the Numba kernels."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from chesseval.backends.base import BackendState, Setup, Step
from chesseval.backends.cpu.arrangement import labels_of
from chesseval.backends.cpu.gather import gather
from chesseval.backends.cpu.layout import ADAM, HEAD_LANES, TILE
from chesseval.backends.cpu.network import LearningNetwork
from chesseval.backends.cpu.update import FlatHead, RowInfo, look_ahead, update_head, update_tile
from chesseval.data.batch import Batch
from chesseval.model.loss import CustomLoss, Totals
from chesseval.model.settings import check_patterns, with_settings
from chesseval.model.tensors import Weights
from chesseval.optim import adamw
from chesseval.optim.soap import Soap
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import Array, f32
from chesseval.runtime.threads import ThreadPool

HEAD_TASK = 1 << 16  # weights of the head that one task updates


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    """Hold PyTorch to one thread, since its idle threads would spin on the cores that the kernels need."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class CpuBackend:
    name = "numba"
    custom_loss: CustomLoss | None = None

    def __init__(self, setup: Setup, state: BackendState, net: LearningNetwork | None = None) -> None:
        threads = setup.world.threads
        self._net = net or LearningNetwork(setup.architecture, ThreadPool(threads), setup.batch_size, setup.loss)
        self._setup, self._pool = setup, self._net.pool
        self._net.load(state.weights)
        self.score: Callable[[Array], Array] | None = self._net.predict
        placement = self._placement = self._net.placement
        if net is None:
            check_patterns(setup.architecture.trained_layers, setup.optim)
        self._layers = with_settings(setup.architecture.trained_layers, setup.optim)
        self._tile_parts = min(math.ceil(threads / placement.tiles), 32)
        self._tiles = aligned((placement.tiles, placement.row_count, 3, TILE), np.float32)
        self._rows, self._head = self._row_info(), self._flat_head()
        moments = state.optimiser or adamw.packed({}, {}, 0)
        self._steps = moments["steps"]
        for i, part in enumerate((state.weights, moments["mean"], moments["square"])):
            placement.put(part, self._tiles[:, :, i], self._head.state[i])
        self._soap = Soap(self._layers, setup.optim, torch.device("cpu"), moments.get("soap", {}))
        self._slow: tuple[Array, Array] | None = None  # Ranger's slow weights, as tiles and a flat head
        if setup.optim.kind == "ranger":
            self._slow = np.ascontiguousarray(self._tiles[:, :, 0]), self._head.state[0].copy()
            placement.put(moments.get("slow", {}), *self._slow)

        self._adam = np.zeros(len(self._layers), ADAM)
        self._adam["beta1"], self._adam["beta2"] = setup.optim.beta1, setup.optim.beta2
        for settings, (name, layer) in zip(self._adam, self._layers.items(), strict=True):
            settings["limit"] = layer.limit
            settings["rounding"] = layer.scale if layer.rounded or name in placement.rows else 0
        # One rank never holds more of the gradient than a tile for each thread. Several must exchange all of it.
        held = threads if setup.world.size == 1 else placement.tiles
        self._grads = aligned((held, placement.row_count, TILE), np.float32)
        self._totals = np.zeros(len(Totals._fields))
        self.seconds: dict[str, float] = {"forward": 0, "backward_and_update": 0}

    def _row_info(self) -> RowInfo:
        placement, count = self._placement, self._placement.row_count
        tensor, factor = np.zeros(count, np.uint16), np.zeros(count, np.int32)
        for name, rows in placement.rows.items():
            tensor[rows] = list(self._layers).index(name)
        for table in self._setup.architecture.tables:
            if table.factor is not None:
                factor[table.rows] = placement.rows[table.factor_weight].start + table.factor
        owner = np.where(factor, factor, np.arange(count)) % self._tile_parts
        return RowInfo(tensor, factor, owner.astype(np.uint8), self._net.uses.touched)

    def _flat_head(self) -> FlatHead:
        size = self._placement.head_size
        limits, tensor = aligned(size, np.float32), np.zeros(size // HEAD_LANES, np.uint16)
        for name, places in self._placement.places.items():
            limits[places] = self._layers[name].limit
            tensor[places // HEAD_LANES] = list(self._layers).index(name)
        return FlatHead(aligned((3, size), np.float32), limits, tensor, self._net.net.head)

    def _gather(self, task: int, thread: int, grad: Array) -> None:
        tile, part = divmod(task, self._tile_parts)
        gather(self._net.deltas_of(tile, thread), self._net.uses, self._rows.owner, part, grad)

    def _learn(self, batch: Batch, result_weight: float | Tensor) -> Array:
        return self._net.learn(np.ascontiguousarray(batch.x.numpy()), labels_of(batch, result_weight))

    def _gather_all(self, grads: Array, totals: Array) -> Array:
        """Fill `grads`, and sum it and `totals` over the ranks in place. Return the head's gradient, [1][size]."""
        net, parts, world = self._net, self._tile_parts, self._setup.world
        if not net.single_output:  # all ranks round alike, so that it does not matter which has a position
            scales = np.zeros((world.size, *net.scales.shape), np.float32)
            scales[world.rank] = net.scales
            world.add_up(torch.from_numpy(scales))
            net.scales[:] = scales.max(axis=0)
        self._pool.run(lambda task, thread: self._gather(task, thread, grads[task // parts]), len(grads) * parts)
        head = net.head_grads.sum(axis=0, keepdims=True)
        net.head_grads[:] = 0
        touched = net.uses.touched.astype(np.int32)
        world.add_up(*map(torch.from_numpy, (grads, head, touched, totals)))
        net.uses.touched[:] = touched > 0
        return head

    def _set_adam(self, step: Step, rows: float) -> None:
        adam, layers = self._adam, self._layers.values()
        self._steps += 1
        factors = [adamw.factors(self._setup.optim, layer, step.lr, self._steps) for layer in layers]
        with np.errstate(over="ignore"):
            adam["rate"], adam["eps"], adam["keep"] = np.transpose(factors)
        adam["scale"] = 1 / max(rows, 1)
        adam["settled"] = [step.settling and layer.settles for layer in layers]

    def step(self, batch: Batch, step: Step) -> None:
        started = time.perf_counter()
        totals = self._learn(batch, step.result_weight)
        learnt = time.perf_counter()
        self.update(totals, step)
        self._totals += totals
        self.seconds["forward"] += learnt - started
        self.seconds["backward_and_update"] += time.perf_counter() - learnt

    def update(self, totals: Array, step: Step) -> None:
        """Run phase 3, after the net's `learn`. `totals` are added up over the ranks in place."""
        net = self._net
        one_rank = self._setup.world.size == 1
        head_grads = net.head_grads if one_rank else self._gather_all(self._grads, totals)
        self._set_adam(step, Totals.of(totals).rows)
        size = self._placement.head_size
        stretches = [(first, min(first + HEAD_TASK, size)) for first in range(0, size, HEAD_TASK)]
        matrices = [name for name in self._soap.names if not (step.settling and self._layers[name].settles)]
        stretches = [(0, size)] if matrices else stretches

        def update(task: int, thread: int) -> None:
            if task < len(stretches):
                for name in matrices:
                    self._take_soap_step(name, head_grads, step.lr)
                update_head(self._adam, self._head, head_grads, *stretches[task])
                return
            tile, part = divmod(task - len(stretches), self._tile_parts)
            grad = self._grads[thread if one_rank else tile]
            if one_rank:
                self._gather(task - len(stretches), thread, grad)
            update_tile(self._adam, self._rows, part, self._tiles[tile], grad, net.net.packed[tile])

        frozen = one_rank and all(self._layers[name].frozen for name in self._placement.rows)
        with torch_on_one_thread() if matrices else nullcontext():
            self._pool.run(update, len(stretches) + (0 if frozen else self._placement.tiles * self._tile_parts))
        if self._slow and adamw.looks_ahead(self._setup.optim, self._steps):
            self._look_ahead(*self._slow)

    def _take_soap_step(self, name: str, head_grads: Array, lr: float) -> None:
        self._soap.prepare(name, lr)
        grad = self._placement.matrix_in(head_grads, name).sum(axis=0) * self._adam["scale"][0]
        self._placement.matrix_in(self._head.state, name)[0] -= self._soap.step(name, torch.from_numpy(grad)).numpy()

    def _look_ahead(self, tiles: Array, head: Array) -> None:
        share = f32(adamw.LOOKAHEAD_SHARE)
        packed, weights = self._net.net.packed, self._head.state[0]
        move = partial(look_ahead, self._adam, self._rows, share)
        self._pool.run(lambda tile, _: move(tiles[tile], self._tiles[tile], packed[tile]), len(tiles))
        settings = self._adam[self._head.tensor.repeat(HEAD_LANES)]
        weights[:] = head[:] = np.where(settings["settled"], weights, head + (weights - head) * share)
        scale = np.where(settings["rounding"], settings["rounding"], 1)
        self._head.used[: len(head)] = np.where(settings["rounding"], np.rint(weights * scale) / scale, weights)

    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        return self.mean_gradients(self._learn(batch, result_weight))

    def mean_gradients(self, totals: Array) -> Weights:
        """Return the mean gradient over all ranks. Call this after the net's `learn`, in place of `update`."""
        factor = self._rows.factor
        tiles = aligned((self._placement.tiles, self._placement.row_count, TILE), np.float32)
        head = self._gather_all(tiles, totals)[0]
        rows = np.float32(max(Totals.of(totals).rows, 1))
        by_row = torch.from_numpy(np.divide(tiles, rows, out=tiles))
        shared = np.flatnonzero(factor)
        by_row.index_add_(1, torch.from_numpy(factor[shared]), by_row[:, torch.from_numpy(shared)])
        return self._placement.take(tiles, head / rows)

    def take_totals(self) -> Callable[[], Totals]:
        totals, self._totals = self._totals, np.zeros_like(self._totals)
        return lambda: Totals.of(totals)

    def weights(self) -> Weights:
        return self._placement.take(self._tiles[:, :, 0], self._head.state[0])

    def state(self) -> BackendState:
        weights, mean, square = (self._placement.take(self._tiles[:, :, i], self._head.state[i]) for i in range(3))
        slow = self._slow and self._placement.take(*self._slow)
        return BackendState(weights, adamw.packed(mean, square, self._steps, slow=slow, soap=self._soap.state()))
