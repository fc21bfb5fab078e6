"""The first layer on the kernels of whichever device it is on, as an ordinary module."""

import warnings
from typing import Any

from torch import Tensor

from chesseval.backends.cpu.sums import cpu_kernels
from chesseval.backends.devices import triton_problem
from chesseval.config.checks import build
from chesseval.config.model import ModelConfig
from chesseval.errors import ConfigError
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import FirstLayer
from chesseval.model.initial import initial_first_layer

_KEYS = ("perspectives", "mirror", "king_buckets", "factoriser", "features", "piece_square", "qa", "merged_kings")


def device_kernels(layer: FirstLayer, boards: Tensor) -> tuple[Tensor, Tensor | None]:
    if boards.device.type == "cpu":
        return cpu_kernels(layer, boards)
    if boards.is_cuda and not triton_problem(boards.device):
        from chesseval.backends.cuda.modules import triton_kernels

        return triton_kernels(layer, boards)
    if boards.is_cuda:
        problem = triton_problem(boards.device)
        warnings.warn(f"the first layer runs in plain PyTorch, and slowly: {problem}", stacklevel=1)
    features = layer.inputs(boards)[0]
    return layer.accumulators(features), features


class FeatureTransformer(FirstLayer):
    """The sparse first layer: `layer(batch)` is [B, 2, hidden], the side to move first, and not yet activated.

    `inputs` and `options` are the `model` keys of the same names. An item of `inputs` may also be a block itself, or
    its class. The weights are rounded to multiples of 1 / `qa`, and the gradient passes straight through.
    """

    def __init__(self, hidden: int = ModelConfig.hidden, inputs: Any = (), **options: Any) -> None:
        if unknown := sorted(options.keys() - _KEYS):
            known = ", ".join(_KEYS)
            raise ConfigError(f"FeatureTransformer has no option {unknown[0]}; it has hidden, inputs, {known}")
        blocks = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        architecture = Architecture.of(build(ModelConfig, {"hidden": hidden, "inputs": blocks, **options}))
        super().__init__(architecture, initial_first_layer(architecture))
        self.kernels = device_kernels
