"""The size of a net's scores, and changing it in the weights."""

from collections.abc import Iterator

import numpy as np
import torch

from chesseval.model.architecture import Architecture
from chesseval.model.dense import Dense
from chesseval.model.operations import Arrange, Operation, Psqt, Rescale, Sum
from chesseval.model.tensors import Weights
from chesseval.runtime.jit import Array


def typical_size(scores: Array) -> float:
    """Return the mean size of the middle half, since evaluations differ most in how they score won positions."""
    sizes = np.sort(np.abs(scores))
    return float(sizes[len(sizes) // 4 : len(sizes) - len(sizes) // 4].mean())


def _terms(value: Operation, unit: int) -> Iterator[tuple[Operation, int]]:
    """Yield the units that this one is a weighted sum of."""
    if isinstance(value, Sum | Rescale):
        for term in value.inputs:
            yield from _terms(term, unit)
    elif isinstance(value, Arrange):
        run = next(run for run in value.runs if run.to <= unit < run.to + run.length)
        yield from _terms(value.inputs[run.input], run.start + unit - run.to)
    else:
        yield value, unit


def multiplied(architecture: Architecture, weights: Weights, factor: float) -> Weights:
    """Multiply the weights that the score is linear in. The result falls short where a weight meets its limit."""
    layers, weights = architecture.layers, dict(weights)

    def multiply(name: str, by: torch.Tensor) -> None:
        values = (weights[name].reshape(*by.shape[:-1], -1) * by).reshape(weights[name].shape)
        weights[name] = values.clamp(-layers[name].limit, layers[name].limit)

    for value, unit in set(_terms(architecture.head.output, 0)):
        if isinstance(value, Psqt):
            for table in architecture.tables:
                multiply(table.psqt, torch.tensor([factor]))
        elif isinstance(value, Dense):
            by_unit = torch.ones(architecture.config.output_buckets, value.width, 1)
            by_unit[:, unit] = factor
            multiply(value.weight, by_unit)
            multiply(value.bias, by_unit)
    return weights
