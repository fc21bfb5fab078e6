"""The sparse first layer. Both passes add up listed rows of a 16-bit matrix, and neither writes to a shared place.

Forward, a slot adds the weights of its rows: integers, as in an engine. Backward, a row adds the deltas of its
slots: float16 within 2 of zero, added in fixed point. The commonest rows have most of the slots, so their lists are
first summed chunk by chunk. Programs go through one block of units at a time, whose part of the matrix stays in cache.

A column is loaded as a vector and transposed afterwards: loaded as a column, it would be read once for each unit.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from chesseval.backends.cuda import invert
from chesseval.backends.cuda.listing import Lists
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import FirstLayer
from chesseval.model.tensors import Weights

_SIX, _ONE = tl.constexpr(0x40C00000), 1 << 21  # a float32 from 4 to 8 has these bits at 6, and this many steps in 1
_CHUNKED_ENTRIES = 96  # for each slot. Any beyond these have no chunks, and only take longer


class Tiling(NamedTuple):
    """What one program of a kernel takes at once."""

    rows: int
    units: int  # at most
    warps: int

    def blocks(self, width: int) -> tuple[int, int]:
        """Return the size of a block of units, and how many cover the width."""
        block = min(triton.next_power_of_2(width), self.units)
        return block, triton.cdiv(width, block)


_ROUND, _ACCUMULATE, _CHUNKS, _ROWS = Tiling(2, 1024, 4), Tiling(8, 256, 1), Tiling(8, 256, 1), Tiling(8, 256, 1)


class Deltas(NamedTuple):
    """The gradient of the accumulators is `values` times `scale`."""

    values: Tensor  # float16 [position][view][unit], within 2 of zero
    scale: Tensor


@triton.jit
def nearest(x: tl.tensor) -> tl.tensor:
    """Round as PyTorch does, in a kernel that is launched without fused multiply-adds."""
    return tl.where(tl.abs(x) < 4194304.0, (x + 12582912.0) - 12582912.0, x)


@triton.jit
def _round_rows(
    weight: tl.tensor, shared: tl.tensor, factor: tl.tensor, uses: tl.tensor, stride: int, quantised: tl.tensor,
    rows: int, qa: float, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    unit = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    mask = (tl.load(uses + row * stride, row < rows, 0) > 0)[:, None] & (unit < WIDTH)
    values = tl.load(weight + row[:, None] * WIDTH + unit, mask, 0)
    if factor is not None:
        values += tl.load(shared + tl.load(factor + row, row < rows, 0)[:, None] * WIDTH + unit, mask, 0)
    tl.store(quantised + row[:, None] * WIDTH + unit, nearest(values * qa).to(tl.int16), mask)


@triton.jit
def _accumulate(
    features: tl.tensor, counts: tl.tensor, room: int, quantised: tl.tensor, bias: tl.tensor, sums: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, AT_ONCE: tl.constexpr,
) -> None:  # fmt: skip
    slot, unit = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    running, count, at = tl.zeros((BLOCK,), tl.int32), tl.load(counts + slot), 0
    while at < count:
        entry = at + tl.arange(0, AT_ONCE)
        row = tl.load(features + room * slot + entry, entry < count, -1)[:, None]
        weights = tl.load(quantised + row.to(tl.int64) * WIDTH + unit, (row >= 0) & (unit < WIDTH), 0)
        running += tl.sum(weights.to(tl.int32), 0)
        at += AT_ONCE
    running += tl.load(bias + unit, unit < WIDTH, 0).to(tl.int32)
    if sums.dtype.element_ty == tl.int16:
        running = tl.minimum(tl.maximum(running, -32768), 32767)
    tl.store(sums + slot * WIDTH + unit, running, unit < WIDTH)


@triton.jit
def _sum_deltas(
    deltas: tl.tensor, slots: tl.tensor, count: tl.tensor, unit: tl.tensor,
    WIDTH: tl.constexpr, AT_ONCE: tl.constexpr, SUM: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    running, at = tl.zeros(unit.shape, SUM), 0
    while at < count:
        entry = at + tl.arange(0, AT_ONCE)
        slot = tl.load(slots + entry, entry < count, -1)[:, None]
        delta = tl.load(deltas + slot.to(tl.int64) * WIDTH + unit, (slot >= 0) & (unit < WIDTH), 0).to(tl.float32)
        running += tl.sum((delta + 6.0).to(tl.int32, bitcast=True) - _SIX, 0).to(SUM)
        at += AT_ONCE
    return running


@triton.jit
def _sum_chunks(
    slots: tl.tensor, ends: tl.tensor, unmixed: tl.tensor, size: int, deltas: tl.tensor, chunks: tl.tensor,
    capacity: int, CHUNK: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, AT_ONCE: tl.constexpr,
) -> None:  # fmt: skip
    chunk, unit = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    count = tl.minimum(tl.load(ends + size - 1) // CHUNK, capacity)
    while chunk < count:
        if tl.load(unmixed + chunk) != 0:
            running = _sum_deltas(deltas, slots + chunk * CHUNK, CHUNK, unit, WIDTH, AT_ONCE, tl.int32)
            tl.store(chunks + chunk * WIDTH + unit, running, unit < WIDTH)
        chunk += tl.num_programs(0)


@triton.jit
def _sum_rows(
    slots: tl.tensor, ends: tl.tensor, used: tl.tensor, used_count: tl.tensor, deltas: tl.tensor, chunks: tl.tensor,
    capacity: int, scale: tl.tensor, grad: tl.tensor,
    CHUNK: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, AT_ONCE: tl.constexpr,
) -> None:  # fmt: skip
    """For each row in use, add up the slots before its full chunks, those chunks, and the slots after them."""
    number, count, unit = tl.program_id(0), tl.load(used_count), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    while number < count:
        row = tl.load(used + number).to(tl.int64)
        at, end = tl.load(ends + row - 1, row > 0, 0), tl.load(ends + row)
        chunk, last = (at + CHUNK - 1) // CHUNK, tl.minimum(end // CHUNK, capacity)
        running = tl.zeros((BLOCK,), tl.int64)
        if chunk < last:
            leading, length = slots + at, (chunk * CHUNK - at).to(tl.int32)
            running += _sum_deltas(deltas, leading, length, unit, WIDTH, AT_ONCE, tl.int64)
            while chunk < last:
                some = chunk + tl.arange(0, 8)[:, None]
                sums = tl.load(chunks + some * WIDTH + unit, (some < last) & (unit < WIDTH), 0)
                running += tl.sum(sums.to(tl.int64), 0)
                chunk += 8
            at = last * CHUNK
        running += _sum_deltas(deltas, slots + at, (end - at).to(tl.int32), unit, WIDTH, AT_ONCE, tl.int64)
        tl.store(grad + row * WIDTH + unit, running.to(tl.float32) * tl.load(scale), unit < WIDTH)
        number += tl.num_programs(0)


@triton.jit
def _sum_factors(
    rows: tl.tensor, ends: tl.tensor, uses: tl.tensor, stride: int, grad: tl.tensor, shared: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, AT_ONCE: tl.constexpr,
) -> None:  # fmt: skip
    """For each row of a factoriser, add up the gradients of those of its rows that are in use."""
    factor, unit = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, end = tl.load(ends + factor - 1, factor > 0, 0), tl.load(ends + factor)
    running = tl.zeros((BLOCK,), tl.float32)
    while at < end:
        entry = at + tl.arange(0, AT_ONCE)
        row = tl.load(rows + entry, entry < end, 0)
        is_used = tl.load(uses + row * stride, entry < end, 0) > 0
        running += tl.sum(tl.load(grad + row[:, None] * WIDTH + unit, is_used[:, None] & (unit < WIDTH), 0), 0)
        at += AT_ONCE
    tl.store(shared + factor * WIDTH + unit, running, unit < WIDTH)


def _integer_weights(layer: FirstLayer, uses: Tensor) -> Tensor:
    """Return the weights as int16 [row][unit], with the factorisers added in. Only the rows in use are filled."""
    architecture, width = layer.architecture, layer.config.hidden
    quantised = uses.new_empty(architecture.inputs.size, width, dtype=torch.int16)
    block, blocks = _ROUND.blocks(width)
    rows = _ROUND.rows * _ROUND.units // block
    for table in architecture.tables:
        factor = layer.factor_of(table)
        shared = None if factor is None else layer.layers[table.factor_weight].detach().float().contiguous()
        weight = layer.layers[table.weight].detach().float().contiguous()
        arrays = weight, shared, factor, uses[table.rows], uses.stride(0), quantised[table.rows]
        numbers = table.size, float(layer.config.qa), width, rows, block
        grid = triton.cdiv(table.size, rows), blocks
        _round_rows[grid](*arrays, *numbers, num_warps=_ROUND.warps, enable_fp_fusion=False)
    return quantised


def accumulate(layer: FirstLayer, lists: Lists, uses: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the accumulators, [position][view][unit], times `qa`. In int16 they saturate."""
    width = layer.config.hidden
    bias = layer.feature_bias().detach().round().short()
    sums = bias.new_empty((*lists.counts.shape, width), dtype=dtype)
    block, blocks = _ACCUMULATE.blocks(width)
    arrays = *lists, lists.room, _integer_weights(layer, uses), bias, sums
    _accumulate[lists.slots, blocks](*arrays, width, block, _ACCUMULATE.rows, num_warps=_ACCUMULATE.warps)
    return sums


