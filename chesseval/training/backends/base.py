"""What the training loop needs from a backend."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from chesseval.config.run import LossConfig, OptimConfig
from chesseval.data.batch import Batch
from chesseval.model.architecture import Architecture
from chesseval.model.loss import Totals
from chesseval.model.network import Weights
from chesseval.training.world import World


@dataclass(frozen=True)
class Setup:
    architecture: Architecture
    loss: LossConfig
    optim: OptimConfig
    batch_size: int  # this rank's
    world: World


class State(NamedTuple):
    """Weights and AdamW's moments, each in the layout of `Network`, so that any backend can resume any other."""

    weights: Weights
    mean: Weights
    square: Weights
    steps: int

    @classmethod
    def fresh(cls, weights: Weights) -> "State":
        zeros = {name: torch.zeros(()).expand_as(values) for name, values in weights.items()}
        return cls(weights, zeros, zeros, 0)


class Backend(Protocol):
    name: str
    seconds: dict[str, float]  # spent in each phase of a step, where the backend can tell

    def step(self, batch: Batch, lr: float, result_weight: float) -> None:
        """Take one step on the mean loss of all ranks' labelled rows."""

    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        """The gradient that `step` would use."""

    def take_totals(self) -> Totals:
        """The losses of all ranks since the last call."""

    def weights(self) -> Weights: ...

    def state(self) -> State: ...
