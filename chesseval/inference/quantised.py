"""A net as an engine stores it, and the exact score that the engine gets from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from chesseval.board.positions import Positions
from chesseval.errors import NetError
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import as_stored, read_inputs, rows_in_use, sum_rows
from chesseval.model.operations import Operation, Psqt, QuantisedArrays
from chesseval.model.tensors import BIAS, Weights
from chesseval.runtime.jit import Array

BATCH = 2048


@dataclass(frozen=True, eq=False)
class Quantised:
    architecture: Architecture
    arrays: dict[str, Array]  # as in `architecture.layers`

    @classmethod
    def of(cls, architecture: Architecture, weights: Weights) -> "Quantised":
        architecture.require_built_in()
        arrays = {name: np.empty(layer.shape, layer.dtype) for name, layer in architecture.layers.items()}
        for name, layer in architecture.layers.items():
            ends = []
            for rows, stored in as_stored(architecture, weights, name):
                ends += [stored.min(), stored.max()]
                with np.errstate(invalid="ignore"):
                    arrays[name][rows] = stored
            if not np.isfinite(ends).all():
                raise NetError(f"layer {name} holds weights that are not finite")
            if layer.scale and not np.iinfo(layer.dtype).min <= min(ends) <= max(ends) <= np.iinfo(layer.dtype).max:
                worst, kind = np.abs(ends).max(), np.dtype(layer.dtype).name
                raise NetError(f"layer {name} overflows: a weight of {worst:.0f} at scale {layer.scale:g} is no {kind}")
        return cls(architecture, arrays)

    def weights(self) -> Weights:
        """Return floats that quantise to these arrays again."""
        weights = {name: torch.zeros(layer.shape) for name, layer in self.architecture.trained_layers.items()}
        for name, layer in self.architecture.layers.items():
            weights[name] = torch.from_numpy(self.arrays[name].astype("f4") / np.float32(layer.scale or 1))
        return weights

    @property
    def cp_per_unit(self) -> float:
        return self.architecture.config.cp_per_output / self.architecture.config.eval_scale

    def scores(self, boards: Array) -> Array:
        """Return the engine's own int64 scores, for the side to move (for White, in a net with one view)."""
        parts = [self._scores(boards[start : start + BATCH]) for start in range(0, len(boards), BATCH)]
        return np.concatenate(parts) if parts else np.zeros(0, np.int64)

    def cp(self, boards: Array) -> Array:
        """Return the engine's scores as centipawns for White."""
        for_black = Positions.of(boards).black_to_move & self.architecture.config.perspectives
        return self.scores(boards) * np.where(for_black, -1, 1) * self.cp_per_unit

    @cached_property
    def _table(self) -> Array:
        """Join the rows of all blocks into one table."""
        return np.concatenate([self.arrays[table.weight] for table in self.architecture.tables])

    @cached_property
    def psqt(self) -> Array:
        return np.concatenate([self.arrays[table.psqt] for table in self.architecture.tables])

    def first_layer(self, boards: Array) -> tuple[Array, Array, Array]:
        """Return the accumulators [B, views, hidden], not yet wrapped to 16 bits; their rows; and the buckets."""
        table = torch.from_numpy(self.architecture.features.index)
        features, bucket, _ = read_inputs(torch.from_numpy(boards), table, self.architecture)
        return self.sums(features.numpy()), features.numpy(), bucket.numpy()

    def sums(self, features: Array) -> Array:
        """A view's sum is exact in float32 unless it overflows 16 bits many times over."""
        rows, numbered = rows_in_use(torch.from_numpy(features), len(self._table))
        table = torch.from_numpy(self._table[rows.numpy()].astype("f4"))
        return sum_rows(table, numbered).int().numpy() + self.arrays[BIAS]

    def _scores(self, boards: Array) -> Array:
        return self.values(*self.first_layer(boards))[self.architecture.head.output][:, 0]

    def values(self, sums: Array, features: Array, bucket: Array) -> dict[Operation, Array]:
        """Return every value that the head forms from the results of `first_layer`."""
        head = self.architecture.head
        given: dict[Operation, Array] = {head.accumulators: sums.astype(np.int16).reshape(len(sums), -1).astype("i8")}
        if head.psqt:
            cells = self.psqt[features, bucket[:, None, None]] * (features >= 0)
            given[head.psqt] = Psqt.quantised_from(cells.sum(axis=2, dtype=np.int64))
        net = QuantisedArrays(self.arrays, bucket)
        return head.walk(given, lambda operation, *inputs: operation.as_quantised(net, *inputs))
