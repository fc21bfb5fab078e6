"""Where each of a net's weights lies in the arrays of the CPU kernels (see `layout`)."""

import math
from collections.abc import Callable

import numpy as np
import torch

from chesseval.backends.cpu.layout import HEAD_LANES, LANES, TILE
from chesseval.backends.fusion import PAIRWISE, UNCLIPPED, Activation, first_activation
from chesseval.model.architecture import Architecture
from chesseval.model.dense import Dense
from chesseval.model.operations import Accumulators
from chesseval.model.tensors import BIAS, INT16_MAX, Weights
from chesseval.runtime.arrays import round_up
from chesseval.runtime.jit import Array
from chesseval.runtime.threads import ThreadPool

ROWS_AT_ONCE = 1024
Copy = Callable[[Array, Array], None]  # takes a target and a source


def stride_of(width: int) -> int:
    """Return the floats from one row to the next: full vectors, room for one to overrun, and no large power of two."""
    return round_up(width, HEAD_LANES) if width < 128 else round_up(width, LANES) + HEAD_LANES


class Placement:
    """Any width works: the layer is padded with units that count for nothing. A user's head has no place here."""

    def __init__(self, architecture: Architecture, pool: ThreadPool) -> None:
        self.architecture, self._pool = architecture, pool
        config, head = architecture.config, architecture.built_in_head
        untouched = Activation(UNCLIPPED, INT16_MAX, Accumulators(config.views, config.hidden, config.qa))
        self.activation = first_activation(head) if head else untouched
        lanes = LANES if self.activation.kind == PAIRWISE else TILE  # a tile's activations
        self.padded = round_up(self.activation.outputs, lanes)
        self.tiles = self.padded // lanes
        outputs = np.arange(self.activation.outputs)
        self.columns = (outputs // lanes * TILE + outputs % lanes + np.arange(0, TILE, lanes)[:, None]).ravel()

        # The rows of a tile: each block's, the bias, the factorisers.
        self.rows: dict[str, slice] = {table.weight: table.rows for table in architecture.tables}
        self.row_count = architecture.inputs.size + 1
        self.rows[BIAS] = slice(self.row_count - 1, self.row_count)
        for name, layer in architecture.factorisers.items():
            self.rows[name] = slice(self.row_count, self.row_count + layer.shape[0])
            self.row_count += layer.shape[0]
        self.factor = np.zeros(self.row_count, np.int32)  # the factoriser's row that is added to each, or 0 for none
        for table in architecture.tables:
            if table.factor is not None:
                self.factor[table.rows] = self.rows[table.factor_weight].start + table.factor

        self.head_size = 0
        self.places: dict[str, Array] = {}  # for each tensor of the head, each weight's index in the flat array
        self.starts: dict[str, int] = {}
        if not head:
            return
        for dense in filter(None, [*head.dense, architecture.outcomes]):
            self._place_dense(dense)
        if head.psqt:
            places = self._allot("psqt", config.output_buckets, architecture.inputs.size).T
            self.places |= {table.psqt: places[table.rows] for table in architecture.tables}

    def _allot(self, name: str, *shape: int) -> Array:
        self.starts[name] = start = self.head_size
        self.head_size += round_up(int(np.prod(shape)), HEAD_LANES)
        return start + np.arange(np.prod(shape)).reshape(shape)

    def _place_dense(self, dense: Dense) -> None:
        """Place a layer's weights as [bucket][output][input], with the outputs in fours, as `matmul` takes them."""
        buckets, inputs = self.architecture.config.output_buckets, dense.inputs[0].width
        weights = self._allot(dense.weight, buckets, round_up(dense.width, 4), stride_of(inputs))
        biases = self._allot(dense.bias, buckets, stride_of(dense.width))
        self.places[dense.weight] = weights[:, : dense.width, :inputs].reshape(dense.layers[dense.weight].shape)
        self.places[dense.bias] = biases[:, : dense.width].reshape(dense.layers[dense.bias].shape)

    def matrix_in(self, flats: Array, name: str) -> Array:
        """Return a view [flat][bucket][output][input] of a dense layer's weights in some flat heads."""
        buckets, *outputs, inputs = self.places[name].shape
        shape = buckets, round_up(math.prod(outputs), 4), stride_of(inputs)
        padded = flats[:, self.starts[name] :][:, : math.prod(shape)].reshape(len(flats), *shape)
        return padded[:, :, : math.prod(outputs), :inputs]

    def _tile_columns(self) -> list[tuple[int, slice, slice]]:
        """For each run of units that lies within a tile, return the tile, its lanes there, and its units."""
        starts = np.flatnonzero((self.columns % TILE == 0) | (np.diff(self.columns, prepend=-2) != 1)).tolist()
        spans = zip(starts, [*starts[1:], len(self.columns)], self.columns[starts].tolist(), strict=True)
        return [(at // TILE, slice(at % TILE, at % TILE + end - start), slice(start, end)) for start, end, at in spans]

    def _copy(self, rows: Array, tiles: Array, inwards: bool, copy: Copy) -> None:
        """Copy between [row][unit] and [tile][row][64], a few rows at a time so that they stay in the cache."""
        runs = self._tile_columns()

        def task(number: int, _thread: int) -> None:
            some = slice(number * ROWS_AT_ONCE, (number + 1) * ROWS_AT_ONCE)
            for tile, lanes, units in runs:
                plain, tiled = rows[some, units], tiles[tile, some, lanes]
                source, target = (plain, tiled) if inwards else (tiled, plain)
                copy(target, source)

        self._pool.run(task, math.ceil(len(rows) / ROWS_AT_ONCE))

    def put(self, weights: Weights, tiles: Array, head: Array, copy: Copy = np.copyto) -> None:
        """Copy `weights` into `tiles` [tile][row][64] and the flat `head`. Tensors with no place there are skipped."""
        for name, values in weights.items():
            if name in self.places:
                head[self.places[name]] = values.numpy()
            elif name in self.rows:
                self._copy(np.atleast_2d(values.numpy()), tiles[:, self.rows[name]], inwards=True, copy=copy)

    def take(self, tiles: Array, head: Array, copy: Copy = np.copyto) -> Weights:
        weights = {name: np.ascontiguousarray(head[place]) for name, place in self.places.items()}
        for name, rows in self.rows.items():
            weights[name] = np.empty(self.architecture.trained_layers[name].shape, tiles.dtype)
            self._copy(np.atleast_2d(weights[name]), tiles[:, rows], inwards=False, copy=copy)
        return {name: torch.from_numpy(weights[name]) for name in self.architecture.trained_layers}
