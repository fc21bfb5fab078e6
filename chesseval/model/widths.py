"""Where a narrow net's weights lie in a wider net of the same description."""

import numpy as np

from chesseval.errors import ConfigError
from chesseval.model.architecture import Architecture
from chesseval.model.dense import Dense
from chesseval.model.head import Head
from chesseval.model.operations import Arrange, Operation, Product, Sum
from chesseval.runtime.jit import Array


def _input_labels(head: Head, units: Array) -> dict[str, Array]:
    """Give each input of each dense layer a number that tells which of `units` it comes from, and how."""
    inputs: dict[str, Array] = {}

    def label(operation: Operation, *values: Array) -> Array:
        if isinstance(operation, Dense):
            inputs[operation.weight] = values[0]
        if isinstance(operation, Dense) or not values:
            return np.arange(operation.width, dtype=object)
        if isinstance(operation, Arrange):
            runs = operation.runs
            return np.hstack([values[run.input][run.start :][: run.length] * len(values) + run.input for run in runs])
        if isinstance(operation, Product | Sum):
            return values[0] * 1_000_003 % (1 << 61) + values[1]
        return values[0]

    views = head.accumulators.views
    head.walk({head.accumulators: (np.arange(views)[:, None] + views * units).ravel().astype(object)}, label)
    return inputs


def columns_in(narrow: Architecture, wide: Architecture) -> dict[str, Array]:
    """Find the narrow net's entries in the wide net's, for each tensor whose last axis depends on the width.

    Where unit j is paired with unit j + N/2, each half is padded on its own.
    """
    used, available = narrow.config.hidden, wide.config.hidden
    wanted = _input_labels(wide.head, np.arange(available))
    part_counts = (1, 2) if used % 2 == available % 2 == 0 else (1,)
    for parts in part_counts:
        units = np.arange(available).reshape(parts, -1)[:, : used // parts].ravel()
        labels = _input_labels(narrow.head, units)
        places = {name: {label: at for at, label in enumerate(wanted[name])} for name in wanted}
        if all(label in places[name] for name in labels for label in labels[name]):
            columns = {name: np.array([places[name][label] for label in labels[name]]) for name in labels}
            return columns | dict.fromkeys(narrow.first_layers, units)
    raise ConfigError(f"this head at width {used} is not a part of the same head at width {available}")
