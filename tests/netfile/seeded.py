"""Nets for the engines' presets that follow from a seed, whatever the machine."""

import numpy as np
import torch

from chesseval.config.model import NO_FAMILY
from chesseval.config.presets import families
from chesseval.netfile.checkpoint import Checkpoint
from tests.support import architecture_of

WIDTH = 16


def preset(name, file_width=None):
    """A `file_width` makes the file small, and no longer the engine's."""
    found = families()[name] | {"hidden": WIDTH}
    return found | {"family": NO_FAMILY, "file": found["file"] | {"width": file_width}} if file_width else found


def seeded_net(name, file_width=None):
    """A dense layer's weights use much of their range, and all activations are met from both sides."""
    architecture, rng = architecture_of(preset(name, file_width)), np.random.RandomState(1)
    weights = {layer: torch.zeros(spec.shape) for layer, spec in architecture.trained_layers.items()}
    for layer, spec in architecture.layers.items():
        if layer in architecture.first_layers:
            middle, reach = (0.4, 0.2) if layer == "feature_bias" else (0, 0.2 if layer == "feature_weight" else 0.08)
        elif "psqt" in layer:
            middle, reach = 0, 0.05
        else:
            middle, reach = (0.1, 0.3) if "bias" in layer else (0, 3.5 / spec.shape[-1] ** 0.5)
        values = middle + min(reach, spec.limit) * rng.randint(-1000, 1001, spec.shape, np.int16) / 1000
        weights[layer] = torch.from_numpy(values.astype("f4"))
    return Checkpoint(architecture, weights)
