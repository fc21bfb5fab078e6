"""What the training loop needs from a backend, and what it gives one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from chesseval.config.optim import OptimConfig
from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.model.architecture import Architecture
from chesseval.model.loss import CustomLoss, Totals
from chesseval.model.tensors import Weights
from chesseval.optim.base import OptimiserState
from chesseval.runtime.jit import Array


class Ranks(Protocol):
    """The processes that train together, as seen from one of them."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def threads(self) -> int: ...

    def add_up(self, *tensors: Tensor) -> None: ...

    def start_adding_up(self, tensor: Tensor) -> Callable[[], None]: ...

    def anyone(self, flag: bool) -> bool: ...

    def alone(self) -> "Ranks": ...


@dataclass(frozen=True)
class Setup:
    architecture: Architecture
    loss: LossConfig
    optim: OptimConfig
    batch_size: int  # rows on this rank
    world: Ranks
    seed: int = 0
    graphs: bool = True  # whether steps on a GPU may be recorded and replayed
    before_capture: Callable[[], None] = lambda: None  # waits for other threads' work on the GPU
    gradient_sampling: float = 0.0  # see `backends.cpu.sampling`; other backends use every row

    @property
    def runs_user_code(self) -> bool:
        return bool(self.architecture.config.custom_class or self.loss._target_ or self.optim._target_)


class Step(NamedTuple):
    """What the schedules say for one step."""

    lr: float
    result_weight: float | Tensor = 0.0  # for all rows, or [B, 1]
    settling: bool = False  # see `optim.schedule.is_settling`
    number: int = 0


class BackendState(NamedTuple):
    weights: Weights
    optimiser: OptimiserState | None = None  # None before the first step
    loss: Weights | None = None  # the tensors of a user's loss


class Backend(Protocol):
    name: str
    custom_loss: CustomLoss | None
    score: Callable[[Array], Array] | None  # centipawns for White, where that is cheaper than a copy of the weights

    def step(self, batch: Batch, step: Step) -> None:
        """Take one step on the mean loss of all ranks' labelled rows."""

    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        """Return the gradient that `step` would use, on average."""

    def take_totals(self) -> Callable[[], Totals]:
        """Return a function that gives all ranks' losses since the last call. Only it waits for the device."""

    def weights(self) -> Weights:
        """Return a copy of the weights, on the backend's device."""

    def state(self) -> BackendState:
        """Return a copy of the weights and of the optimiser's and the loss's state, on the backend's device."""
