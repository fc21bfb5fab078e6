"""A built-in architecture on the CPU kernels: the arrays that they work in, and the threads that run them."""

import math

import numpy as np
import torch

from chesseval.backends.cpu import between, layout
from chesseval.backends.cpu.arrangement import Arrangement
from chesseval.backends.cpu.forward import forward_program
from chesseval.backends.cpu.gather import Deltas
from chesseval.backends.cpu.interpreter import transpose_weights
from chesseval.backends.cpu.invert import Invert, invert, sort_scratch
from chesseval.backends.cpu.layout import CHUNK, LEVELS, RUN, SPAN, TILE, Forward, KernelBatch
from chesseval.backends.cpu.placement import Placement
from chesseval.backends.cpu.program import HeadProgram
from chesseval.backends.cpu.single_output import forward_single_output
from chesseval.backends.cpu.update import reorder_lanes
from chesseval.backends.fusion import PAIRWISE, SQUARE, single_output
from chesseval.config.run import LossConfig
from chesseval.features.listing import FAULT, SCRATCH_SIZE, SLACK
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import as_stored
from chesseval.model.loss import largest_gradient, win_rate_terms
from chesseval.model.tensors import Weights, as_used
from chesseval.runtime.arrays import aligned, round_up
from chesseval.runtime.jit import Array
from chesseval.runtime.jobs import Job
from chesseval.runtime.team import Phase, Team
from chesseval.runtime.threads import ThreadPool

MOST_TILE_PARTS = 32
LEAST_SPAN = 256


