"""A PSQT's sums, and their gradient, which is added up in fixed point so that the order does not matter."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from chesseval.backends.cuda.invert import slot_tile
from chesseval.backends.cuda.listing import Lists
from chesseval.model.first_layer import FirstLayer
from chesseval.model.tensors import Weights

_SLOTS = 4  # slots that one program takes
_ONE = float(1 << 28)


@triton.jit
def _visit(
    features: tl.tensor, counts: tl.tensor, room: int, slots: int, buckets: tl.tensor, table: tl.tensor,
    values: tl.tensor, VIEWS: tl.constexpr, BUCKETS: tl.constexpr, SLOTS: tl.constexpr, FORWARD: tl.constexpr,
) -> None:  # fmt: skip
    """Forward, each slot's cells of `table` are summed into `values`; backward, its position's value goes to them."""
    slot, count, lane = slot_tile(counts, slots, SLOTS)
    column = table + tl.load(buckets + slot // VIEWS, slot < slots, 0)
    done, most, running = 0, tl.max(count), tl.zeros((SLOTS, 32), tl.float32)
    while done < most:
        row = tl.load(features + slot * room + done + lane, done + lane < count, -1).to(tl.int64)
        if FORWARD:
            running += tl.load(column + row * BUCKETS, row >= 0, 0)
        else:
            gradient = tl.load(values + slot // VIEWS, slot < slots, 0).to(tl.int64) * (1 - 2 * (slot % VIEWS))
            tl.atomic_add(column + row * BUCKETS, gradient + 0 * lane, row >= 0, sem="relaxed")
        done += 32
    if FORWARD:
        tl.store(values + slot, tl.sum(running, 1)[:, None], slot < slots)


def _launch(lists: Lists, buckets: Tensor, table: Tensor, values: Tensor, forward: bool) -> None:
    constants = lists.counts.shape[1], table.shape[1], _SLOTS, forward
    _visit[(triton.cdiv(lists.slots, _SLOTS),)](*lists, lists.room, lists.slots, buckets, table, values, *constants)


def psqt_sums(layer: FirstLayer, lists: Lists, buckets: Tensor) -> Tensor:
    """Return the sum of each slot's PSQT entries, [position][view]."""
    table = torch.cat([layer.layers[table.psqt].detach() for table in layer.architecture.tables])
    sums = table.new_empty(lists.counts.shape)
    _launch(lists, buckets, table, sums, forward=True)
    return sums


def psqt_gradients(layer: FirstLayer, lists: Lists, buckets: Tensor, d_out: Tensor) -> Weights:
    """Return the tables' gradients, from `d_out` [position], the gradient of the PSQT's value."""
    architecture = layer.architecture
    unit = d_out.abs().max().clamp(min=1e-20) / _ONE
    table = d_out.new_zeros(architecture.inputs.size, layer.config.output_buckets, dtype=torch.int64)
    _launch(lists, buckets, table, d_out / unit, forward=False)
    grad = table * (unit / layer.config.views)
    return {table.psqt: grad[table.rows] for table in architecture.tables}
