"""A built-in architecture on the CPU kernels: the arrays that they work in, and the threads that run them."""

import math
from itertools import accumulate

import numpy as np
import torch

from chesseval.backends.cpu import layout
from chesseval.backends.cpu.arrangement import Arrangement
from chesseval.backends.cpu.forward import forward_program
from chesseval.backends.cpu.gather import TileDeltas
from chesseval.backends.cpu.interpreter import transpose_weights
from chesseval.backends.cpu.invert import invert, sort_scratch
from chesseval.backends.cpu.layout import CHUNK, LEVELS, RUN, SPAN, TILE, BatchShare, KernelBatch
from chesseval.backends.cpu.placement import Placement
from chesseval.backends.cpu.program import HeadProgram
from chesseval.backends.cpu.single_output import forward_single_output
from chesseval.backends.cpu.update import reorder_lanes
from chesseval.backends.fusion import PAIRWISE, SQUARE, single_output
from chesseval.config.run import LossConfig
from chesseval.features.listing import FAULT, SCRATCH_SIZE, SLACK
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import as_stored
from chesseval.model.loss import Totals, largest_gradient, win_rate_terms
from chesseval.model.tensors import Weights, as_used
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import Array
from chesseval.runtime.threads import ThreadPool


class TiledNetwork:
    """A net that scores batches of up to `capacity` positions."""

    # The relative sizes of the parts that each thread takes in turn. Small ones come last, so that all end together.
    shares: tuple[int, ...] = (4, 2, 1)

    def __init__(
        self, architecture: Architecture, pool: ThreadPool, capacity: int, loss: LossConfig | None = None
    ) -> None:
        self.architecture, self.pool, self.capacity = architecture, pool, capacity
        config, inputs = architecture.config, architecture.inputs
        self.placement = Placement(architecture, pool)
        head = architecture.built_in_head
        side_losses = loss and (loss.activation_penalty or config.outcomes)
        self.single_output = single_output(head) if head and not side_losses else None
        tiles = self.placement.tiles
        program = HeadProgram(self.placement, loss)
        self.net = layout.KernelNet(
            shape=self._shape(program),
            lookup=inputs.lookup,
            packed=aligned((tiles, inputs.size + 1, TILE), np.int16),
            head=aligned(program.head_size, np.float32),
            program=program.instructions,
            levels=aligned((config.output_buckets, config.views, self.placement.padded), np.float32),
        )
        self._arrangement = Arrangement(inputs.features, config.views)
        self._list_size = config.views * (1 + inputs.most + SLACK)  # for one position; unused pages cost nothing
        self._lists = aligned(capacity * self._list_size + layout.LISTED_AHEAD, np.int32)
        self._spans = aligned((capacity * config.views, 2), np.int64)
        self._scratch = [
            layout.Scratch(
                listing=aligned(SCRATCH_SIZE, np.int64),
                sums=aligned((tiles, CHUNK * config.views + 3, TILE), np.int16),  # tiles are no power of two apart
                values=aligned(2 * program.size, np.float32),
                buckets=aligned(CHUNK, np.int64),
                group=aligned(layout.GROUP, np.int64),
                largest=aligned(tiles * TILE, np.int16),
            )
            for _ in range(pool.size)
        ]
        sizes = np.repeat(self.shares, pool.size).tolist() if pool.size > 1 else [1]
        self._shares = list(accumulate(sizes, initial=0))
        self.parts = len(self._shares) - 1
        self.deltas, self.head_grads = aligned((tiles, 1, TILE), np.int16), aligned((self.parts, 0), np.float32)

    def _shape(self, program: HeadProgram) -> np.void:
        config, activation = self.architecture.config, self.placement.activation
        shape = np.zeros(1, layout.SHAPE)[0]
        shape["activation"], shape["top"] = activation.kind, activation.top
        shape["outputs"], shape["padded"] = activation.outputs, self.placement.padded
        shape["buckets"], shape["has_psqt"] = config.output_buckets, "psqt" in self.architecture.layers
        shape["bucket_by_pieces"][:33] = config.bucket_by_pieces
        shape["unit"] = program.input_factor / float(activation.result.scale)
        shape["delta_unit"] = shape["unit"] * config.qa * (2 if activation.kind == SQUARE else 1)
        return shape

    def load(self, weights: Weights) -> None:
        """Round weights into the arrays that the forward pass reads."""
        architecture, used = self.architecture, {}
        for name, layer in architecture.layers.items():
            if name in self.placement.rows:
                quantised = np.empty(layer.shape, np.int16)
                for rows, stored in as_stored(architecture, weights, name):
                    quantised[rows] = stored
                used[name] = torch.from_numpy(quantised)
            else:
                used[name] = as_used(weights[name], layer)
        if architecture.outcomes:
            used |= {name: weights[name] for name in architecture.outcomes.layers}
        self.net.packed[-1] = 0  # padding must be 0, and `reorder_lanes` may have moved old weights there
        self.placement.put(used, self.net.packed, self.net.head)
        reorder_lanes(self.net.packed)

    def _bounds(self, count: int) -> list[int]:
        """Return where each part of `count` items begins, and where the last ends."""
        return [count * share // self._shares[-1] for share in self._shares]

    def _forward(self, batch: KernelBatch, part: BatchShare, _number: int, thread: int) -> None:
        (forward_single_output if self.single_output else forward_program)(self.net, batch, part, self._scratch[thread])

    def _run(self, boards: Array, labels: Array) -> tuple[Array, Array]:
        """Run phase 1, and return the scores and the `Totals`."""
        if len(boards) > self.capacity:
            raise ValueError(f"{len(boards)} positions do not fit a capacity of {self.capacity}")
        if len(self.net.program) and not self.single_output:
            transpose_weights(self.net.program, self.net.head, self.architecture.config.output_buckets)
        kings, order, slots = self._arrangement.of(boards)
        scores = np.empty(len(boards), np.float32)
        batch = KernelBatch(boards, kings, labels, scores, self._lists, self._spans, self.deltas)
        totals = np.zeros((self.parts, 16))  # a cache line each
        bounds = self._bounds(len(boards))

        def task(number: int, thread: int) -> None:
            # Later positions have more pieces, so the parts are taken from the back: the quick ones come last.
            start, end = len(boards) - bounds[number + 1], len(boards) - bounds[number]
            first_entry = start * self._list_size
            part = BatchShare(order[start:end], slots[start:end], first_entry, self.head_grads[number], totals[number])
            self._forward(batch, part, number, thread)

        self.pool.run(task, self.parts)
        for scratch in self._scratch:
            if scratch.listing[FAULT]:
                self.architecture.inputs.listed(boards)  # this raises an error that names the position
                self.architecture.inputs.check(scratch.listing)
        return scores, totals.sum(axis=0)[: len(Totals._fields)]

    def predict(self, boards: Array) -> Array:
        """Return the scores in centipawns for White."""
        unlabelled, cp = np.empty((0, 3), np.float32), np.empty(len(boards), np.float32)
        for start in range(0, len(boards), self.capacity):
            cp[start : start + self.capacity] = self._run(boards[start : start + self.capacity], unlabelled)[0]
        return cp * np.float32(self.architecture.config.cp_per_output)


class LearningNetwork(TiledNetwork):
    """A tiled net that also does phases 1 and 2 of a training step."""

    def __init__(self, architecture: Architecture, pool: ThreadPool, capacity: int, loss: LossConfig) -> None:
        super().__init__(architecture, pool, capacity, loss)
        config, placement, shape = architecture.config, self.placement, self.net.shape
        rows, slots = architecture.inputs.size + 1, capacity * config.views
        spans = math.ceil(slots / SPAN)
        entries = SPAN * (1 + architecture.inputs.most)  # the most that a span can list
        self._slots = 0  # in the last batch
        self.deltas = aligned((placement.tiles, slots | 1, TILE), np.int16)
        self.scales = aligned((placement.tiles, TILE), np.float32)  # what an integer delta of 1 stands for, by unit
        self._integers = aligned((pool.size, 0 if self.single_output else SPAN, TILE), np.int16)
        self.head_grads = aligned((self.parts, placement.head_size), np.float32)
        self.uses = layout.Uses(
            slots=aligned((spans, entries + RUN), np.uint16),
            runs=aligned((spans, min(rows, entries) + entries // RUN, 2), np.uint32),
            counts=aligned(spans, np.int64),
            touched=np.ones(placement.row_count, np.uint8),
        )
        self._sort_scratch = [sort_scratch(self.uses, rows) for _ in range(pool.size)]
        shape["loss"] = layout.GIVEN if loss._target_ else layout.LOSS_CODES[loss.kind]
        shape["logit_scale"], shape["label_scale"] = config.cp_per_output / loss.scale, 1 / loss.scale
        shape["power"], shape["win_rate"] = loss.power, win_rate_terms(loss)
        partner = placement.activation.top if placement.activation.kind in (SQUARE, PAIRWISE) else 1
        self._largest = shape["logit_scale"] * shape["delta_unit"] * partner  # for a gradient and a weight of 1
        self._loss = loss

    def _scale_to_bound(self, name: str, max_grad: float) -> None:
        """Set each unit's scale so that the largest delta that it can have becomes the integer `LEVELS`."""
        levels, outputs = self.net.levels, self.placement.activation.outputs
        levels[..., :outputs] = self.net.head[self.placement.places[name]].reshape(*levels.shape[:2], outputs)
        scales = np.maximum(np.abs(levels).max(axis=(0, 1)), 1e-12) * (max_grad * self._largest / LEVELS)
        levels *= self.net.shape["delta_unit"] / self.net.shape["unit"] / scales
        by_tile = scales.reshape(len(self.scales), 1, -1)  # the two units of a pair share their weight
        self.scales.reshape(len(by_tile), -1, by_tile.shape[2])[:] = by_tile

    def _scale_to_batch(self) -> None:
        """Set each unit's scale so that its largest delta in this batch becomes the integer `LEVELS`."""
        bits = np.max([scratch.largest for scratch in self._scratch], axis=0).astype(np.uint32)
        sizes = (bits << 16).view(np.float32).reshape(-1, 16, 2).swapaxes(1, 2)  # see `simd.as_bfloat16`
        self.scales[:] = np.maximum(sizes.reshape(-1, TILE), 1e-30) / LEVELS

    def deltas_of(self, tile: int, thread: int) -> TileDeltas:
        return TileDeltas(self.deltas[tile, : self._slots], self.scales[tile], self._integers[thread])

    def learn(self, boards: Array, labels: Array) -> Array:
        """Leave what `gather` needs, add to `head_grads`, and return the `Totals`.

        `labels` are from `labels_of`. For a user's loss they hold that loss's gradient by the logit instead of cp.
        """
        if self.single_output:
            max_grad = max(np.abs(labels[:, 0]).max(), 1e-12) if self._loss._target_ else largest_gradient(self._loss)
            self._scale_to_bound(self.single_output.weight, max_grad)
        for scratch in self._scratch:
            scratch.largest[:] = 0
        totals = self._run(boards, labels)[1]
        if not self.single_output:
            self._scale_to_batch()
        self._slots = len(boards) * self.architecture.config.views
        self.uses.touched[: self.architecture.inputs.size] = 0
        bounds = self._bounds(math.ceil(self._slots / SPAN))

        def task(number: int, thread: int) -> None:
            spans = self._spans[: self._slots]
            invert(self._lists, spans, bounds[number], bounds[number + 1], self._sort_scratch[thread], self.uses)

        self.pool.run(task, self.parts)
        return totals
