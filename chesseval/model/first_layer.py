"""The sparse first layer in plain PyTorch, on any device."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from chesseval.board.positions import KING
from chesseval.data.batch import Batch
from chesseval.data.boards import black_to_move, packed, piece_squares
from chesseval.errors import DataError
from chesseval.model.architecture import Architecture
from chesseval.model.tensors import BIAS, Layer, Table, Weights, rounded
from chesseval.runtime.jit import Array

CHUNK_WEIGHTS = 1 << 16
FEW_ROWS = 4096  # If a table has more rows than this, scoring reads only those that it needs.

# A backend's kernels replace the plain code. They map packed boards to accumulators and, optionally, features.
Kernels = Callable[["FirstLayer", Tensor], tuple[Tensor, Tensor | None]]


def view_features(pieces: Tensor, first_view_black: Tensor, table: Tensor, views: int) -> Tensor:
    """Return feature indices [B, views, 32], padded with -1. `table` is indexed by [king, piece, square]."""
    black = torch.stack([first_view_black, ~first_view_black][:views], dim=1)[..., None]
    present = pieces[:, None] >= 0
    seen = torch.where(black, (pieces[:, None] + 384) % 768 ^ 56, pieces[:, None]) * present
    king = (seen % 64 * (seen // 64 == KING)).amax(dim=2, keepdim=True)
    return torch.where(present, table.flatten()[768 * king + seen], -1)


def sum_rows(weight: Tensor, features: Tensor) -> Tensor:
    """Sum the rows of `weight` that `features` lists along its last axis, without the padding. Return [..., N]."""
    active = features >= 0
    counts = active.sum(dim=-1).flatten()
    sums = functional.embedding_bag(features[active].long(), weight, counts.cumsum(0) - counts, mode="sum")
    return sums.unflatten(0, features.shape[:-1])


def x_of(batch: Batch | Tensor | Array) -> Tensor:
    """Return `Batch.x`, after checking its shape and type. One vector of `fen_to_vec` is a batch of one."""
    x = batch.x if isinstance(batch, Batch) else torch.as_tensor(batch)
    x = x[None] if x.shape == (768,) else x
    dense = x.is_floating_point()
    if x.ndim != 2 or x.shape[1] != (768 if dense else 4) or not (dense or x.dtype == torch.int64):
        found = f"{str(x.dtype).removeprefix('torch.')} {list(x.shape)}"
        raise DataError(f"a net takes a Batch or its x, not {found}; batch.indices() lacks the side to move")
    return x


def boards_of(batch: Batch | Tensor | Array) -> Tensor:
    """Return a batch's positions as packed boards."""
    return packed(x_of(batch))


def first_view_is_black(x: Tensor, views: int) -> Tensor:
    return black_to_move(x) if views == 2 else torch.zeros_like(x[:, 0], dtype=torch.bool)


def read_inputs(x: Tensor, table: Tensor, architecture: Architecture) -> tuple[Tensor, Tensor, Tensor]:
    """Return the active rows [B, views, n], padded with -1; buckets [B]; and if the first view is Black's [B]."""
    pieces = piece_squares(x)
    black = first_view_is_black(x, architecture.config.views)
    features = view_features(pieces, black, table, architecture.config.views)
    if architecture.inputs.blocks:
        others = torch.from_numpy(architecture.inputs.block_rows(x.cpu().numpy()))
        features = torch.cat([features, others.to(x.device)], dim=2)
    return features, torch.from_numpy(architecture.bucket_by_pieces).to(x.device)[(pieces >= 0).sum(dim=1)], black


def folded(architecture: Architecture, weights: Mapping[str, Tensor]) -> Weights:
    """Return the weights of `architecture.layers`, with the factorisers added in."""
    layers = {name: weights[name] for name in architecture.layers}
    for table in architecture.tables:
        if table.factor is not None and layers:
            shared = weights[table.factor_weight]
            factor = torch.from_numpy(table.factor).to(shared.device)
            layers[table.weight] = layers[table.weight] + shared.index_select(0, factor)
    return layers


