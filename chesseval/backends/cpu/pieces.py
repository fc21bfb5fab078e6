"""A user's head between the kernels.

Such a head's time goes to moving [batch][2][hidden] floats through memory, several times each way. So each thread
takes its part of the batch in pieces that stay in the cache: the kernels sum a piece, PyTorch runs the head on it both
ways, and the kernels store the deltas. For a head that `is_row_wise`, that gives the whole batch's gradient.
"""

import copy
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from chesseval.backends.cpu.activation import activate, write_deltas
from chesseval.backends.cpu.first_layer import sum_chunk
from chesseval.backends.cpu.layout import CHUNK, BatchShare, KernelBatch, KernelNet, Scratch, part_of, scratch_of
from chesseval.backends.cpu.loss import record_score
from chesseval.backends.cpu.network import LearningNetwork
from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.model.custom import CustomHead
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import fence
from chesseval.runtime.team import Phase

PIECE_FLOATS = 1 << 20
PROBE_ROWS = 64


@kernel
def _sum_piece(net: KernelNet, batch: KernelBatch, piece: BatchShare, scratch: Scratch, out: Array) -> int:
    """Write the accumulators to `out`, [position][view][padded]. Return the next free entry of the lists."""
    entry, views = piece.first_entry, net.lookup.views
    for first in range(0, len(piece.positions), CHUNK):
        entry = sum_chunk(net, batch, piece, scratch, first, entry)
        for i in range(min(CHUNK, len(piece.positions) - first) * views):
            activate(net.shape, scratch.sums[i], out[(first * views + i) * net.shape.padded :])
    return entry


@kernel
def _score_piece(net: KernelNet, batch: KernelBatch, piece: BatchShare, outputs: Array, grads: Array) -> None:
    for n in range(len(piece.positions)):
        grads[n] = record_score(net, batch, piece.positions[n], outputs[n], piece.totals)


@kernel
def _store_deltas(net: KernelNet, batch: KernelBatch, piece: BatchShare, scratch: Scratch, grads: Array) -> None:
    for n in range(len(piece.positions)):
        for view in range(net.lookup.views):
            d_out = grads[(n * net.lookup.views + view) * net.shape.padded :]
            write_deltas(net.shape, scratch.sums[0], d_out, batch.deltas[:, piece.slots[n, view]], scratch.largest)
    fence()


def _shared_copy(network: CustomHead) -> CustomHead:
    """Return a copy of the net that shares its tensors but has attributes of its own."""
    shared = [*network.parameters(), *network.buffers(), network.architecture]
    return copy.deepcopy(network, {id(value): value for value in shared})


def _mutable_state(network: CustomHead) -> list[Any]:
    """Return what a head could change by running: the random numbers, its buffers and its plain attributes."""
    tensors = [torch.get_rng_state(), *network.head.buffers()]
    plain = [x for module in network.head.modules() for x in vars(module).values() if isinstance(x, int | float)]
    return [*plain, *(tensor.tolist() for tensor in tensors)]


def is_row_wise(network: CustomHead, sample: Batch) -> bool:
    """Return whether the head scores a position alike in any batch, keeps no state and draws no random numbers."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            probe, sample = _shared_copy(network), sample[torch.arange(PROBE_ROWS) % len(sample)]
            probe.head = copy.deepcopy(network.head)
        except (RuntimeError, TypeError):  # the head holds something that cannot be copied for each thread
            return False
        for values in probe.head.parameters():  # an output layer that starts at 0 would hide all before it
            values.add_(torch.randn_like(values), alpha=0.05)
        accumulators = torch.randn(PROBE_ROWS, probe.config.views, probe.config.hidden) / 2
        before = _mutable_state(probe)
        slices = slice(None), slice(PROBE_ROWS // 3), slice(PROBE_ROWS // 3, None)
        together, *parts = (probe.from_accumulators(accumulators[rows].clone(), sample[rows])[0] for rows in slices)
        return torch.allclose(together, torch.cat(parts), rtol=1e-4, atol=1e-5) and _mutable_state(probe) == before


class PiecewiseNetwork(LearningNetwork):
    """Set `batch` to the one whose boards are passed, and PyTorch to one thread: the pool's threads each call it."""

    batch: Batch
    shares = (1, 1)  # a small part would cost a whole piece's calls

    def __init__(self, network: CustomHead, threads: int, capacity: int, loss: LossConfig) -> None:
        super().__init__(network.architecture, threads, capacity, loss)
        self._networks = [network, *(_shared_copy(network) for _ in range(threads - 1))]
        self._trained = [values for values in network.head.parameters() if values.requires_grad]
        self._grads: list[list[Tensor | None]] = [[] for _ in range(self.parts)]
        self._piece = max(PIECE_FLOATS // (network.config.views * self.placement.padded), 64)

    def _forward(self, batch: KernelBatch) -> Phase:
        """Run phase 1 now, since it needs Python, and return it as a phase without jobs."""
        self.finish()
        self.pool.run(partial(self._run_part, batch), self.parts)
        return []

    def _run_part(self, batch: KernelBatch, number: int, thread: int) -> None:
        part, scratch = part_of.py_func(batch, number), scratch_of.py_func(self._scratch, thread)  # type: ignore[attr-defined]
        network, entry = self._networks[thread], part.first_entry
        hidden, padded = network.config.hidden, self.placement.padded
        learning = len(batch.labels) > 0
        part_rows = self.batch[torch.from_numpy(part.positions.astype(np.int64))]
        self._grads[number] = [None] * len(self._trained)
        for start in range(0, len(part.positions), self._piece):
            taken = slice(start, start + self._piece)
            piece = part._replace(positions=part.positions[taken], slots=part.slots[taken], first_entry=entry)
            sums = torch.empty(len(piece.positions), network.config.views, padded, dtype=torch.float32)
            entry = _sum_piece(self.net, batch, piece, scratch, sums.numpy().ravel())
            with torch.set_grad_enabled(learning):
                accumulators = _Writable.apply(sums.requires_grad_())
                accumulators = accumulators[..., :hidden].contiguous() if padded > hidden else accumulators
                out = network.from_accumulators(accumulators, part_rows[taken])[0]
            d_scores = np.empty(len(out), np.float32)
            _score_piece(self.net, batch, piece, out.detach().float().numpy().ravel(), d_scores)
            if learning:
                d_out = torch.from_numpy(d_scores)[:, None].to(out.dtype)
                d_sums, *grads = torch.autograd.grad(out, [sums, *self._trained], d_out, allow_unused=True)
                d_sums = torch.zeros_like(sums) if d_sums is None else d_sums.contiguous()
                _store_deltas(self.net, batch, piece, scratch, d_sums.numpy().ravel())
                self._grads[number] = list(map(_add, self._grads[number], grads))

    def leave_gradients(self) -> None:
        """Give the head's parameters the gradient of the last batch's summed loss."""
        for values, *grads in zip(self._trained, *self._grads, strict=True):
            values.grad = reduce(_add, grads)


class _Writable(torch.autograd.Function):
    """The same memory, as a tensor that the head may change in place."""

    @staticmethod
    def forward(_context: Any, values: Tensor) -> Tensor:
        return torch.from_numpy(values.detach().numpy())

    @staticmethod
    def backward(_context: Any, grads: Tensor) -> Tensor:
        return grads


def _add(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """Add two gradients, of which None stands for an unused parameter's."""
    if a is None:
        return b
    return a if b is None else a + b
