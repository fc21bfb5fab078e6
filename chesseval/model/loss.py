"""The loss, as sums and counts, so that batches and ranks add up exactly whichever labels their rows lack."""

import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.errors import ConfigError
from chesseval.model.custom import module_of


class Totals(NamedTuple):
    loss: float
    cp_loss: float
    result_loss: float
    rows: float  # with either label
    cp_rows: float
    result_rows: float

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Totals":
        return cls(*map(float, values))

    def means(self) -> dict[str, float | None]:
        """None for a loss that no row has a label for."""
        return {name: self[i] / self[i + 3] if self[i + 3] else None for i, name in enumerate(self._fields[:3])}


def steepest_slope(config: LossConfig) -> float:
    """The most that a row's loss can change for each unit of its logit."""
    power = config.power if config.kind == "power" else 2
    p = power / (power + 1)  # where, with a target of 0, power * p**power * (1 - p) peaks
    return 1.0 if config.kind == "cross_entropy" else power * p**power * (1 - p)


def loss_totals(predicted: Tensor, cp: Tensor, result: Tensor, config: LossConfig, weight: float | Tensor) -> Tensor:
    """`Totals` as a tensor, from centipawns and labels for White. `weight` is the result's."""
    has_cp, has_result = ~cp.isnan(), ~result.isnan()
    labelled = has_cp | has_result
    logit = predicted / config.scale
    p, by_score, result = logit.sigmoid(), (cp.nan_to_num() / config.scale).sigmoid(), result.nan_to_num()
    target = torch.where(has_cp, by_score + weight * has_result * (result - by_score), result)
    if config.kind == "cross_entropy":
        losses = functional.binary_cross_entropy_with_logits(logit, target, reduction="none")
    else:
        losses = (p - target).abs() ** (config.power if config.kind == "power" else 2)
    masks = torch.stack([labelled, has_cp, has_result]).flatten(1)
    terms = torch.stack([losses, (p - by_score).square(), (p - result).square()]).flatten(1)
    return torch.cat([(terms * masks).sum(dim=1), masks.sum(dim=1)])


class CustomLoss(nn.Module):
    """A user's loss. It is taken to be a mean over the batch."""

    def __init__(self, config: LossConfig) -> None:
        super().__init__()
        self.name, self.module = config._target_, module_of(config)
        arguments = inspect.signature(self.module.forward).parameters.values()
        self.takes_outputs = sum(argument.kind == argument.POSITIONAL_OR_KEYWORD for argument in arguments) > 2

    def forward(self, predicted: Tensor, batch: Batch, outputs: dict[str, Tensor]) -> Tensor:
        loss = self.module(predicted, batch, outputs) if self.takes_outputs else self.module(predicted, batch)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise ConfigError(f"{self.name} must return a tensor with one number, not {found}")
        return loss.reshape(())
