"""marlinflow's JSON nets: float weights under PyTorch's names, `ft` for the first layer and `out` for the last.

Its HalfKA is a king bucket for each square, and its HalfKP the same without rows for the kings. Their factoriser is
`fft`. The first layer is stored [unit][row] by the plain models, and [row][unit] by those for CUDA.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from chesseval.config.model import ModelConfig
from chesseval.errors import NetError
from chesseval.model.architecture import Architecture
from chesseval.model.tensors import BIAS, Weights
from chesseval.runtime.jit import Array

_PLAIN, _HALF_KP, _HALF_KA = 768, 64 * 640, 64 * 768  # rows
_NEEDED = {"ft.weight", "ft.bias", "out.weight", "out.bias"}
_FACTORISER = {"fft.weight", "fft.bias"}


def is_json(content: bytes) -> bool:
    return b"\0" not in content[:256] and content[:256].lstrip(b"\xef\xbb\xbf \t\r\n{").startswith(b'"')


def _by_row(weight: Array, hidden: int) -> Array:
    return weight.T if len(weight) == hidden else weight  # A square matrix is taken for the plain model's.


def _tensors(path: Path, content: bytes) -> dict[str, Array]:
    try:
        stored: dict[str, Any] = dict(json.loads(content))
    except (ValueError, RecursionError) as error:
        raise NetError(f"{path} begins as JSON, but is damaged or holds several documents: {error}") from None
    if "architecture" in stored and "sha256" in stored:
        raise NetError(f"{path} is a net's sidecar; give the net, {path.with_suffix('')}")
    if stored.keys() not in (_NEEDED, _NEEDED | _FACTORISER):
        keys = ", ".join(map(repr, list(stored)[:8]))[:200]
        raise NetError(f"{path} is JSON with the keys {keys}, but a net of marlinflow has {', '.join(sorted(_NEEDED))}")
    try:
        return {name: np.array(values, np.float32) for name, values in stored.items()}
    except (ValueError, TypeError):
        raise NetError(f"{path}: the weights are not all numbers, in rows of one length") from None


class MarlinflowNet:
    def __init__(self, path: Path, content: bytes) -> None:
        tensors = _tensors(path, content)
        self._bias, self._out = tensors["ft.bias"], (tensors["out.weight"], tensors["out.bias"])
        hidden = self._bias.size
        table = _by_row(np.atleast_2d(tensors["ft.weight"]), hidden)
        fits = table.shape in [(rows, hidden) for rows in (_PLAIN, _HALF_KP, _HALF_KA)]
        if not fits or [x.size for x in self._out] != [2 * hidden, 1]:
            shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in tensors.items())
            raise NetError(f"{path} has {shapes}; only marlinflow's 768, HalfKP and HalfKA nets with two views import")
        buckets = 1 if len(table) == _PLAIN else 64
        table = table.reshape(buckets, -1, hidden)
        if "fft.weight" in tensors:
            table, self._bias = table + _by_row(tensors["fft.weight"], hidden), self._bias + tensors["fft.bias"]
        sides = table.reshape(buckets, 2, -1, hidden)
        self._table = np.pad(sides, [(0, 0), (0, 0), (0, 384 - sides.shape[2]), (0, 0)]).reshape(-1, hidden)
        self._shape: dict[str, Any] = {"hidden": hidden, "king_buckets": list(range(64)) if buckets > 1 else None}

    def config(self, given: ModelConfig) -> ModelConfig:
        """Return the user's keys with the shape that the file shows."""
        return replace(given, **self._shape)

    def weights(self, path: Path, architecture: Architecture) -> Weights:
        stored = {"feature_weight": self._table, BIAS: self._bias, "out_weight": self._out[0], "out_bias": self._out[1]}
        if {name: x.size for name, x in stored.items()} != {name: x.size for name, x in architecture.layers.items()}:
            raise NetError(f"{path} is a net of marlinflow, which does not fit {architecture}; leave the overrides out")
        weights = {name: torch.zeros(layer.shape) for name, layer in architecture.trained_layers.items()}
        return weights | {name: torch.tensor(x).reshape(weights[name].shape) for name, x in stored.items()}
