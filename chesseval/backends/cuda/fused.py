"""A built-in architecture's forward and backward passes, without autograd."""

import torch
from torch import Tensor

from chesseval.backends.cuda import tail
from chesseval.backends.cuda.invert import tally
from chesseval.backends.cuda.listing import list_rows
from chesseval.backends.cuda.psqt import psqt_gradients, psqt_sums
from chesseval.backends.cuda.sums import accumulate, table_gradients
from chesseval.backends.cuda.wide import Wide, WidePass
from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.model.network import Network
from chesseval.model.operations import Psqt
from chesseval.model.tensors import BIAS, Weights

LARGE_WEIGHTS = 1 << 22  # In a larger first layer, a step touches only the rows that the batch uses.


class Fused:
    def __init__(self, network: Network, wide: Wide, loss: LossConfig) -> None:
        self._network, self._wide, self._tail = network, wide, tail.Tail(network.architecture, wide.dense, loss)

    @classmethod
    def of(cls, network: Network, loss: LossConfig) -> "Fused | None":
        """Return None for a head of another structure or with very wide layers, and for a run with `side_losses`."""
        if loss.activation_penalty or network.config.outcomes:
            return None
        head = network.architecture.head
        wide = Wide.of(head)
        return cls(network, wide, loss) if wide and tail.fits(head, wide.dense) else None

    @torch.no_grad()
    def gradients(self, batch: Batch, result_weight: Tensor) -> tuple[Tensor, Weights, Weights]:
        """Return the `Totals`, the gradient of the summed loss, and the uses of each row of the large tables.

        The gradient of a row without a use is not set.
        """
        net, architecture, dense = self._network, self._network.architecture, self._wide.dense
        lists, buckets = list_rows(net, batch.x), net.buckets(batch.x)
        tallied = tally(lists, architecture.inputs.size)
        sums = accumulate(net, lists, tallied.uses, torch.int16)
        wide = WidePass(self._wide, sums, net.head_weight(dense.weight), buckets)
        psqt = Psqt.float_from(psqt_sums(net, lists, buckets)) if architecture.head.psqt else None

        found = self._tail.gradients(dict(net.layers), batch, buckets, wide.outputs, psqt, result_weight)
        deltas, bias_grad, weight_grad = wide.backward(found.first, found.max_norm)
        grads = found.tensors | {BIAS: bias_grad, dense.weight: weight_grad}
        if architecture.head.psqt:
            grads |= psqt_gradients(net, lists, buckets, found.psqt)
        is_large = architecture.inputs.size * architecture.config.hidden > LARGE_WEIGHTS
        grads |= table_gradients(architecture, lists, tallied, deltas, zeroed=not is_large)
        uses = {table.weight: tallied.uses[table.rows] for table in architecture.tables if is_large}
        return found.totals, grads, uses
