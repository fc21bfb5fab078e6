"""Starting one architecture from another's weights, with the same output wherever that is possible."""

import logging

import numpy as np
import torch

from chesseval.errors import ConfigError
from chesseval.model.architecture import Architecture
from chesseval.model.checkpoint import Checkpoint
from chesseval.model.network import Weights, folded, initial_weights

log = logging.getLogger(__name__)

_MUST_MATCH = ("family", "activation", "perspectives", "dense", "eval_scale")


def _feature_sources(old: Architecture, new: Architecture) -> torch.Tensor:
    """For each new feature, the old one for the same king, piece and square; -1 for none."""
    before, after = old.features.index.ravel(), new.features.index.ravel()
    sources = np.full(new.features.size + 1, -1)
    sources[after[::-1]] = before[::-1]  # the first case wins: a king on the queen's side
    sources[-1] = -1
    if (sources[after] != before).any():
        log.warning("init_from: the new inputs cannot tell apart all that the old ones could, so the output changes")
    return torch.from_numpy(sources[:-1])


def _bucket_sources(old: Architecture, new: Architecture) -> torch.Tensor:
    pieces = np.arange(32, 1, -1)
    before, after = old.config.bucket_of(pieces), new.config.bucket_of(pieces)
    sources = np.full(new.config.output_buckets, before.max())
    sources[after] = before
    if (sources[after] != before).any():
        log.warning("init_from: the new output buckets merge old ones, so the output changes")
    return torch.from_numpy(sources)


def _places(used: int, available: int, parts: int) -> torch.Tensor:
    return torch.arange(available).view(parts, -1)[:, : used // parts].flatten()


def grow(source: Checkpoint, new: Architecture, seed: int) -> Weights:
    """Buckets start as copies. Added units start random, with no weight on the output."""
    old = source.architecture
    for key in _MUST_MATCH:
        if getattr(old.config, key) != getattr(new.config, key):
            raise ConfigError(f"init_from has model.{key}={getattr(old.config, key)}, not {getattr(new.config, key)}")
    if old.config.hidden > new.config.hidden:
        raise ConfigError(f"init_from has model.hidden={old.config.hidden}, and cannot shrink to {new.config.hidden}")

    given, weights = folded(old, source.weights), folded(new, initial_weights(new, seed))
    features, buckets = _feature_sources(old, new), _bucket_sources(old, new)
    units = _places(old.config.hidden, new.config.hidden, 2 if new.config.activation == "pairwise" else 1)
    inputs = _places(old.config.head_inputs, new.config.head_inputs, new.config.views)
    for name, values in given.items():
        if name == "feature_weight":
            weights[name][:, units] = values[features] * (features >= 0)[:, None]
        elif name == "feature_bias":
            weights[name][units] = values
        elif name == "psqt":
            weights[name] = values[features]
        elif name == ("l1_weight" if new.config.dense else "out_weight"):
            weights[name].zero_()[..., inputs] = values[buckets]
        else:
            weights[name] = values[buckets]
    if new.features.factor is not None:
        weights["factor_weight"] = _split_off_factor(new, weights)
    _report_clipping(new, weights)
    return weights


def _split_off_factor(new: Architecture, weights: Weights) -> torch.Tensor:
    """Keep in the features what their limit allows, so that the sum stays exactly what it was."""
    layer, factor = new.trained_layers["factor_weight"], torch.from_numpy(new.features.factor).long()
    whole = weights["feature_weight"]
    excess = whole - whole.clamp(-layer.limit, layer.limit)
    shared = torch.zeros(layer.shape)
    if excess.any():
        spread = factor[:, None].expand_as(whole)
        shared = shared.scatter_reduce(0, spread, excess, "amax") + shared.scatter_reduce(0, spread, excess, "amin")
        weights["feature_weight"] = whole - shared[factor]
    return shared


def _report_clipping(new: Architecture, weights: Weights) -> None:
    for name, layer in new.trained_layers.items():
        if beyond := int((weights[name].abs() > layer.limit * 1.0001).sum()):
            log.warning("init_from: training will clip %s weights of %s to +-%.3g", f"{beyond:,}", name, layer.limit)
