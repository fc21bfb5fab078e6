"""AdamW, as every backend does it, and the two optimisers that are built on it.

It is lazy in an input block's table (`Layer.sparse`): a row that no position of the batch has keeps its weights and its
moments through that step, and so is not decayed. All else takes every step. In PyTorch such a row is known by a
gradient that is all zeros.

Ranger rectifies the learning rate (RAdam), and every few steps goes back halfway to where it was (Lookahead). SOAP
takes over the step of the head's matrices. All three keep the same moments, so a run can change from one to another.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from chesseval.config.optim import OptimConfig
from chesseval.model.tensors import Layer, Weights
from chesseval.optim.base import OptimiserState
from chesseval.optim.soap import Soap, takes_soap

KIND = "adamw"
LOOKAHEAD_EVERY, LOOKAHEAD_SHARE = 6, 0.5
_HUGE_EPS = 2.0**20  # an eps beside which the second moment does not count


class Factors(NamedTuple):
    """The numbers of one step, which gives `weight * keep - rate * mean / (sqrt(square) + eps)`."""

    rate: float
    eps: float
    keep: float


def factors(config: OptimConfig, layer: Layer, lr: float, steps: int) -> Factors:
    """Return a tensor's factors for one step. `steps` is the number of steps taken, this one included."""
    lr *= layer.lr
    root = math.sqrt(1 - config.beta2**steps)
    decay = config.weight_decay if layer.weight_decay is None else layer.weight_decay
    rate, eps, keep = lr / (1 - config.beta1**steps), config.eps * root, 1 - lr * decay
    if config.kind == "ranger":
        most = 2 / (1 - config.beta2) - 1
        samples = most - 2 * steps * config.beta2**steps / (1 - config.beta2**steps)
        if samples <= 5:
            return Factors(rate * _HUGE_EPS, _HUGE_EPS, keep)
        rate *= math.sqrt((samples - 4) * (samples - 2) * most / ((most - 4) * (most - 2) * samples))
        eps = config.eps
    return Factors(0.0 if takes_soap(config, layer) else rate * root, eps, keep)


def looks_ahead(config: OptimConfig, steps: int) -> bool:
    """Return whether step number `steps`, counted from 1, ends by going back towards the slow weights."""
    return config.kind == "ranger" and steps % LOOKAHEAD_EVERY == 0


def packed(mean: Weights, square: Weights, steps: int, **others: Any) -> OptimiserState:
    """Return the state for a checkpoint. `others` are Ranger's `slow` weights and the state of `soap`, by tensor, and
    the `typical_gradient` of `backends.cpu.sampling`.

    The moments have the names and shapes of the weights, so that any backend can resume any other.
    """
    return {"kind": KIND, "mean": mean, "square": square, "steps": steps} | {k: x for k, x in others.items() if x}


class AdamW:
    def __init__(
        self, parameters: Weights, layers: Mapping[str, Layer], config: OptimConfig, state: OptimiserState | None
    ) -> None:
        state = state or packed({}, {}, 0)
        self.parameters, self.config = parameters, config
        self._steps = state["steps"]
        self.layers = {name: layers[name] for name in parameters}
        self.mean, self.square = ({name: torch.zeros_like(parameters[name]) for name in parameters} for _ in range(2))
        for key, moments in (("mean", self.mean), ("square", self.square)):
            for name in moments.keys() & state[key].keys():
                moments[name].copy_(state[key][name])
        self.factors = torch.zeros(len(parameters), len(Factors._fields))
        device = next(iter(parameters.values()), self.factors).device
        self._soap = Soap(self.layers, config, device, state.get("soap", {}))
        slow = state.get("slow", {})
        followed = parameters if config.kind == "ranger" else {}
        self._slow = {name: slow.get(name, x).detach().to(x.device, copy=True) for name, x in followed.items()}

    def prepare(self, lr: float) -> None:
        self._steps += 1
        each = [factors(self.config, layer, lr, self._steps) for layer in self.layers.values()]
        self.factors = torch.from_numpy(np.array(each, np.float32))  # `torch.tensor` takes longer, at every step
        for name in self._soap.names:
            if self.parameters[name].requires_grad:
                self._soap.prepare(name, lr)

    def mean_of(self, grad: Tensor) -> Tensor:
        return grad

    @torch.no_grad()
    def step(self) -> None:
        for number, (name, weight) in enumerate(self.parameters.items()):
            if weight.grad is not None:
                grad = weight.grad.to_dense()
                if name in self._soap.names:
                    weight.sub_(self._soap.step(name, self.mean_of(grad).float()))
                self.update(number, self.layers[name], weight, grad, self.mean[name], self.square[name])

    @torch.no_grad()
    def finish(self) -> None:
        if looks_ahead(self.config, self._steps):
            for name, slow in self._slow.items():
                weight = self.parameters[name]
                weight.copy_(slow.lerp_(weight, LOOKAHEAD_SHARE if weight.requires_grad else 1.0))

    def update(self, number: int, layer: Layer, weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> None:
        rate, eps, keep = self.factors[number].tolist()
        all_rows = weight, mean, square
        if layer.sparse:
            rows = grad.any(dim=1).nonzero()[:, 0]
            weight, grad, mean, square = (tensor.index_select(0, rows) for tensor in (weight, grad, mean, square))
        mean.lerp_(grad, 1 - self.config.beta1)
        square.mul_(self.config.beta2).addcmul_(grad, grad, value=1 - self.config.beta2)
        weight.mul_(keep).addcdiv_(mean, square.sqrt().add_(eps), value=-rate).clamp_(-layer.limit, layer.limit)
        if layer.sparse:
            for target, part in zip(all_rows, (weight, mean, square), strict=True):
                target.index_copy_(0, rows, part)

    def state(self) -> OptimiserState:
        parts = self.mean, self.square, self._slow
        mean, square, slow = ({name: x.clone() for name, x in part.items()} for part in parts)
        return packed(mean, square, self._steps, slow=slow, soap=self._soap.state())