def _row_gradients(lists: Lists, tallied: invert.RowUses, deltas: Deltas, zeroed: bool) -> Tensor:
    inverse = invert.invert(lists, tallied)
    size, width = len(tallied.uses), deltas.values.shape[2]
    capacity = lists.slots * min(lists.room, _CHUNKED_ENTRIES) // invert.CHUNK + 1
    chunks = inverse.slots.new_empty(capacity, width)
    grad = deltas.scale.new_zeros(size, width) if zeroed else deltas.scale.new_empty(size, width)
    block, blocks = _CHUNKS.blocks(width)
    _sum_chunks[min(capacity, lists.slots // 2 + 1), blocks](
        inverse.slots, inverse.ends, inverse.unmixed, size, deltas.values, chunks, capacity,
        invert.CHUNK, width, block, _CHUNKS.rows, num_warps=_CHUNKS.warps,
    )  # fmt: skip
    block, blocks = _ROWS.blocks(width)
    _sum_rows[min(size, lists.slots), blocks](
        inverse.slots, inverse.ends, inverse.used, inverse.used_count, deltas.values, chunks, capacity,
        deltas.scale / _ONE, grad, invert.CHUNK, width, block, _ROWS.rows, num_warps=_ROWS.warps,
    )  # fmt: skip
    return grad


@cache
def _rows_by_factor(architecture: Architecture, number: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return a table's rows in the order of their factoriser's rows, and where each of those ends."""
    factor = architecture.tables[number].factor
    assert factor is not None
    rows, ends = factor.argsort(kind="stable"), np.bincount(factor).cumsum()
    return torch.from_numpy(rows).to(device), torch.from_numpy(ends).to(device)


def _factor_gradient(rows: Tensor, ends: Tensor, uses: Tensor, grad: Tensor, zeroed: bool) -> Tensor:
    if zeroed:
        return functional.embedding_bag(rows, grad, functional.pad(ends[:-1], (1, 0)), mode="sum")
    width = grad.shape[1]
    shared, (block, blocks) = grad.new_empty(len(ends), width), _ROWS.blocks(width)
    arrays = rows, ends, uses, uses.stride(0), grad, shared
    _sum_factors[len(ends), blocks](*arrays, width, block, _ROWS.rows, num_warps=_ROWS.warps)
    return shared


def table_gradients(
    architecture: Architecture, lists: Lists, tallied: invert.RowUses, deltas: Deltas, zeroed: bool = True
) -> Weights:
    """Return the gradients of each input block's weights and factoriser. Unless `zeroed`, unused rows hold rubbish."""
    grad, found = _row_gradients(lists, tallied, deltas, zeroed), {}
    for number, table in enumerate(architecture.tables):
        found[table.weight] = grad[table.rows]
        if table.factor is not None:
            by_factor, uses = _rows_by_factor(architecture, number, grad.device), tallied.uses[table.rows]
            found[table.factor_weight] = _factor_gradient(*by_factor, uses, grad[table.rows], zeroed)
    return found
