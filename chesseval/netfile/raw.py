"""bullet's `raw.bin`: float32 tensors end to end, as it trains them. Each matrix is [input][bucket][output]."""

import math
from pathlib import Path

import numpy as np
import torch

from chesseval.errors import ConfigError, NetError
from chesseval.model.architecture import Architecture
from chesseval.model.tensors import Weights
from chesseval.netfile.layout import at_width
from chesseval.netfile.sidecar import sidecar_path


def is_raw(path: Path, content: bytes) -> bool:
    """Small integers, taken for floats, are nearly all tiny, huge or NaN."""
    if len(content) % 4 or sidecar_path(path).exists():
        return False
    with np.errstate(invalid="ignore"):
        sizes = np.abs(np.frombuffer(content, "<f4")[: 1 << 18])
        return bool(np.count_nonzero((sizes > 1e-12) & (sizes < 1e3)) > 0.8 * np.count_nonzero(sizes))


def float_count(architecture: Architecture) -> int:
    return sum(math.prod(layer.shape) for layer in architecture.layers.values())


def fitting_raw_width(architecture: Architecture, count: int, **changes: int) -> Architecture | None:
    try:
        two, four = (float_count(at_width(architecture, hidden, **changes)) for hidden in (2, 4))
        found = at_width(architecture, 2 + 2 * (count - two) // (four - two), **changes)
    except ConfigError:
        return None
    return found if float_count(found) == count else None


def read_raw(path: Path, content: bytes, architecture: Architecture) -> Weights:
    values = torch.from_numpy(np.frombuffer(content, "<f4").copy())
    architecture.require_description()
    if float_count(architecture) != len(values):
        others = (fitting_raw_width(architecture, len(values), output_buckets=count) for count in (1, 2, 4, 8, 16))
        fitting = filter(None, others)
        keys = [f"model.hidden={x.config.hidden} model.output_buckets={x.config.output_buckets}" for x in fitting]
        advice = f"{' or '.join(keys)} would fit" if keys else "no width fits these inputs; check model.king_buckets"
        raise NetError(
            f"{path} holds {len(values):,} floats, but {architecture} has {float_count(architecture):,}; {advice}"
        )
    if not values.isfinite().all():
        raise NetError(f"{path} holds weights that are not finite")
    weights = {name: torch.zeros(layer.shape) for name, layer in architecture.trained_layers.items()}
    parts = values.split([math.prod(layer.shape) for layer in architecture.layers.values()])
    for (name, layer), part in zip(architecture.layers.items(), parts, strict=True):
        stored = part.view(layer.shape[-1], -1).T if layer.matrix else part
        weights[name] = stored.reshape(layer.shape).clone(memory_format=torch.contiguous_format)
    return weights
