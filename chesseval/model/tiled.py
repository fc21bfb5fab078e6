"""A net on the CPU kernels: the arrays that they work in, and the threads that run them."""

import numpy as np

from chesseval.config.run import LossConfig
from chesseval.kernels.cpu.arrange import find_kings, invert
from chesseval.kernels.cpu.forward import forward_kernel
from chesseval.kernels.cpu.heads import WORK_SIZE
from chesseval.kernels.cpu.layout import (
    CHUNK,
    CROSS_ENTROPY,
    LEVELS,
    POWER_ERROR,
    ROW,
    SPAN,
    SQUARED_ERROR,
    TILE,
    aligned,
)
from chesseval.model.architecture import Architecture
from chesseval.model.loss import Totals, steepest_slope
from chesseval.model.network import Weights, folded, rounded
from chesseval.model.tiled_layout import TiledLayout
from chesseval.runtime.jit import Array
from chesseval.runtime.threads import ThreadPool

PARTS_PER_THREAD = 2  # so that a thread that was held up does not hold up the step
_LOSSES = {"squared": SQUARED_ERROR, "power": POWER_ERROR, "cross_entropy": CROSS_ENTROPY}


class TiledNetwork:
    """Scores batches of up to `capacity` rows and, if made with a `loss`, does phases 1 and 2 of a training step."""

    def __init__(
        self, architecture: Architecture, pool: ThreadPool, capacity: int, loss: LossConfig | None = None
    ) -> None:
        self.architecture, self.pool, self.capacity = architecture, pool, capacity
        layout = self.layout = TiledLayout(architecture)
        config, shape, rows = architecture.config, layout.shape, architecture.features.size + 1
        self.packed = aligned((layout.tiles, rows, TILE), np.int16)
        self.head = aligned(layout.head_size, np.float32)
        self._king_groups = architecture.features.king_groups().astype(np.uint8)
        self._kings_matter = bool((architecture.features.index != architecture.features.index[0]).any())
        self._forward = forward_kernel(bool(config.dense))
        self._lists = aligned((capacity * config.views, ROW), np.uint16)
        self._scratch = [
            (
                aligned((CHUNK * config.views, layout.tiles * TILE + TILE // 2), np.int16),  # no power of two apart
                aligned(2 * shape["inputs"], np.float32),
                aligned(shape["inputs"] + 2, np.uint16),
                aligned(WORK_SIZE, np.float32),
            )
            for _ in range(pool.size)
        ]

        self.parts = 1 if pool.size == 1 else PARTS_PER_THREAD * pool.size
        self.slots = 0  # in the last batch
        slots = capacity * config.views if loss else 0
        spans = -(-slots // SPAN)
        self.deltas = aligned((layout.tiles, slots | 1, TILE), np.int16)
        self.steps = np.ones((layout.tiles, TILE), np.float32)  # what a stored delta of 1 stands for, by unit
        self._levels = aligned((config.output_buckets * config.views, shape["inputs"] // config.views), np.float32)
        self.head_grads = aligned((self.parts, layout.head_size if loss else 0), np.float32)
        self.users = aligned((spans, SPAN * ROW), np.uint16)
        self.groups = aligned((spans, min(rows, SPAN * ROW) + 1, 2), np.uint16)
        self.touched = np.ones(layout.row_count, np.uint8)
        self._cursors = [aligned(rows, np.uint32) for _ in range(pool.size)]
        if loss:
            shape["loss"], shape["power"] = _LOSSES[loss.kind], loss.power
            shape["logit_scale"], shape["label_scale"] = config.cp_per_output / loss.scale, 1 / loss.scale
            activation = config.qa if config.multiplies else 1
            self._largest = steepest_slope(loss) * shape["logit_scale"] * shape["delta_unit"] * activation

    def load(self, weights: Weights) -> None:
        """Round weights into the arrays that the forward pass reads."""
        architecture, used = self.architecture, {}
        for name, values in folded(architecture, weights).items():
            if name in self.layout.rows:
                used[name] = rounded(values * architecture.config.qa).short()
            else:
                scale = architecture.rounding(name)
                used[name] = rounded(values * scale) / scale if scale else values
        self.layout.put(used, self.packed, self.head)

    def _arrange(self, boards: Array) -> tuple[Array, Array, Array]:
        """King squares; the rows by king buckets, then by number of pieces; and their slots, by king bucket.

        Neighbouring rows then read the same weights, and loop as often, which the processor can predict.
        """
        views = self.architecture.config.views
        kings = np.zeros((len(boards), views), np.uint8)
        order = np.bitwise_count(boards[:, 0].view(np.uint64)).argsort(kind="stable")
        slots = np.arange(kings.size)
        if self._kings_matter:
            find_kings(self.layout.shape, boards, kings)
        if self._king_groups.any():
            groups = self._king_groups[kings]
            order = order[(groups[:, 0].astype(np.uint16) << 8 | groups[:, -1])[order].argsort(kind="stable")]
            slots[groups.take(order, axis=0).ravel().argsort(kind="stable")] = slots.copy()
        return kings, order, slots.reshape(kings.shape)

    def _run(self, boards: Array, labels: Array) -> tuple[Array, Array]:
        if len(boards) > self.capacity:
            raise ValueError(f"{len(boards)} rows do not fit a capacity of {self.capacity}")
        kings, order, slots = self._arrange(boards)
        scores, totals = np.empty(len(boards), np.float32), np.zeros((self.parts, 16))  # a cache line each
        # Later rows have more pieces, so the parts are taken from the back: the short ones come last.
        bounds = np.linspace(0, len(boards), self.parts + 1).astype(int)

        def task(part: int, member: int) -> None:
            own = slice(bounds[-part - 2], bounds[-part - 1])
            net = self.layout.shape, self.packed, self.head, self.architecture.features.index
            batch = boards, kings, labels, order[own], slots[own], self._lists
            self._forward(
                *net,
                *batch,
                *self._scratch[member],
                scores,
                self._levels,
                self.deltas,
                self.head_grads[part],
                totals[part],
            )

        self.pool.run(task, self.parts)
        return scores, totals.sum(axis=0)[: len(Totals._fields)]

    def predict(self, boards: Array) -> Array:
        """Centipawns for White."""
        unlabelled, cp = np.empty((0, 2), np.float32), np.empty(len(boards), np.float32)
        for start in range(0, len(boards), self.capacity):
            cp[start : start + self.capacity] = self._run(boards[start : start + self.capacity], unlabelled)[0]
        return cp * np.float32(self.architecture.config.cp_per_output)

    def _choose_steps(self) -> None:
        """For each unit, the step at which the largest delta that it can have is `LEVELS` steps."""
        weights = self.head[self.layout.shape["out_weight"] :][: self._levels.size].reshape(self._levels.shape)
        steps = np.maximum(np.abs(weights).max(axis=0), 1e-12) * (self._largest / LEVELS)
        self._levels[:] = weights / steps
        self.steps.reshape(-1, len(steps))[:] = steps  # the two units of a pair share their weight

    def learn(self, boards: Array, labels: Array, result_weight: float) -> Array:
        """Leave what `gather` needs, add to `head_grads`, and return the `Totals`. `labels` is [rows, (cp, result)]."""
        self.layout.shape["result_weight"] = result_weight
        if not self.architecture.config.dense:
            self._choose_steps()
        totals = self._run(boards, labels)[1]
        self.slots = len(boards) * self.architecture.config.views
        self.touched[: self.packed.shape[1]] = 0
        lists, arrays = self._lists[: self.slots], (self.users, self.groups, self.touched)
        spans = np.linspace(0, -(-self.slots // SPAN), self.parts + 1).astype(int).tolist()
        self.pool.run(
            lambda n, member: invert(lists, spans[n], spans[n + 1], self._cursors[member], *arrays), self.parts
        )
        return totals
