"""A net as data: its inputs, its head, and each of its tensors."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from chesseval.board.positions import MAX_PIECES
from chesseval.config.checks import AUTO, one_of
from chesseval.config.model import MAX_WEIGHTS, ModelConfig
from chesseval.errors import ConfigError, NetError
from chesseval.features.inputs import Inputs
from chesseval.features.table import FeatureTable
from chesseval.model.dense import Arithmetic, Dense
from chesseval.model.description import build_head
from chesseval.model.head import Head
from chesseval.model.settings import with_model_settings
from chesseval.model.tensors import BIAS, DTYPES, Layer, Table, largest
from chesseval.runtime.jit import Array


@dataclass(frozen=True, eq=False)
class Architecture:
    """A built-in architecture. The two subclasses are for a user's class as the head, and as the entire net."""

    config: ModelConfig
    inputs: Inputs

    def __post_init__(self) -> None:
        if self.weight_count > MAX_WEIGHTS:
            raise ConfigError(f"the net would have {self.weight_count:,} weights; the limit is {MAX_WEIGHTS:,}")

    @staticmethod
    def of(config: ModelConfig, features: FeatureTable | None = None) -> "Architecture":
        """Import the classes that `config` names, but that of `model.features` only if `features` is not given."""
        return Architecture.with_inputs(config, Inputs.of(config, features))

    @staticmethod
    def with_inputs(config: ModelConfig, inputs: Inputs) -> "Architecture":
        if config.hidden == AUTO:
            raise ConfigError("model.hidden=auto follows a run's data, so here the width must be a number")
        if config._target_:
            return CustomModelArchitecture(config, inputs)
        return (CustomHeadArchitecture if config.head._target_ else Architecture)(config, inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the config and the table, since another process must compile the input blocks for itself."""
        return self.of, (self.config, self.features)

    def with_limits(self, limits: dict[str, float]) -> "Architecture":
        return replace(self, config=replace(self.config, limits=limits))

    @property
    def features(self) -> FeatureTable:
        return self.inputs.features

    @property
    def ignores_mirroring(self) -> bool:
        """Say whether a position and its mirror image are sure to get the same score."""
        return self.features.is_mirrored

    @cached_property
    def built_in_head(self) -> Head | None:
        """Return the head as operations, which a net needs to be quantised and to run wholly on the kernels."""
        return build_head(self.config)

    @property
    def head(self) -> Head:
        if not self.built_in_head:
            problem = f"{self.config.custom_class} is PyTorch code, so this net has no integer form for an engine"
            raise NetError(f"{problem}; a head written as model.head.ops has one")
        return self.built_in_head

    def require_built_in(self) -> None:
        _ = self.head

    def require_blocks(self, known: Collection[type], otherwise: str) -> None:
        """Refuse an input block that an export format has no code for. `otherwise` names the consequence."""
        self.require_built_in()
        for block in self.inputs.blocks:
            if type(block.definition) not in known:
                raise NetError(f"the input block {block.name} is Python code, so {otherwise} for this net")

    @cached_property
    def tables(self) -> list[Table]:
        """Return a table for each input block, with the piece-square block first."""
        firsts = self.inputs.firsts
        names = "feature_weight", "factor_weight", "psqt"
        tables = [Table(*names, slice(0, firsts[1]), MAX_PIECES, self.features.factor, self.config.piece_square)]
        for block, first in zip(self.inputs.blocks, firsts[1:], strict=False):
            names = f"{block.name}_weight", f"{block.name}_factor", f"{block.name}_psqt"
            tables.append(Table(*names, slice(first, first + block.size), block.most, block.factor, block.config))
        return tables

    def _with_settings(self, layers: dict[str, Layer]) -> dict[str, Layer]:
        return with_model_settings(layers, self.config, self.tables)

    def _table_layer(self, table: Table) -> Layer:
        return Layer((table.size, self.config.hidden), table.dtype, self.config.qa, sparse=True, first=True)

    @cached_property
    def first_layers(self) -> dict[str, Layer]:
        """Describe the first layer's tensors, as an engine has them."""
        layers = {table.weight: self._table_layer(table) for table in self.tables}
        layers[BIAS] = Layer((self.config.hidden,), DTYPES["int16"], self.config.qa, first=True)
        return self._with_settings(layers)

    @cached_property
    def factorisers(self) -> dict[str, Layer]:
        found = {}
        for table in self.tables:
            if table.factor is not None:
                shape = int(table.factor.max()) + 1, self.config.hidden
                layer = self._table_layer(table)._replace(shape=shape, sparse=False, factoriser_of=table.weight)
                layer = self._with_settings({table.factor_weight: layer})[table.factor_weight]
                left = largest(layer.dtype) / layer.scale - self.first_layers[table.weight].limit
                found[table.factor_weight] = layer._replace(limit=min(layer.limit, left))
        return found

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """Describe the tensors that an engine has. Those of a user's class are not known here."""
        head = self.head
        layers = dict(self.first_layers)
        if head.psqt:
            buckets = self.config.output_buckets
            for table in self.tables:
                layers[table.psqt] = Layer((table.size, buckets), DTYPES["int32"], float(head.psqt.scale))
        if taken := sorted((layers | self.factorisers).keys() & head.layers.keys()):
            raise ConfigError(f"model.head.ops: an input block has the tensor {taken[0]}; rename the dense layer")
        for name in self.config.limits:
            one_of("each of model.limits", name, layers | head.layers)
        output = {name: layer._replace(output=True) for name, layer in head.dense[-1].layers.items()}
        return self._with_settings(layers | head.layers | output)

    @cached_property
    def trained_layers(self) -> dict[str, Layer]:
        return self.layers | self.factorisers | self._with_settings(self.outcomes.layers if self.outcomes else {})

    @cached_property
    def outcomes(self) -> Dense | None:
        """Return the layer that maps the last dense layer's input to the first view's win, draw and loss logits."""
        if not self.config.outcomes:
            return None
        x = self.head.dense[-1].inputs[0]
        shape = (self.config.output_buckets, 3)
        layers = Layer((*shape, x.width), matrix=True), Layer(shape)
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

    def _first_layer_in_words(self) -> str:
        config = self.config
        sizes = " + ".join([str(self.features.size), *(f"{block.size} {block.name}" for block in self.inputs.blocks)])
        text = f"{sizes}{' mirrored' if config.mirror else ''} -> {config.hidden}"
        return f"({text})x2" if config.perspectives else text

    def __str__(self) -> str:
        layers = " -> ".join([self._first_layer_in_words(), *(str(dense.width) for dense in self.head.dense)])
        buckets = f", {self.config.output_buckets} output buckets" if self.config.output_buckets > 1 else ""
        return f"{layers}, {self.head.activation}{buckets}"


class CustomHeadArchitecture(Architecture):
    ignores_mirroring = False  # The class is given the boards too.
    built_in_head = None

    @cached_property
    def layers(self) -> dict[str, Layer]:
        return self.first_layers

    def __str__(self) -> str:
        return f"{self._first_layer_in_words()} -> {self.config.head._target_}"


class CustomModelArchitecture(CustomHeadArchitecture):
    @cached_property
    def layers(self) -> dict[str, Layer]:
        return {}

    @cached_property
    def trained_layers(self) -> dict[str, Layer]:
        return {}

    def __str__(self) -> str:
        return str(self.config._target_)
