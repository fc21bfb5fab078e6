"""What is known of each of a net's tensors: its shape, how an engine stores it, and how it is trained."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from chesseval.config.model import BlockConfig
from chesseval.runtime.jit import Array

INT16_MAX, INT32_MAX = 2**15 - 1, 2**31 - 1
DTYPES = {"int8": "i1", "int16": "<i2", "int32": "<i4", "float32": "<f4"}

BIAS = "feature_bias"

T = TypeVar("T")
Weights = dict[str, Tensor]


class Layer(NamedTuple):
    shape: tuple[int, ...]
    dtype: str = "<f4"  # as an engine stores it
    scale: float = 0.0  # stored = round(weight * scale); 0 for floats
    limit: float = math.inf  # training holds the weights within this
    rounded: bool = False  # a head's tensor that the float net rounds before using it, and that settles
    sparse: bool = False  # a row for each feature: see `optim.adamw`
    lr: float = 1.0  # a multiple of optim.lr
    weight_decay: float | None = None  # None: optim.weight_decay
    first: bool = False  # it belongs to the first layer
    output: bool = False  # it belongs to the last dense layer
    matrix: bool = False  # a dense layer's weights
    factoriser_of: str | None = None  # the table that it is added to
    frozen: bool = False

    @property
    def settles(self) -> bool:
        return self.rounded and not self.frozen

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Table(NamedTuple):
    """One input block's part of the first layer, and the names of its tensors."""

    weight: str
    factor_weight: str  # the factoriser's name, used if the table has a `factor`
    psqt: str  # the PSQT's name, used if the head has a PSQT
    rows: slice  # the table's place among the rows of all blocks
    most: int  # the most rows that one view can have active
    factor: Array | None  # int32 [row]: its row of the factoriser
    config: BlockConfig

    @property
    def size(self) -> int:
        return self.rows.stop - self.rows.start

    @property
    def dtype(self) -> str:
        return DTYPES[self.config.type or "int16"]


def largest(dtype: str) -> int:
    return int(np.iinfo(dtype).max)


def rounded(value: Tensor) -> Tensor:
    """Round to integers, with the gradient passed straight through."""
    return value.detach().round() + (value - value.detach()) if value.requires_grad else value.round()


def as_used(weight: Tensor, layer: Layer) -> Tensor:
    """Return a head's tensor as the float net uses it."""
    return rounded(weight * layer.scale) / layer.scale if layer.rounded else weight


def on_host(value: T) -> T:
    """Move tensors to the CPU, within mappings and named tuples too. Those that are there already are not copied."""
    moved: Any = value
    if isinstance(value, Tensor):
        moved = value.cpu()
    elif isinstance(value, dict):
        moved = {key: on_host(item) for key, item in value.items()}
    elif isinstance(value, tuple) and hasattr(value, "_make"):
        moved = value._make(map(on_host, value))
    return moved
