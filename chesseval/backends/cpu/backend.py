"""Training a built-in architecture with a built-in loss and optimiser, all of it in the Numba kernels."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from chesseval.backends.base import BackendState, Setup, Step
from chesseval.backends.cpu import update
from chesseval.backends.cpu.arrangement import labels_of
from chesseval.backends.cpu.between import Progress, begin_update
from chesseval.backends.cpu.gather import gather_tiles
from chesseval.backends.cpu.layout import ADAM, HEAD_LANES, SQUARES, TILE
from chesseval.backends.cpu.network import LearningNetwork
from chesseval.backends.cpu.update import HEAD_TASK, FlatHead, RowInfo, Tiles, look_ahead, update_head, update_tiles
from chesseval.data.batch import Batch
from chesseval.model.loss import CustomLoss, Totals, largest_gradient
from chesseval.model.settings import check_patterns, with_settings
from chesseval.model.tensors import Weights
from chesseval.optim import adamw
from chesseval.optim.soap import Soap
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import Array, f32
from chesseval.runtime.jobs import Job
from chesseval.runtime.team import Phase

LEAST_SAMPLED_BATCH = 2048  # A smaller step's time goes to the optimiser and to Python, so sampling would save little.
UNSAMPLED_STEPS = 32  # At first the errors fall so fast that one step's say little of the next one's.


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
    """As on a GPU, `step` may return before its work is done. All other methods wait for that."""

    name = "numba"
    custom_loss: CustomLoss | None = None

    def __init__(self, setup: Setup, state: BackendState, net: LearningNetwork | None = None) -> None:
        threads = setup.world.threads
        self._net = net or LearningNetwork(setup.architecture, threads, setup.batch_size, setup.loss)
        self._setup = setup
        self._net.load(state.weights)
        self.score: Callable[[Array], Array] | None = self._net.predict
        placement = self._placement = self._net.placement
        if net is None:
            check_patterns(setup.architecture.trained_layers, setup.optim)
        self._layers = with_settings(setup.architecture.trained_layers, setup.optim)
        self._tiles = aligned((placement.tiles, placement.row_count, 2, TILE), np.float32)
        self._rows, self._head = self._row_info(), self._flat_head()
        moments = state.optimiser or adamw.packed({}, {}, 0)
        self._steps = moments["steps"]
        placement.put(state.weights, self._tiles[:, :, 0], self._head.state[0])
        placement.put(moments["mean"], self._tiles[:, :, 1], self._head.state[1], update.put_mean)
        placement.put(moments["square"], self._tiles[:, :, 1], self._head.state[2], update.put_square)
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
        self._progress = self._first_progress(moments.get("typical_gradient", 0.0))

    def _first_progress(self, typical: float) -> Progress:
        """Sampling needs gradients in proportion to the loss's, which a user's code or a side loss may spoil."""
        setup = self._setup
        is_large = setup.batch_size * setup.world.size >= LEAST_SAMPLED_BATCH
        samples = is_large and not (setup.runs_user_code or self._net.has_side_losses)
        share = float(setup.gradient_sampling * samples)
        typical = min(typical, largest_gradient(setup.loss)) if share else 0.0  # It may come from another loss.
        self._net.threshold[0] = share * typical
        return Progress(np.zeros(len(Totals._fields)), np.full(1, typical), self._net.threshold, share)

    def _row_info(self) -> RowInfo:
        placement, uses = self._placement, self._net.deltas.uses
        tensor = np.zeros(placement.row_count, np.uint16)
        for name, rows in placement.rows.items():
            tensor[rows] = list(self._layers).index(name)
        return RowInfo(tensor, placement.factor, uses.owner, uses.touched)

    def _flat_head(self) -> FlatHead:
        size = self._placement.head_size
        limits, tensor = aligned(size, np.float32), np.zeros(size // HEAD_LANES, np.uint16)
        for name, places in self._placement.places.items():
            limits[places] = self._layers[name].limit
            tensor[places // HEAD_LANES] = list(self._layers).index(name)
        return FlatHead(aligned((3, size), np.float32), limits, tensor, self._net.net.head)

    def _gather_all(self, grads: Array, totals: Array) -> Array:
        """Fill `grads`, and sum it and `totals` over the ranks in place. Return the head's gradient, [1][size]."""
        net, world = self._net, self._setup.world
        if not net.single_output:  # all ranks round alike, so that it does not matter which has a position
            scales = np.zeros((world.size, *net.deltas.scales.shape), np.float32)
            scales[world.rank] = net.deltas.scales
            world.add_up(torch.from_numpy(scales))
            net.deltas.scales[:] = scales.max(axis=0)
        net.run([[Job(gather_tiles, (net.deltas, grads), len(grads) * net.tile_parts)]])
        head = net.head_grads.sum(axis=0, keepdims=True)
        net.head_grads[:] = 0
        touched = self._rows.touched.astype(np.int32)
        world.add_up(*map(torch.from_numpy, (grads, head, touched, totals)))
        self._rows.touched[:] = touched > 0
        return head

    def _next_adam(self, step: Step) -> Array:
        """Return the next step's settings, but for `scale`. They are a copy, since the last step may still run."""
        adam, layers = self._adam.copy(), self._layers.values()
        self._steps += 1
        factors = [adamw.factors(self._setup.optim, layer, step.lr, self._steps) for layer in layers]
        with np.errstate(over="ignore"):
            adam["rate"], adam["eps"], adam["keep"] = zip(*factors, strict=True)
        adam["step"] = self._steps % 2**32
        adam["settled"] = [step.settling and layer.settles for layer in layers]
        return adam

    def _updating(self, adam: Array, totals: Array, head_grads: Array) -> list[Phase]:
        """Return phase 3, and what must come before it. `totals` has a row for each part."""
        net, placement, are_gathered = self._net, self._placement, self._setup.world.size > 1
        jobs = [Job(update_head, (adam, self._head, head_grads), math.ceil(placement.head_size / HEAD_TASK))]
        if are_gathered or not all(self._layers[name].frozen for name in placement.rows):
            tiles = Tiles(self._rows, self._tiles, self._grads, are_gathered, net.net.packed)
            jobs.insert(0, Job(update_tiles, (adam, tiles, net.deltas), placement.tiles * net.tile_parts))
        return [[Job(begin_update, (totals, adam, self._progress))], jobs]

    def step(self, batch: Batch, step: Step) -> None:
        net, boards, labels = self._net, np.ascontiguousarray(batch.x.numpy()), labels_of(batch, step.result_weight)
        seed = hash((self._setup.seed, self._steps))
        given = net.kernel_batch(boards, labels, seed if self._steps >= UNSAMPLED_STEPS else None)
        if self._setup.world.size > 1 or self._soap.names:
            self.update(net.learn(given), step)
            return
        adam = self._next_adam(step)
        net.start(net.learning(given) + self._updating(adam, given.totals, net.head_grads))
        self._look_ahead(adam)

    def update(self, totals: Array, step: Step) -> None:
        """Run phase 3, after the net's `learn`. `totals` are added up over the ranks in place."""
        net, adam = self._net, self._next_adam(step)
        head_grads = net.head_grads if self._setup.world.size == 1 else self._gather_all(self._grads, totals)
        for name in self._soap.names:
            if not (step.settling and self._layers[name].settles):
                self._take_soap_step(name, head_grads, Totals.of(totals[:SQUARES]).rows, step.lr)
        one_part = np.zeros((1, SQUARES + 1))
        one_part[0, : len(totals)] = totals
        net.run(self._updating(adam, one_part, head_grads))
        self._look_ahead(adam)

    @torch_on_one_thread()
    def _take_soap_step(self, name: str, head_grads: Array, rows: float, lr: float) -> None:
        self._soap.prepare(name, lr)
        grad = self._placement.matrix_in(head_grads, name).sum(axis=0) * np.float32(1 / max(rows, 1))
        self._placement.matrix_in(self._head.state, name)[0] -= self._soap.step(name, torch.from_numpy(grad)).numpy()

    def _look_ahead(self, adam: Array) -> None:
        if not (self._slow and adamw.looks_ahead(self._setup.optim, self._steps)):
            return
        self._net.finish()
        (tiles, head), share = self._slow, f32(adamw.LOOKAHEAD_SHARE)
        packed, weights = self._net.net.packed, self._head.state[0]
        move = partial(look_ahead, adam, self._rows, share)
        self._net.pool.run(
            lambda tile, _: move(tiles[tile], self._tiles[tile], packed.wide[tile], packed.narrow[tile]), len(tiles)
        )
        settings = adam[self._head.tensor.repeat(HEAD_LANES)]
        weights[:] = head[:] = np.where(settings["settled"], weights, head + (weights - head) * share)
        scale = np.where(settings["rounding"], settings["rounding"], 1)
        self._head.used[: len(head)] = np.where(settings["rounding"], np.rint(weights * scale) / scale, weights)

    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        """Every row counts in full here, without sampling."""
        net = self._net
        given = net.kernel_batch(np.ascontiguousarray(batch.x.numpy()), labels_of(batch, result_weight))
        return self.mean_gradients(net.learn(given))

    def mean_gradients(self, totals: Array) -> Weights:
        """Return the mean gradient over all ranks. Call this after the net's `learn`, in place of `update`."""
        factor = self._rows.factor
        tiles = aligned((self._placement.tiles, self._placement.row_count, TILE), np.float32)
        head = self._gather_all(tiles, totals)[0]
        rows = np.float32(max(Totals.of(totals[:SQUARES]).rows, 1))
        by_row = torch.from_numpy(np.divide(tiles, rows, out=tiles))
        shared = np.flatnonzero(factor)
        by_row.index_add_(1, torch.from_numpy(factor[shared]), by_row[:, torch.from_numpy(shared)])
        return self._placement.take(tiles, head / rows)

    def take_totals(self) -> Callable[[], Totals]:
        totals, steps = self._progress.totals, self._steps
        self._progress = self._progress._replace(totals=np.zeros_like(totals))

        def arrived() -> Totals:
            if steps == self._steps:  # A later step starts only when those before it are done.
                self._net.finish()
            return Totals.of(totals)

        return arrived

    def weights(self) -> Weights:
        self._net.finish()
        return self._placement.take(self._tiles[:, :, 0], self._head.state[0])

    def state(self) -> BackendState:
        weights = self.weights()
        mean = self._placement.take(self._tiles[:, :, 1], self._head.state[1], update.take_mean)
        square = self._placement.take(self._tiles[:, :, 1], self._head.state[2], update.take_square)
        others = {"slow": self._slow and self._placement.take(*self._slow), "soap": self._soap.state()}
        typical = self._progress.share and float(self._progress.typical[0])
        return BackendState(weights, adamw.packed(mean, square, self._steps, typical_gradient=typical, **others))
