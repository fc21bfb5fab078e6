"""A tensor's learning rate, weight decay and limit. All keys that set one are lowered here to `optim.tensors`.

They apply in this order: an input block's keys or `model.head.lr`; `model.limits`; `optim.output_lr` and
`optim.output_decay`; and `optim.tensors` itself. The model's keys belong to the net, and are known without a run.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from chesseval.board.positions import MAX_PIECES
from chesseval.config.model import ModelConfig
from chesseval.config.optim import OptimConfig, TensorConfig
from chesseval.errors import ConfigError
from chesseval.model.tensors import BIAS, INT16_MAX, Layer, Table, largest


def _changed(layer: Layer, given: TensorConfig) -> Layer:
    return layer._replace(**{key: value for key, value in vars(given).items() if value is not None})


def _block_settings(table: Table, qa: int) -> TensorConfig:
    """By default, the bias and 32 pieces cannot overflow an accumulator. A factoriser gets half of the range."""
    limit = min(table.config.limit or (INT16_MAX // (MAX_PIECES + 1) - 1) / qa, largest(table.dtype) / qa)
    return TensorConfig(table.config.lr, table.config.weight_decay, limit if table.factor is None else limit / 2)


def with_model_settings(layers: Mapping[str, Layer], config: ModelConfig, tables: Sequence[Table]) -> dict[str, Layer]:
    """Apply the keys of `model`. A tensor that belongs to no input block is the head's."""
    settings = dict.fromkeys(layers, TensorConfig(lr=config.head.lr))
    for table in tables:
        settings[table.weight] = _block_settings(table, config.qa)
        if table.factor is not None:
            settings[table.factor_weight] = settings[table.weight]
        settings[table.psqt] = TensorConfig(lr=tables[0].config.lr)
    settings[BIAS] = settings[tables[0].weight]
    for name, layer in layers.items():
        if name in config.limits and not layer.factoriser_of:
            fits = min(largest(layer.dtype), 1 << 30) / layer.scale if layer.scale else math.inf
            settings[name] = replace(settings[name], limit=min(config.limits[name], fits))
    return {name: _changed(layer, settings[name]) for name, layer in layers.items()}


def _matches(pattern: str, name: str, layer: Layer) -> bool:
    """A pattern that matches a table also matches its factoriser, which the engine gets as a part of the table."""
    names = name, name.rpartition(".")[2], "first_layer" if layer.first else "head", layer.factoriser_of
    return any(fnmatchcase(each, pattern) for each in filter(None, names))


def with_settings(layers: Mapping[str, Layer], config: OptimConfig) -> dict[str, Layer]:
    """Apply the keys of `optim`. Later patterns win, and a frozen tensor has no learning rate and no limit."""
    tables_with_factoriser = {layer.factoriser_of for layer in layers.values()}
    patterns = config.tensor_settings
    found = {}
    for name, layer in layers.items():
        if layer.output and not config._target_:
            decay = config.weight_decay * config.output_decay
            layer = layer._replace(lr=layer.lr * config.output_lr, weight_decay=decay)
        # A limit here can only be tighter than the model's. A table and its factoriser get half of it each.
        parts = 2 if layer.factoriser_of or name in tables_with_factoriser else 1
        for pattern, given in patterns.items():
            if _matches(pattern, name, layer):
                limit = min(layer.limit, (given.limit or math.inf) / parts)
                layer = _changed(layer, given)._replace(limit=limit)
        found[name] = layer._replace(lr=0.0, limit=math.inf) if layer.frozen else layer
    return found


def check_patterns(layers: Mapping[str, Layer], config: OptimConfig) -> None:
    for pattern in config.tensor_settings:
        if not any(_matches(pattern, name, layer) for name, layer in layers.items()):
            names = ", ".join(layers)
            raise ConfigError(f"optim.tensors: no tensor is {pattern}; there are first_layer, head, {names}")
    if all(layer.frozen for layer in with_settings(layers, config).values()):
        raise ConfigError("optim.tensors freezes every tensor")
