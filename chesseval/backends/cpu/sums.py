"""The first layer alone, for autograd: float32 both ways, so that it equals the plain code and cannot overflow.

Only the rows that a batch has are looked at, so a large table costs no more than its dense gradient. They are cut into
tiles as in `layout`, and threads share out the positions going forwards and the tiles going backwards.
"""

import os
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from chesseval.backends.cpu.layout import CHUNK, TILE
from chesseval.model.first_layer import FirstLayer
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import Array, f32, kernel
from chesseval.runtime.simd import item, load, prefetch, store
from chesseval.runtime.threads import ThreadPool


@kernel
def _renumber(rows: Array, numbers: Array) -> None:
    """Replace each of `rows` by its rank among the rows in use. `numbers` [row] comes as zeros, and gets rank + 1."""
    for row in rows:
        numbers[row] = 1
    count = 0
    for row in range(len(numbers)):
        count += numbers[row]
        numbers[row] *= count
    for at in range(len(rows)):
        rows[at] = numbers[rows[at]] - 1


@kernel
def _sum(tiles: Array, rows: Array, bounds: Array, scale: float, out: Array) -> None:
    """`out[slot]` is the last row, the bias, plus the rows from `bounds[slot]` to `bounds[slot + 1]`, over `scale`."""
    for first in range(0, len(out), CHUNK):
        for tile in range(len(tiles)):
            weights = tiles[tile]
            for slot in range(first, min(first + CHUNK, len(out))):
                running = load(weights, (len(weights) - 1) * TILE, TILE)
                for at in range(item(bounds, slot), item(bounds, slot + 1)):
                    running += load(weights, item(rows, at) * TILE, TILE)
                store(out, slot * out.shape[1] + tile * TILE, running / scale)


@kernel
def _scatter(d_out: Array, tile: int, rows: Array, bounds: Array, grad: Array) -> None:
    """Add the gradient of `_sum` for one tile to `grad`, leaving out the division by the scale."""
    bias = (len(grad) - 1) * TILE
    for slot in range(len(d_out)):
        for lane in range(0, TILE, 16):  # slots lie a full row apart, which the hardware does not predict
            prefetch(d_out, (slot + 4) * d_out.shape[1] + tile * TILE + lane)
        delta = load(d_out, slot * d_out.shape[1] + tile * TILE, TILE)
        store(grad, bias, load(grad, bias, TILE) + delta)
        for at in range(item(bounds, slot), item(bounds, slot + 1)):
            place = item(rows, at) * TILE
            store(grad, place, load(grad, place, TILE) + delta)


@cache
def _pool(threads: int, _process: int) -> ThreadPool:
    return ThreadPool(threads)


def _padded(values: Tensor) -> Tensor:
    spare = -values.shape[-1] % TILE
    return functional.pad(values, (0, spare)) if spare else values


class _Sums(torch.autograd.Function):
    """The table comes times `scale`, and is rounded here with the gradient passed straight through."""

    @staticmethod
    def forward(context: Any, table: Tensor, rows: Array, bounds: Array, views: int, scale: float) -> Tensor:
        by_tile = _padded(table.float().round()).unflatten(1, (-1, TILE)).transpose(0, 1).contiguous().numpy()
        pool = _pool(torch.get_num_threads(), os.getpid())
        slots, hidden = len(bounds) - 1, table.shape[1]
        out = np.empty((slots, len(by_tile) * TILE), np.float32)  # NumPy asks for huge pages, which fault less
        cuts = np.linspace(0, slots, pool.size + 1).astype(int).tolist()
        pool.run(lambda n, _: _sum(by_tile, rows, bounds[cuts[n] :], f32(scale), out[cuts[n] : cuts[n + 1]]), pool.size)
        context.kept = rows, bounds, scale, by_tile.shape, pool
        return torch.from_numpy(np.ascontiguousarray(out[:, :hidden]).reshape(-1, views, hidden)).to(table.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        rows, bounds, scale, shape, pool = context.kept
        given = _padded(d_out.float().flatten(0, 1)).contiguous().numpy()
        grad = aligned(shape, np.float32)
        pool.run(lambda tile, _: _scatter(given, tile, rows, bounds, grad[tile]), len(grad))
        by_row = torch.from_numpy(grad).transpose(0, 1).flatten(1)[:, : d_out.shape[2]]
        return (by_row / scale).to(d_out.dtype), None, None, None, None


def cpu_kernels(layer: FirstLayer, boards: Tensor) -> tuple[Tensor, None]:
    inputs = layer.architecture.inputs
    rows, ends = inputs.listed(boards.numpy())
    numbers = np.zeros(inputs.size, np.int32)
    _renumber(rows, numbers)
    table = torch.cat([layer.feature_weight(torch.from_numpy(np.flatnonzero(numbers))), layer.feature_bias()[None]])
    return _Sums.apply(table, rows, np.concatenate([[0], ends]), inputs.views, layer.config.qa), None
