"""`optim.tensors`: the rate, decay and limit of single tensors, and freezing them."""

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase

from chesseval.config.optim import OptimConfig, TensorConfig
from chesseval.errors import ConfigError
from chesseval.model.tensors import Layer


def _matches(pattern: str, name: str, layer: Layer) -> bool:
    """What is said of a table holds for its factoriser, which the engine gets as a part of it."""
    names = name, name.rpartition(".")[2], "first_layer" if layer.first else "head", layer.factoriser_of
    return any(fnmatchcase(each, pattern) for each in filter(None, names))


def _changed(layer: Layer, given: TensorConfig, shared: bool) -> Layer:
    """A table and its factoriser, if they are `shared`, get half of a limit each."""
    limit = min(layer.limit, (given.limit or math.inf) / (1 + shared))
    decay = layer.weight_decay if given.weight_decay is None else given.weight_decay
    frozen = layer.frozen if given.frozen is None else given.frozen
    return layer._replace(lr=layer.lr if given.lr is None else given.lr, weight_decay=decay, limit=limit, frozen=frozen)


def with_settings(layers: Mapping[str, Layer], config: OptimConfig) -> dict[str, Layer]:
    """Later patterns win. A frozen tensor has no rate and no limit."""
    found, tables = dict(layers), {layer.factoriser_of for layer in layers.values()}
    for name in [name for name, layer in layers.items() if layer.output and not config._target_]:
        lr, decay = layers[name].lr * config.output_lr, config.weight_decay * config.output_decay
        found[name] = layers[name]._replace(lr=lr, weight_decay=decay)
    for pattern, given in config.tensor_settings.items():
        for name in [name for name, layer in layers.items() if _matches(pattern, name, layer)]:
            found[name] = _changed(found[name], given, bool(layers[name].factoriser_of) or name in tables)
    return {name: layer._replace(lr=0.0, limit=math.inf) if layer.frozen else layer for name, layer in found.items()}


def check_patterns(layers: Mapping[str, Layer], config: OptimConfig) -> None:
    for pattern in config.tensor_settings:
        if not any(_matches(pattern, name, layer) for name, layer in layers.items()):
            raise ConfigError(
                f"optim.tensors: no tensor is {pattern}; there are first_layer, head, {', '.join(layers)}"
            )
    if all(layer.frozen for layer in with_settings(layers, config).values()):
        raise ConfigError("optim.tensors freezes every tensor")
