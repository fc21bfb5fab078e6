"""Keeping the range of a net that was trained elsewhere, and so was not held within our limits."""

from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import folded
from chesseval.model.tensors import Weights


def with_range_of(architecture: Architecture, weights: Weights) -> Architecture:
    """Return the architecture with `model.limits` raised for each tensor that goes beyond its limit."""
    reaches = {name: float(max(x.max(), -x.min())) for name, x in folded(architecture, weights).items()}
    beyond = {name: reach for name, reach in reaches.items() if reach > architecture.layers[name].limit * 1.0001}
    return architecture.with_limits(architecture.config.limits | beyond) if beyond else architecture
