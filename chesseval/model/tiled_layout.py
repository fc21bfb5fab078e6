"""Where each of a net's weights lies in the arrays of the CPU kernels (see `kernels.cpu.layout`)."""

from typing import Any

import numpy as np
import torch

from chesseval.kernels.cpu.layout import (
    DENSE_LANES,
    LANES,
    LINEAR,
    SHAPE,
    SQUARE,
    STOCKFISH_SHRINK,
    TILE,
    round_up,
)
from chesseval.model.architecture import Architecture
from chesseval.model.network import Weights
from chesseval.runtime.jit import Array


class TiledLayout:
    """Any width works: units are padded with ones whose weights are 0, and stay 0."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        config, features = architecture.config, architecture.features
        pairwise = config.activation == "pairwise"
        outputs = round_up(config.view_outputs, LANES if pairwise else TILE)
        self.width = outputs * (2 if pairwise else 1)
        self.tiles = self.width // TILE
        # Where each unit, and each activation, is among the padded ones.
        self.inputs = _spread(config.view_outputs, outputs, config.views)
        self.columns = _spread(config.view_outputs, outputs, 2 if pairwise else 1)
        # The rows of a tile: features, the bias, the factoriser.
        self.rows: dict[str, Any] = {"feature_weight": slice(0, features.size), "feature_bias": features.size}
        self.row_count = features.size + 1 + features.factor_count
        if features.factor_count:
            self.rows["factor_weight"] = slice(features.size + 1, self.row_count)

        shape = self.shape = np.zeros(1, SHAPE)[0]
        activation = architecture.activation
        shape["tiles"], shape["features"], shape["views"] = self.tiles, features.size, config.views
        shape["activation"], shape["top"] = activation, architecture.top
        shape["inputs"], shape["stockfish"] = outputs * config.views, config.stockfish
        shape["bucket_base"], shape["bucket_span"] = config.bucket_rule
        shape["unit"] = (STOCKFISH_SHRINK if config.stockfish else 1) / config.qa ** (1 if activation == LINEAR else 2)
        shape["delta_unit"] = shape["unit"] * config.qa * (2 if activation == SQUARE else 1)

        self.head_size = 0
        self.places: dict[str, Array] = {}  # for each head layer, each weight's index in the flat head
        self._place_head(self.inputs)

    def _allot(self, name: str, *shape: int) -> Array:
        self.shape[name] = start = self.head_size
        self.head_size += round_up(int(np.prod(shape)), DENSE_LANES)
        return start + np.arange(np.prod(shape)).reshape(shape)

    def _place_head(self, inputs: Array) -> None:
        config, places, padded = self.architecture.config, self.places, int(self.shape["inputs"])
        buckets = config.output_buckets
        if config.dense:
            first, second = config.dense
            wide1, wide2 = self.shape["first"], self.shape["second"] = [round_up(n, DENSE_LANES) for n in config.dense]
            blocks = self._allot("l1_weight", buckets, wide1 // DENSE_LANES, padded, DENSE_LANES)
            places["l1_weight"] = blocks.swapaxes(2, 3).reshape(buckets, wide1, padded)[:, :first, inputs]
            places["l1_bias"] = self._allot("l1_bias", buckets, wide1)[:, :first]
            middle = _spread(first - 1, wide1, 2) if config.stockfish else np.arange(first)
            l2 = self._allot("l2_weight", buckets, wide1 * (1 + config.stockfish), wide2)
            places["l2_weight"] = l2.swapaxes(1, 2)[:, :second, middle]
            places["l2_bias"] = self._allot("l2_bias", buckets, wide2)[:, :second]
            places["out_weight"] = self._allot("out_weight", buckets, wide2)[:, :second]
        else:
            places["out_weight"] = self._allot("out_weight", buckets, padded)[:, inputs]
        places["out_bias"] = self._allot("out_bias", buckets)
        if config.stockfish:
            places["psqt"] = self._allot("psqt", *self.architecture.layers["psqt"].shape)

    def _tile_columns(self) -> list[tuple[int, slice, slice]]:
        """For each run of units that lies within a tile: the tile, its lanes there, and its units."""
        starts = np.flatnonzero((self.columns % TILE == 0) | (np.diff(self.columns, prepend=-2) != 1)).tolist()
        spans = zip(starts, [*starts[1:], len(self.columns)], self.columns[starts].tolist(), strict=True)
        return [(at // TILE, slice(at % TILE, at % TILE + end - start), slice(start, end)) for start, end, at in spans]

    def put(self, weights: Weights, tiles: Array, head: Array) -> None:
        """Copy the layers that `weights` has into `tiles` [tile][row][64] and the flat `head`."""
        for name, values in weights.items():
            if name in self.places:
                head[self.places[name]] = values.numpy()
            else:
                for tile, lanes, units in self._tile_columns():
                    tiles[tile, self.rows[name], lanes] = values.numpy()[..., units]

    def take(self, tiles: Array, head: Array) -> Weights:
        weights = {name: np.ascontiguousarray(head[place]) for name, place in self.places.items()}
        for name, rows in self.rows.items():
            weights[name] = np.concatenate(
                [tiles[tile, rows, lanes] for tile, lanes, _ in self._tile_columns()], axis=-1
            )
        return {name: torch.from_numpy(weights[name]) for name in self.architecture.trained_layers}


def _spread(used: int, padded: int, parts: int) -> Array:
    """The indices of the used entries, in `parts` runs of `padded`."""
    return (padded * np.arange(parts)[:, None] + np.arange(used)).ravel()
