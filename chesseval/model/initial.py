"""The weights that a run starts from."""

import torch

from chesseval.model.architecture import Architecture
from chesseval.model.custom import fresh_net
from chesseval.model.tensors import BIAS, Weights

_PIECE_CP = (100, 310, 330, 500, 950, 0)


def initial_first_layer(architecture: Architecture, generator: torch.Generator | None = None) -> Weights:
    """Return random piece-square rows, with all king buckets alike. The other blocks start at 0."""
    layers = architecture.first_layers | architecture.factorisers
    weights = {name: torch.zeros(layer.shape) for name, layer in layers.items()}
    weights.get("factor_weight", weights["feature_weight"]).normal_(std=0.05, generator=generator)
    weights[BIAS].fill_(0.1)
    return weights


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    """Return random weights, with all output buckets alike. A PSQT starts as the pieces' usual values."""
    generator = torch.Generator().manual_seed(seed)
    first = initial_first_layer(architecture, generator)
    if not architecture.built_in_head:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return fresh_net(architecture, first).weights()
    layers, head = architecture.trained_layers, architecture.head
    weights = {name: first[name] if name in first else torch.zeros(layer.shape) for name, layer in layers.items()}
    for dense in head.dense:
        shape = layers[dense.weight].shape
        weights[dense.weight][:] = (2 * torch.rand(shape[1:], generator=generator) - 1) / shape[-1] ** 0.5
        weights[dense.bias].fill_(0 if dense is head.dense[-1] else 0.25)
    if head.psqt:
        values = torch.tensor([*_PIECE_CP, *(-cp for cp in _PIECE_CP)]) / architecture.config.cp_per_output
        table = torch.from_numpy(architecture.features.index).long()
        weights["psqt"][table[table >= 0]] = values[None, :, None].expand(table.shape)[table >= 0][:, None]
    for name, layer in layers.items():
        weights[name].clamp_(-layer.limit, layer.limit)
    return weights
