"""Starting one architecture from another's weights, with the same output wherever that is possible."""

import logging

import numpy as np
import torch

from chesseval.config.model import PIECE_COUNTS
from chesseval.errors import ConfigError
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import folded
from chesseval.model.initial import initial_weights
from chesseval.model.tensors import Table, Weights
from chesseval.model.widths import columns_in

log = logging.getLogger(__name__)

_HEAD_KEYS = ("family", "activation", "perspectives", "dense", "eval_scale", "units_per_pawn")


def head_difference(old: Architecture, new: Architecture) -> str | None:
    if not (old.built_in_head and new.built_in_head):
        return None if old.config == new.config else "other model keys for a head of your own"
    for key in _HEAD_KEYS:
        if getattr(old.config, key) != getattr(new.config, key):
            return f"model.{key}={getattr(old.config, key)}, not {getattr(new.config, key)}"
    return None if old.config.head.ops == new.config.head.ops else "other model.head.ops"


def _check_first_layer(old: Architecture, new: Architecture) -> None:
    if custom_class := old.config._target_ or new.config._target_:
        problem = f"a net with {custom_class} can only start whole, from one with the same model keys"
        raise ConfigError(f"init_from: {problem}")
    if old.config.hidden > new.config.hidden:
        raise ConfigError(f"init_from has model.hidden={old.config.hidden}, and cannot shrink to {new.config.hidden}")
    blocks = {block.name: block for block in new.inputs.blocks}
    for block in old.inputs.blocks:
        if block.name not in blocks or not block.has_rows_of(blocks[block.name]):
            raise ConfigError(f"init_from has the input block {block.name}, which cannot be dropped or changed")


def _feature_sources(old: Architecture, new: Architecture) -> torch.Tensor:
    """Return, for each new feature, the old one for the same king, piece and square, or -1 for none."""
    before, after = old.features.index.ravel(), new.features.index.ravel()
    sources = np.full(new.features.size + 1, -1)
    sources[after[::-1]] = before[::-1]  # the first case wins: a king on the queen's side
    sources[-1] = -1
    if (sources[after] != before).any():
        log.warning("init_from: the new inputs cannot tell apart all that the old ones could, so the output changes")
    return torch.from_numpy(sources[:-1])


def _bucket_sources(old: Architecture, new: Architecture) -> torch.Tensor:
    before, after = (side.bucket_by_pieces[PIECE_COUNTS[::-1]] for side in (old, new))
    sources = np.full(new.config.output_buckets, before.max())
    sources[after] = before
    if (sources[after] != before).any():
        log.warning("init_from: the new output buckets merge old ones, so the output changes")
    return torch.from_numpy(sources)


def _unit_places(old: Architecture, new: Architecture) -> torch.Tensor:
    """Place the old units under a new head. If it pairs unit j with unit j + N/2, each half is padded on its own."""
    used, available = old.config.hidden, new.config.hidden
    halves = 2 if new.built_in_head and new.head.activation == "pairwise" and used % 2 == 0 else 1
    return torch.arange(available).view(halves, -1)[:, : used // halves].flatten()


def grow(old: Architecture, old_weights: Weights, new: Architecture, seed: int, head: bool = True) -> Weights:
    """Return weights for `new` that start from those of `old`.

    Buckets start as copies, and added blocks at 0. Added units start random, with no weight on the output. The head
    starts random if it differs from the old one, or if `head` is false.
    """
    difference = head_difference(old, new)
    if head and not difference and not new.built_in_head:
        return old_weights
    _check_first_layer(old, new)
    if head and difference:
        log.warning("init_from has %s, so only its first layer is taken", difference)
    given, weights = folded(old, old_weights), initial_weights(new, seed)
    weights |= folded(new, weights)
    if difference or not head:
        given = {name: given[name] for name in old.first_layers}
        columns, buckets = dict.fromkeys(given, _unit_places(old, new)), torch.zeros(0)
    else:
        columns = {name: torch.from_numpy(places) for name, places in columns_in(old, new).items()}
        buckets = _bucket_sources(old, new)
        if old.outcomes and new.outcomes:
            given |= {name: old_weights[name] for name in old.outcomes.layers}
            columns[old.outcomes.weight] = columns[old.head.dense[-1].weight]
    features = _feature_sources(old, new)
    psqts = [table.psqt for table in old.tables]
    for name, values in given.items():
        if name in ("feature_weight", "psqt"):
            values = values[features] * (features >= 0)[:, None]
        if name in old.first_layers:
            weights[name][..., columns[name]] = values
        elif name in columns:
            weights[name].zero_()[..., columns[name]] = values[buckets]
        else:
            weights[name] = values[:, buckets] if name in psqts else values[buckets]
    for table in new.tables:
        if table.factor is not None:
            _split_off_factor(new, table, weights)
    for name, layer in new.trained_layers.items():
        if beyond := int((weights[name].abs() > layer.limit * 1.0001).sum()):
            log.warning("init_from: training will clip %s weights of %s to +-%.3g", f"{beyond:,}", name, layer.limit)
    return weights


def _split_off_factor(new: Architecture, table: Table, weights: Weights) -> None:
    """Move to the factoriser what exceeds the features' limit, so that the sum stays exactly what it was."""
    factor = torch.from_numpy(table.factor).long()
    total, limit = weights[table.weight], new.trained_layers[table.weight].limit
    excess = total - total.clamp(-limit, limit)
    shared = torch.zeros(new.trained_layers[table.factor_weight].shape)
    if excess.any():
        spread = factor[:, None].expand_as(total)
        shared = shared.scatter_reduce(0, spread, excess, "amax") + shared.scatter_reduce(0, spread, excess, "amin")
        weights[table.weight] = total - shared[factor]
    weights[table.factor_weight] = shared
