"""A net as data: its inputs, its head, and each of its tensors."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from chesseval.board.positions import MAX_PIECES
from chesseval.config.checks import one_of
from chesseval.config.model import MAX_WEIGHTS, BlockConfig, ModelConfig
from chesseval.errors import ConfigError, NetError
from chesseval.features.inputs import Inputs
from chesseval.features.table import FeatureTable
from chesseval.model.dense import Arithmetic, Dense
from chesseval.model.description import build_head
from chesseval.model.head import Head
from chesseval.model.tensors import DTYPES, INT16_MAX, Layer, largest
from chesseval.runtime.jit import Array

BIAS = "feature_bias"


class Table(NamedTuple):
    """One input block's part of the first layer, and the names of its tensors."""

    weight: str
    factor_weight: str  # of its factoriser, if it has a `factor`
    psqt: str  # if the head has that
    rows: slice  # among those of all blocks
    most: int  # that one view can have active
    factor: Array | None  # int32 [row]: its row of the factoriser
    config: BlockConfig

    @property
    def size(self) -> int:
        return self.rows.stop - self.rows.start


@dataclass(frozen=True, eq=False)
class Architecture:
    config: ModelConfig
    inputs: Inputs

    def __post_init__(self) -> None:
        if self.weight_count > MAX_WEIGHTS:
            raise ConfigError(f"the net would have {self.weight_count:,} weights; the limit is {MAX_WEIGHTS:,}")

    @classmethod
    def of(cls, config: ModelConfig, features: FeatureTable | None = None) -> "Architecture":
        """This imports the classes that `config` names; `model.features` only if its table is not given."""
        return cls(config, Inputs.of(config, features))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process must compile the input blocks for itself."""
        return self.of, (self.config, self.features)

    def with_limits(self, limits: dict[str, float]) -> "Architecture":
        return replace(self, config=replace(self.config, limits=limits))

    @property
    def features(self) -> FeatureTable:
        return self.inputs.features

    def require_description(self) -> None:
        if custom_class := self.config.custom_class:
            advice = "a head written as model.head.ops has one"
            raise NetError(f"{custom_class} is PyTorch code, so this net has no integer form for an engine; {advice}")

    def require_no_python(self, purpose: str) -> None:
        self.require_description()
        for block in self.inputs.blocks:
            if not block.built_in:
                raise NetError(f"the input block {block.name} is Python code, so {purpose} for this net")

    @cached_property
    def head(self) -> Head:
        self.require_description()
        return build_head(self.config)

    @cached_property
    def tables(self) -> list[Table]:
        """The piece-square block's, and then the others'."""
        firsts, features = self.inputs.firsts, self.features
        names = "feature_weight", "factor_weight", "psqt"
        tables = [Table(*names, slice(0, firsts[1]), MAX_PIECES, features.factor, self.config.piece_square)]
        for block, first in zip(self.inputs.blocks, firsts[1:], strict=False):
            names = f"{block.name}_weight", f"{block.name}_factor", f"{block.name}_psqt"
            tables.append(Table(*names, slice(first, first + block.size), block.most, block.factor, block.config))
        return tables

    def _table_layer(self, table: Table) -> Layer:
        given, qa = table.config, self.config.qa
        dtype = DTYPES[given.type or "int16"]
        # By default, the bias and 32 pieces cannot overflow an accumulator. A factoriser gets half of the range.
        limit = min(given.limit or (INT16_MAX // (MAX_PIECES + 1) - 1) / qa, largest(dtype) / qa)
        limit /= 1 if table.factor is None else 2
        lr = 1.0 if given.lr is None else given.lr
        return Layer(
            (table.size, self.config.hidden), dtype, qa, limit, False, True, lr, given.weight_decay, first=True
        )

    @cached_property
    def first_layers(self) -> dict[str, Layer]:
        """The first layer's arrays, as an engine has them."""
        layers = {table.weight: self._table_layer(table) for table in self.tables}
        bias = layers["feature_weight"]._replace(shape=(self.config.hidden,), dtype=DTYPES["int16"], sparse=False)
        return self._limited(layers | {BIAS: bias})

    def _limited(self, layers: dict[str, Layer]) -> dict[str, Layer]:
        """`model.limits`, as far as the types allow."""
        for name in self.config.limits.keys() & layers.keys():
            layer = layers[name]
            fits = min(largest(layer.dtype), 1 << 30) / layer.scale if layer.scale else math.inf
            layers[name] = layer._replace(limit=min(self.config.limits[name], fits))
        return layers

    @cached_property
    def factorisers(self) -> dict[str, Layer]:
        found = {}
        for table in self.tables:
            if table.factor is not None:
                layer, shape = self._table_layer(table), (int(table.factor.max()) + 1, self.config.hidden)
                left = largest(layer.dtype) / layer.scale - self.first_layers[table.weight].limit
                shared = layer._replace(shape=shape, sparse=False, factoriser_of=table.weight)
                found[table.factor_weight] = shared._replace(limit=min(layer.limit, left))
        return found

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """The engine's arrays. Those of a user's class are not known here."""
        if self.config.custom_class:
            return {} if self.config._target_ else self.first_layers
        layers, head = dict(self.first_layers), self.head
        for table in self.tables if head.psqt else ():
            shape, scale = (table.size, self.config.output_buckets), float(head.psqt.scale)  # type: ignore[union-attr]
            layers[table.psqt] = Layer(shape, DTYPES["int32"], scale, lr=layers["feature_weight"].lr)
        if taken := sorted((layers | self.factorisers).keys() & head.layers.keys()):
            raise ConfigError(f"model.head.ops: an input block has the tensor {taken[0]}; rename the dense layer")
        for name in self.config.limits:
            one_of("each of model.limits", name, layers | head.layers)
        output = {name: layer._replace(output=True) for name, layer in head.dense[-1].layers.items()}
        return self._limited(layers | head.layers | output)

    @cached_property
    def trained_layers(self) -> dict[str, Layer]:
        return self.layers | self.factorisers | (self.outcomes.layers if self.outcomes else {}) if self.layers else {}

    @cached_property
    def outcomes(self) -> Dense | None:
        """The logits of the first view's win, draw and loss, from what the last dense layer takes."""
        if not self.config.outcomes:
            return None
        x, shape, lr = self.head.dense[-1].inputs[0], (self.config.output_buckets, 3), self.config.head.lr
        layers = Layer((*shape, x.width), lr=lr, matrix=True), Layer(shape, lr=lr)
        dense = Dense(x, "outcomes", *layers, Fraction(1), Arithmetic())
        if dense.layers.keys() & self.layers.keys():
            raise ConfigError("model.outcomes needs the name outcomes; rename the dense layer or the input block")
        return dense

    @property
    def weight_count(self) -> int:
        return sum(layer.size for layer in self.layers.values())

    @cached_property
    def bucket_by_pieces(self) -> Array:
        return np.array(self.config.bucket_by_pieces)

    def __str__(self) -> str:
        config = self.config
        if config._target_:
            return config._target_
        sizes = " + ".join([str(self.features.size), *(f"{block.size} {block.name}" for block in self.inputs.blocks)])
        first = f"{sizes}{' mirrored' if config.mirror else ''} -> {config.hidden}"
        first = f"({first})x2" if config.perspectives else first
        if config.head._target_:
            return f"{first} -> {config.head._target_}"
        layers = " -> ".join([first, *(str(dense.width) for dense in self.head.dense)])
        buckets = f", {config.output_buckets} output buckets" if config.output_buckets > 1 else ""
        return f"{layers}, {self.head.activation}{buckets}"