class TiledNetwork:
    """A net that scores batches of up to `capacity` positions."""

    # The relative sizes of the parts that each thread takes in turn. Small ones come last, so that all end together.
    shares: tuple[int, ...] = (8, 4, 2, 1)

    def __init__(self, architecture: Architecture, threads: int, capacity: int, loss: LossConfig | None = None) -> None:
        self.architecture, self.capacity = architecture, capacity
        self.pool, self._team = ThreadPool(threads), Team(threads)
        config, inputs = architecture.config, architecture.inputs
        self.placement = Placement(architecture, self.pool)
        head = architecture.built_in_head
        self.has_side_losses = bool(loss and (loss.activation_penalty or config.outcomes))
        self.single_output = single_output(head) if head and not self.has_side_losses else None
        tiles = self.placement.tiles
        program = HeadProgram(self.placement, loss)
        self.net = layout.KernelNet(
            shape=self._shape(program),
            lookup=inputs.lookup,
            packed=self._packed(),
            head=aligned(program.head_size, np.float32),
            program=program.instructions,
            values=np.array(program.values, np.int64).reshape(-1, 2),
            levels=aligned((config.output_buckets, config.views, self.placement.padded), np.float32),
        )
        self._arrangement = Arrangement(inputs.features, config.views, capacity)
        self._list_size = config.views * (1 + inputs.most + SLACK)  # for one position; unused pages cost nothing
        self._lists = aligned(capacity * self._list_size + layout.LISTED_AHEAD, np.int32)
        self._spans = aligned((capacity * config.views, 4), np.int64)
        self._scratch = layout.Scratch(
            listing=aligned((threads, round_up(SCRATCH_SIZE, 16)), np.int64),
            pairs=aligned((threads, round_up(inputs.pair_room, 16)), np.int32),
            squares=aligned((threads, CHUNK, 40), np.int8),
            sums=aligned((threads, CHUNK * config.views, tiles + 1, TILE), np.int16)[:, :, :tiles],
            values=aligned((threads, 2 * program.size), np.float32),
            outputs=aligned((threads, CHUNK), np.float32),
            buckets=aligned((threads, CHUNK), np.int64),
            group=aligned((threads, CHUNK), np.int64),
            largest=aligned((threads, tiles * TILE), np.int16),
        )
        # Later positions have more pieces, so the parts are taken from the back: the quick ones come last.
        ends = np.cumsum([0, *(np.repeat(self.shares, threads) if threads > 1 else [1])])
        self._bounds = ends[-1] - np.stack([ends[1:], ends[:-1]], axis=1)
        self.parts = len(self._bounds)
        self.threshold = np.zeros(1)  # see `sampling`
        self._deltas, self.head_grads = aligned((tiles, 1, TILE), np.int16), aligned((self.parts, 0), np.float32)
        self._recent: list[Array] = []  # the boards of the last batches, for the message about a faulty block

    def _packed(self) -> layout.Packed:
        inputs, tiles, blocks = self.architecture.inputs, self.placement.tiles, self.architecture.tables[1:]
        narrow = inputs.size - inputs.features.size if all(np.dtype(x.dtype).itemsize == 1 for x in blocks) else 0
        return layout.Packed(
            aligned((tiles, inputs.size + 1 - narrow, TILE), np.int16), aligned((tiles, narrow, TILE), np.int8)
        )

    def _shape(self, program: HeadProgram) -> np.void:
        config, activation = self.architecture.config, self.placement.activation
        shape = np.zeros(1, layout.SHAPE)[0]
        shape["activation"], shape["top"] = activation.kind, activation.top
        shape["outputs"], shape["padded"] = activation.outputs, self.placement.padded
        shape["buckets"], shape["has_psqt"] = config.output_buckets, "psqt" in self.architecture.layers
        shape["has_side_losses"] = self.has_side_losses
        shape["bucket_by_pieces"][:33] = config.bucket_by_pieces
        shape["unit"] = program.input_factor / float(activation.result.scale)
        shape["delta_unit"] = shape["unit"] * config.qa * (2 if activation.kind == SQUARE else 1)
        return shape

    def load(self, weights: Weights) -> None:
        """Round weights into the arrays that the forward pass reads."""
        self.finish()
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
        tiles = aligned((self.placement.tiles, architecture.inputs.size + 1, TILE), np.int16)
        self.placement.put(used, tiles, self.net.head)
        reorder_lanes(tiles)
        wide, narrow = self.net.packed
        first = wide.shape[1] - 1
        wide[:, :first], narrow[:], wide[:, first] = tiles[:, :first], tiles[:, first:-1], tiles[:, -1]
        self.run([self._transposing()])

    def start(self, phases: list[Phase]) -> None:
        """Finish what was started before, and start these phases, which other threads take up at once."""
        self._team.start(phases)
        if len(self.net.lookup.guarded) and self._scratch.listing[:, FAULT].any():
            self.finish()

    def finish(self) -> None:
        self._team.finish()
        for listing in self._scratch.listing[self._scratch.listing[:, FAULT] != 0]:
            self._scratch.listing[:, FAULT] = 0
            for boards in self._recent:
                self.architecture.inputs.listed(boards)  # this raises an error that names the position
            self.architecture.inputs.check(listing)

    def run(self, phases: list[Phase]) -> None:
        self.start(phases)
        self.finish()

    def kernel_batch(self, boards: Array, labels: Array, seed: int | None = None) -> KernelBatch:
        """`labels` are from `labels_of`. For a user's loss they hold its gradient by the logit instead of cp.

        Rows are sampled only with a `seed`.
        """
        if len(boards) > self.capacity:
            raise ValueError(f"{len(boards)} positions do not fit a capacity of {self.capacity}")
        self._recent = [*self._recent[-1:], boards]
        scores, totals = np.empty(len(boards), np.float32), aligned((self.parts, 16), np.float64)
        bounds = len(boards) * self._bounds // self._bounds[0, 1]
        lists = self._lists, self._list_size, self._spans
        sampling = (np.zeros(1), 0) if seed is None else (self.threshold, seed)
        results = self._deltas, self.head_grads, totals
        return KernelBatch(boards, labels, scores, *self._arrangement.of(boards), bounds, *lists, *results, *sampling)

    def _transposing(self) -> Phase:
        buckets = 0 if self.single_output else self.architecture.config.output_buckets
        return [Job(transpose_weights, (self.net.program, self.net.head), buckets)] if buckets else []

    def _forward(self, batch: KernelBatch) -> Phase:
        kernel = forward_single_output if self.single_output else forward_program
        return [Job(kernel, Forward(self.net, batch, self._scratch), self.parts)]

    def predict(self, boards: Array) -> Array:
        """Return the scores in centipawns for White."""
        unlabelled, scores = np.empty((0, 3), np.float32), [np.empty(0, np.float32)]
        for start in range(0, len(boards), self.capacity):
            batch = self.kernel_batch(boards[start : start + self.capacity], unlabelled)
            self.start([self._forward(batch)])
            scores.append(batch.scores)
        self.finish()
        return np.concatenate(scores) * np.float32(self.architecture.config.cp_per_output)


