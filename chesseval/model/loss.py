"""The loss, as sums and counts, so that batches and ranks add up exactly whichever labels their rows lack."""

import inspect
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.config.data import Source
from chesseval.config.model import ModelConfig
from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.errors import ConfigError
from chesseval.model.custom import module_of
from chesseval.model.first_layer import first_view_is_black

MATE_UNITS, MATE_DECAY = 4000, 0.85  # for `win_rate`, a mate in n plies is worth MATE_UNITS * (1 + MATE_DECAY ** n)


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
        """Return the mean of each loss, or None for a loss that no row has a label for."""
        return {name: self[i] / self[i + 3] if self[i + 3] else None for i, name in enumerate(self._fields[:3])}


class ResultWeights:
    """Gives each row its result weight, where some sources have one of their own."""

    def __init__(self, sources: Sequence[Source], device: torch.device | None = None) -> None:
        own = [math.nan if source.result_weight is None else source.result_weight for source in sources]
        self._table = None if all(map(math.isnan, own)) else torch.tensor(own, dtype=torch.float32, device=device)

    def of(self, source: Tensor | None, shared: float) -> float | Tensor:
        """Return weights shaped like `source`, or just `shared` if all rows have that weight."""
        return shared if self._table is None or source is None else self._table.nan_to_num(shared)[source]


def largest_gradient(config: LossConfig) -> float:
    """Return the largest gradient that a row's loss can have with respect to its logit."""
    if config.kind == "win_rate":
        return config.power * config.scale * config.units_per_cp / config.prediction_scale / 4
    power = config.power if config.kind == "power" else 2
    p = power / (power + 1)  # where, with a target of 0, power * p**power * (1 - p) peaks
    return 1.0 if config.kind == "cross_entropy" else power * p**power * (1 - p)


def win_rate_terms(config: LossConfig) -> tuple[float, float, float, float]:
    """Return what kernels need: the units in a centipawn (0 for another loss), the offset and the two scales."""
    units_per_cp = config.units_per_cp if config.kind == "win_rate" else 0.0
    return units_per_cp, config.offset, config.prediction_scale, config.label_scale


def _win_rate(units: Tensor, offset: float, scale: float) -> Tensor:
    return (1 + ((units - offset) / scale).sigmoid() - ((-units - offset) / scale).sigmoid()) / 2


def _label_units(cp: Tensor, config: LossConfig) -> Tensor:
    mate = cp.sign() * MATE_UNITS * (1 + MATE_DECAY ** (MATE_CP - cp.abs()).clamp(min=0))
    return torch.where(cp.abs() >= MATE_THRESHOLD, mate, cp * config.units_per_cp)


def loss_totals(predicted: Tensor, cp: Tensor, result: Tensor, config: LossConfig, weight: float | Tensor) -> Tensor:
    """Return `Totals` as a tensor, from centipawns and labels for White. `weight` is the result's weight."""
    has_cp, has_result = ~cp.isnan(), ~result.isnan()
    labelled = has_cp | has_result
    logit = predicted / config.scale
    cp, result = cp.nan_to_num(), result.nan_to_num()
    p, by_score = logit.sigmoid(), (cp / config.scale).sigmoid()
    fitted, wanted = p, by_score
    if config.kind == "win_rate":
        fitted = _win_rate(predicted * config.units_per_cp, config.offset, config.prediction_scale)
        wanted = _win_rate(_label_units(cp, config), config.offset, config.label_scale)
    target = torch.where(has_cp, wanted + weight * has_result * (result - wanted), result)
    if config.kind == "cross_entropy":
        losses = functional.binary_cross_entropy_with_logits(logit, target, reduction="none")
    else:
        losses = (fitted - target).abs() ** (2 if config.kind == "squared" else config.power)
    masks = torch.stack([labelled, has_cp, has_result]).flatten(1)
    terms = torch.stack([losses, (p - by_score).square(), (p - result).square()]).flatten(1)
    return torch.cat([(terms * masks).sum(dim=1), masks.sum(dim=1)])


def outcome_losses(logits: Tensor, batch: Batch, views: int) -> Tensor:
    """Return the outcomes' cross-entropy [B], 0 without a result. A result of 0.75 is half a win, half a draw."""
    lead = (2 * batch.result - 1) * torch.where(first_view_is_black(batch.x, views), -1, 1)[:, None]
    shares = torch.cat([lead.clamp(min=0), 1 - lead.abs(), (-lead).clamp(min=0)], dim=1).nan_to_num()
    return -(shares * logits.log_softmax(dim=1)).sum(dim=1)


def side_losses(outputs: dict[str, Tensor], batch: Batch, config: LossConfig, model: ModelConfig) -> Tensor | float:
    """Return what training adds to the summed loss. It is left out of the loss that is logged."""
    total = config.activation_penalty * outputs["activations"].mean(dim=1).sum() if config.activation_penalty else 0.0
    if model.outcomes:
        return total + config.outcome_weight * outcome_losses(outputs["outcomes"], batch, model.views).sum()
    return total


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
