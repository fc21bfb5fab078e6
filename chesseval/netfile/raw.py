"""bullet's `raw.bin`: float32 tensors end to end, as it trains them. Each matrix is [input][bucket][output]."""

from pathlib import Path

import numpy as np
import torch

from chesseval.errors import NetError
from chesseval.model.architecture import Architecture
from chesseval.model.tensors import Weights
from chesseval.netfile.layout import fitting_advice, fitting_width
from chesseval.netfile.sidecar import sidecar_path


def is_raw(path: Path, content: bytes) -> bool:
    """Say whether a file holds floats. Small integers, taken for floats, are nearly all tiny, huge or NaN."""
    if len(content) % 4 or sidecar_path(path).exists():
        return False
    with np.errstate(invalid="ignore"):
        sizes = np.abs(np.frombuffer(content, "<f4")[: 1 << 18])
        return bool(np.count_nonzero((sizes > 1e-12) & (sizes < 1e3)) > 0.8 * np.count_nonzero(sizes))


def read_raw(path: Path, content: bytes, architecture: Architecture) -> Weights:
    values = torch.from_numpy(np.frombuffer(content, "<f4").copy())
    architecture.require_built_in()
    if architecture.weight_count != len(values):
        others = (fitting_width(architecture, len(content), raw=True, output_buckets=n) for n in (1, 2, 4, 8, 16))
        fitting = filter(None, others)
        keys = [f"model.hidden={x.config.hidden} model.output_buckets={x.config.output_buckets}" for x in fitting]
        problem = f"{path} holds {len(values):,} floats, but {architecture} has {architecture.weight_count:,}"
        raise NetError(f"{problem}; {fitting_advice(keys)}")
    if not values.isfinite().all():
        raise NetError(f"{path} holds weights that are not finite")
    weights = {name: torch.zeros(layer.shape) for name, layer in architecture.trained_layers.items()}
    parts = values.split([layer.size for layer in architecture.layers.values()])
    for (name, layer), part in zip(architecture.layers.items(), parts, strict=True):
        stored = part.view(layer.shape[-1], -1).T if layer.matrix else part
        weights[name] = stored.reshape(layer.shape).clone(memory_format=torch.contiguous_format)
    return weights
