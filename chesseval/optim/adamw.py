"""AdamW, as every backend does it.

It is lazy in an input block's table (`Layer.sparse`): a row that no position of the batch has keeps its weights and its
moments through that step, and so is not decayed. All else takes every step. In PyTorch such a row is known by a
gradient that is all zeros.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from chesseval.config.run import OptimConfig
from chesseval.model.tensors import Layer, Weights
from chesseval.optim.base import OptimiserState

KIND = "adamw"


class Factors(NamedTuple):
    """With these, a step is `weight * keep - rate * mean / (sqrt(square) + eps)`."""

    rate: float
    eps: float
    keep: float


def factors(config: OptimConfig, layer: Layer, lr: float, steps: int) -> Factors:
    """`steps` counts this one."""
    lr, root = lr * layer.lr, math.sqrt(1 - config.beta2**steps)
    decay = config.weight_decay if layer.weight_decay is None else layer.weight_decay
    return Factors(lr * root / (1 - config.beta1**steps), config.eps * root, 1 - lr * decay)


def packed(mean: Weights, square: Weights, steps: int) -> OptimiserState:
    """The moments have the names and shapes of the weights, so that any backend can resume any other."""
    return {"kind": KIND, "mean": mean, "square": square, "steps": steps}


class AdamW:
    def __init__(
        self, parameters: Weights, layers: Mapping[str, Layer], config: OptimConfig, state: OptimiserState | None
    ) -> None:
        self.parameters, self.config, self._steps = parameters, config, state["steps"] if state else 0
        self.layers = {name: layers.get(name, Layer(values.shape)) for name, values in parameters.items()}
        self.mean, self.square = ({name: torch.zeros_like(parameters[name]) for name in parameters} for _ in range(2))
        for key, moments in (("mean", self.mean), ("square", self.square)) if state else ():
            for name in moments.keys() & state[key].keys():  # type: ignore[index]
                moments[name].copy_(state[key][name])  # type: ignore[index]
        self.factors = torch.zeros(len(parameters), len(Factors._fields))

    def prepare(self, lr: float) -> None:
        self._steps += 1
        self.factors = torch.tensor([factors(self.config, layer, lr, self._steps) for layer in self.layers.values()])

    @torch.no_grad()
    def step(self) -> None:
        for number, (name, weight) in enumerate(self.parameters.items()):
            if weight.grad is not None:
                self.update(
                    number, self.layers[name], weight, weight.grad.to_dense(), self.mean[name], self.square[name]
                )

    def update(self, number: int, layer: Layer, weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> None:
        (rate, eps, keep), whole = self.factors[number].tolist(), (weight, mean, square)
        if layer.sparse:
            rows = grad.any(dim=1).nonzero()[:, 0]
            weight, grad, mean, square = (tensor.index_select(0, rows) for tensor in (weight, grad, mean, square))
        mean.lerp_(grad, 1 - self.config.beta1)
        square.mul_(self.config.beta2).addcmul_(grad, grad, value=1 - self.config.beta2)
        weight.mul_(keep).addcdiv_(mean, square.sqrt().add_(eps), value=-rate).clamp_(-layer.limit, layer.limit)
        for target, part in zip(whole, (weight, mean, square), strict=True) if layer.sparse else ():
            target.index_copy_(0, rows, part)

    def state(self) -> OptimiserState:
        mean, square = ({name: x.clone() for name, x in part.items()} for part in (self.mean, self.square))
        return packed(mean, square, self._steps)