def as_stored(architecture: Architecture, weights: Mapping[str, Tensor], name: str) -> Iterator[tuple[slice, Array]]:
    """Yield a layer of `folded`, scaled and rounded, in chunks: copies of a whole table would fit no cache."""
    values, scale = weights[name].numpy(), np.float32(architecture.layers[name].scale)
    table = next((table for table in architecture.tables if table.weight == name), None)
    step = CHUNK_WEIGHTS * len(values) // values.size + 1
    for rows in (slice(start, start + step) for start in range(0, len(values), step)):
        chunk = values[rows]
        if table and table.factor is not None:
            chunk = chunk + weights[table.factor_weight].numpy()[table.factor[rows]]
        yield rows, np.rint(chunk * scale) if scale else chunk


def rows_in_use(features: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the rows that `features` uses, in rising order, and the features as indices into those rows."""
    features = features.long()
    used = torch.zeros(size + 1, dtype=torch.bool)
    used[features] = True  # The padding, -1, lands on the spare last entry.
    numbers = used.cumsum(0) - 1
    numbers[-1] = -1
    return used[:-1].nonzero()[:, 0], numbers[features]


class FirstLayer(nn.Module):
    """Maps a batch to its accumulators, [B, views, hidden], rounded as the engine will round them."""

    table: Tensor
    kernels: Kernels | None = None

    def __init__(self, architecture: Architecture, weights: Weights, layers: dict[str, Layer] | None = None) -> None:
        """`layers` are the tensors to hold, if there are more than the first layer's."""
        super().__init__()
        self.architecture, self.config = architecture, architecture.config
        self.specs = layers or architecture.first_layers | architecture.factorisers
        self.layers = nn.ParameterDict({name: weights[name].clone() for name in self.specs})
        self.register_buffer("table", torch.from_numpy(architecture.features.index), persistent=False)
        for table in architecture.tables:
            factor = None if table.factor is None else torch.from_numpy(table.factor)
            self.register_buffer(table.factor_weight.removesuffix("_weight"), factor, persistent=False)

    @torch.no_grad()
    def clip(self) -> None:
        """Hold each weight within the engine's limits."""
        for name, layer in self.specs.items():
            self.layers[name].clamp_(-layer.limit, layer.limit)

    def inputs(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return read_inputs(boards_of(x), self.table, self.architecture)

    def factor_of(self, table: Table) -> Tensor | None:
        """Return `table.factor` on the layer's device."""
        return getattr(self, table.factor_weight.removesuffix("_weight"))

    def feature_weight(self, rows: Tensor | None = None) -> Tensor:
        """Return the weights times `qa`, not yet rounded: all blocks' rows, or only `rows`, which must be sorted."""
        parts = []
        for table in self.architecture.tables:
            weight, factor = self.layers[table.weight], self.factor_of(table)
            if rows is not None:
                chosen = rows[(rows >= table.rows.start) & (rows < table.rows.stop)] - table.rows.start
                weight, factor = weight.index_select(0, chosen), None if factor is None else factor[chosen]
            if factor is not None:
                weight = weight + self.layers[table.factor_weight].index_select(0, factor)
            parts.append(weight)
        return (torch.cat(parts) if len(parts) > 1 else parts[0]) * self.config.qa

    def feature_bias(self) -> Tensor:
        return self.layers[BIAS] * self.config.qa

    def accumulators(self, features: Tensor) -> Tensor:
        """Sum the rounded rows. Integers add up exactly, so any clipping falls just where the engine's does."""
        rows = None
        if self.architecture.inputs.size > FEW_ROWS and features.is_cpu and not torch.is_grad_enabled():
            rows, features = rows_in_use(features, self.architecture.inputs.size)
        return (sum_rows(rounded(self.feature_weight(rows)), features) + rounded(self.feature_bias())) / self.config.qa

    def accumulate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the accumulators, from the kernels if there are any, and the features if they were formed."""
        if self.kernels:
            return self.kernels(self, x)
        features = self.inputs(x)[0]
        return self.accumulators(features), features

    def forward(self, batch: Batch | Tensor) -> Any:
        return self.accumulate(boards_of(batch))[0]

    def extra_repr(self) -> str:
        return str(self.architecture)