class LearningNetwork(TiledNetwork):
    """A tiled net that also does phases 1 and 2 of a training step."""

    def __init__(self, architecture: Architecture, threads: int, capacity: int, loss: LossConfig) -> None:
        super().__init__(architecture, threads, capacity, loss)
        config, placement, shape = architecture.config, self.placement, self.net.shape
        # With more than two threads, each gets two tasks or more, so that slow and fast cores can end together.
        tasks = 2 * threads if threads > 2 else threads
        self.tile_parts = min(math.ceil(tasks / placement.tiles), MOST_TILE_PARTS)
        uses = self._uses(min(max(math.ceil(capacity * config.views / (2 * threads)), LEAST_SPAN), SPAN))
        self._deltas = aligned((placement.tiles, capacity * config.views | 1, TILE), np.int16)
        scales, integers = (
            aligned((placement.tiles, TILE), np.float32),
            aligned((threads, 0 if self.single_output else uses.span, TILE), np.int16),
        )
        scales[:] = 1
        self.deltas = Deltas(self._deltas, scales, integers, uses)
        self.head_grads = aligned((self.parts, placement.head_size), np.float32)
        self._sort_scratch = sort_scratch(uses, architecture.inputs.size + 1, threads)
        shape["loss"] = layout.GIVEN if loss._target_ else layout.LOSS_CODES[loss.kind]
        shape["logit_scale"], shape["label_scale"] = config.cp_per_output / loss.scale, 1 / loss.scale
        shape["power"], shape["win_rate"] = loss.power, win_rate_terms(loss)
        partner = placement.activation.top if placement.activation.kind in (SQUARE, PAIRWISE) else 1
        self._largest = float(shape["logit_scale"] * shape["delta_unit"] * partner)  # for a gradient and a weight of 1
        self._loss = loss

    def _uses(self, span: int) -> layout.Uses:
        inputs, placement = self.architecture.inputs, self.placement
        spans = math.ceil(self.capacity * inputs.views / span)
        entries = span * (1 + inputs.most)  # the most that a span can list
        owner = np.where(placement.factor, placement.factor, np.arange(placement.row_count)) % self.tile_parts
        return layout.Uses(
            span=span,
            owner=owner.astype(np.uint8),
            live=aligned((spans + 1, span), np.uint16),
            live_counts=aligned(spans + 1, np.int64),
            slots=aligned((spans, entries + RUN), np.uint16),
            runs=aligned((spans, min(inputs.size + 1, entries) + entries // RUN, 2), np.uint32),
            firsts=aligned((spans, self.tile_parts + 1, 2), np.int64),
            touched=np.ones(placement.row_count, np.uint8),
        )

    def _scaling(self, labels: Array) -> Phase:
        if not self.single_output:
            return []
        max_grad = (
            max(float(np.abs(labels[:, 0]).max()), 1e-12) if self._loss._target_ else largest_gradient(self._loss)
        )
        weights = self.placement.places[self.single_output.weight].reshape(*self.net.levels.shape[:2], -1)
        bound = between.Bound(self.net, weights, max_grad * self._largest / LEVELS, self.deltas.scales)
        return [Job(between.scale_to_bound, bound)]

    def predict(self, boards: Array) -> Array:
        self.start([self._transposing()])
        return super().predict(boards)

    def learning(self, batch: KernelBatch) -> list[Phase]:
        """Return phases 1 and 2. They fill `deltas` and the batch's `totals`, and add to `head_grads`."""
        uses, slots = self.deltas.uses, batch.slots.size
        forget = Job(between.begin_learning, (uses, self.architecture.inputs.size))
        work = Invert(self._lists, self._spans[:slots], self._sort_scratch, uses)
        inverting = [Job(invert, work, math.ceil(slots / uses.span))]
        if not self.single_output:
            inverting.append(Job(between.scale_to_batch, (self._scratch.largest, self.deltas.scales)))
        return [[*self._transposing(), *self._scaling(batch.labels)], [*self._forward(batch), forget], inverting]

    def learn(self, batch: KernelBatch) -> Array:
        """Run phases 1 and 2, and return the `Totals`, followed by the sum of the squared gradients."""
        self.run(self.learning(batch))
        return batch.totals.sum(axis=0)[: layout.SQUARES + 1]
