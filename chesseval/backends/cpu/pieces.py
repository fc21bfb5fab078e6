"""A user's head between the kernels.

Such a head's time goes to moving [batch][2][hidden] floats through memory, several times each way. So each thread
takes its part of the batch in pieces that stay in the cache: the kernels sum a piece, PyTorch runs the head on it both
ways, and the kernels store the deltas. For a head that `treats_rows_apart`, that gives the whole batch's gradient.
"""

import copy
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from chesseval.backends.cpu.activation import activate, write_deltas
from chesseval.backends.cpu.forward import record_score, sum_chunk
from chesseval.backends.cpu.layout import CHUNK, BatchShare, KernelNet, Rows, Scratch
from chesseval.backends.cpu.network import LearningNetwork
from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.model.custom import CustomHead
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import fence
from chesseval.runtime.threads import ThreadPool

PIECE_FLOATS = 1 << 20
PROBE_ROWS = 64


@kernel
def _sum_piece(net: KernelNet, rows: Rows, piece: BatchShare, scratch: Scratch, out: Array) -> int:
    """The accumulators, [position][view][padded]. Returns the next free entry of the lists."""
    entry, views = piece.first_entry, net.lookup.views
    for first in range(0, len(piece.positions), CHUNK):
        entry = sum_chunk(net, rows, piece, scratch, first, entry)
        for i in range(min(CHUNK, len(piece.positions) - first) * views):
            activate(net.shape, scratch.sums[:, i], out[(first * views + i) * net.shape.padded :])
    return entry


@kernel
def _score_piece(net: KernelNet, rows: Rows, piece: BatchShare, outputs: Array, slopes: Array) -> None:
    for n in range(len(piece.positions)):
        slopes[n] = record_score(net, rows, piece.positions[n], outputs[n], piece.totals)


@kernel
def _store_deltas(net: KernelNet, rows: Rows, piece: BatchShare, scratch: Scratch, slopes: Array) -> None:
    for n in range(len(piece.positions)):
        for view in range(net.lookup.views):
            above = slopes[(n * net.lookup.views + view) * net.shape.padded :]
            write_deltas(net.shape, scratch.sums[:, 0], above, rows.deltas[:, piece.slots[n, view]], scratch.largest)
    fence()


def _twin(network: CustomHead) -> CustomHead:
    """With the same tensors, but attributes of its own."""
    shared = [*network.parameters(), *network.buffers(), network.architecture]
    return copy.deepcopy(network, {id(value): value for value in shared})


def _traces(network: CustomHead) -> list[Any]:
    """What a head could change in running: the random numbers, its buffers and its plain attributes."""
    tensors = [torch.get_rng_state(), *network.head.buffers()]
    plain = [x for module in network.head.modules() for x in vars(module).values() if isinstance(x, int | float)]
    return [*plain, *(tensor.tolist() for tensor in tensors)]


def treats_rows_apart(network: CustomHead, sample: Batch) -> bool:
    """Whether the head scores a position alike whatever others come with it, and keeps and draws nothing."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            probe, sample = _twin(network), sample[torch.arange(PROBE_ROWS) % len(sample)]
            probe.head = copy.deepcopy(network.head)
        except (RuntimeError, TypeError):  # it holds what cannot be copied for each thread
            return False
        for values in probe.head.parameters():  # an output layer that starts at 0 would hide all before it
            values.add_(torch.randn_like(values), alpha=0.05)
        accumulators, before = torch.randn(PROBE_ROWS, probe.config.views, probe.config.hidden) / 2, _traces(probe)
        thirds = slice(None), slice(PROBE_ROWS // 3), slice(PROBE_ROWS // 3, None)
        whole, *parts = (probe.from_accumulators(accumulators[rows].clone(), sample[rows])[0] for rows in thirds)
        return torch.allclose(whole, torch.cat(parts), rtol=1e-4, atol=1e-5) and _traces(probe) == before


class PiecewiseNetwork(LearningNetwork):
    """`batch` must be set to the one whose boards are passed, and PyTorch to one thread: each of ours runs pieces."""

    batch: Batch
    shares = (1, 1)  # a small part would cost a whole piece's calls

    def __init__(self, network: CustomHead, pool: ThreadPool, capacity: int, loss: LossConfig) -> None:
        super().__init__(network.architecture, pool, capacity, loss)
        self._networks = [network, *(_twin(network) for _ in range(pool.size - 1))]
        self._trained = [values for values in network.head.parameters() if values.requires_grad]
        self._grads: list[list[Tensor | None]] = [[] for _ in range(self.parts)]
        self._piece = max(PIECE_FLOATS // (network.config.views * self.placement.padded), 64)

    def _forward(self, rows: Rows, part: BatchShare, number: int, thread: int) -> None:
        network, scratch, entry = self._networks[thread], self._scratch[thread], part.first_entry
        hidden, padded, learning = network.config.hidden, self.placement.padded, len(rows.labels) > 0
        batch, self._grads[number] = self.batch[torch.from_numpy(part.positions)], [None] * len(self._trained)
        for start in range(0, len(part.positions), self._piece):
            taken = slice(start, start + self._piece)
            piece = part._replace(positions=part.positions[taken], slots=part.slots[taken], first_entry=entry)
            sums = torch.empty(len(piece.positions), network.config.views, padded, dtype=torch.float32)
            entry = _sum_piece(self.net, rows, piece, scratch, sums.numpy().ravel())
            with torch.set_grad_enabled(learning):
                accumulators = _Fresh.apply(sums.requires_grad_())
                accumulators = accumulators[..., :hidden].contiguous() if padded > hidden else accumulators
                out = network.from_accumulators(accumulators, batch[taken])[0]
            slopes = np.empty(len(out), np.float32)
            _score_piece(self.net, rows, piece, out.detach().float().numpy().ravel(), slopes)
            if learning:
                above = torch.from_numpy(slopes)[:, None].to(out.dtype)
                below, *grads = torch.autograd.grad(out, [sums, *self._trained], above, allow_unused=True)
                below = torch.zeros_like(sums) if below is None else below.contiguous()
                _store_deltas(self.net, rows, piece, scratch, below.numpy().ravel())
                self._grads[number] = _added(self._grads[number], grads)

    def leave_gradients(self) -> None:
        """Give the head's parameters the gradient of the last batch's summed loss."""
        for values, grad in zip(self._trained, reduce(_added, self._grads), strict=True):
            values.grad = grad


class _Fresh(torch.autograd.Function):
    """The same memory, as a tensor that the head may change in place."""

    @staticmethod
    def forward(_context: Any, values: Tensor) -> Tensor:
        return torch.from_numpy(values.detach().numpy())

    @staticmethod
    def backward(_context: Any, slopes: Tensor) -> Tensor:
        return slopes


def _added(first: Sequence[Tensor | None], second: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [b if a is None else a if b is None else a + b for a, b in zip(first, second, strict=True)]
