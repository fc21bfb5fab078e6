"""The optimiser and the schedule of its learning rate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chesseval.config.checks import AUTO, OrAuto, build, number_or_auto, one_of, positive, within
from chesseval.config.targets import Replaceable
from chesseval.errors import ConfigError


@dataclass(frozen=True)
class TensorConfig:
    """None leaves a setting as the model has it."""

    lr: float | None = None  # a multiple of optim.lr
    weight_decay: float | None = None
    limit: float | None = None
    frozen: bool | None = None

    def __post_init__(self) -> None:
        within("a tensor's lr", self.lr, 0)
        within("a tensor's weight_decay", self.weight_decay, 0, 100)
        positive("a tensor's limit", self.limit)
        if not isinstance(self.frozen, bool | None):
            raise ConfigError(f"a tensor's frozen must be true or false, not {self.frozen!r}")


@dataclass(frozen=True)
class OptimConfig(Replaceable):
    lr: OrAuto = AUTO  # the highest learning rate
    beta1: float = 0.9  # the decay of the gradients' mean
    beta2: float = 0.999  # the decay of the squared gradients' mean
    eps: float = 1e-8  # added to the root of the squared gradients' mean
    weight_decay: OrAuto = AUTO  # each step shrinks a weight by this times its learning rate
    average: float = 0.0  # the decay per step of an average of the weights, which is validated and exported; 0: none
    kind: str = "adamw"  # adamw, ranger or soap
    # The output layer's weights are small integers, which are the finer the larger they grow.
    output_lr: float = 3.0  # the last dense layer's learning rate, as a multiple of its usual one
    output_decay: float = 0.0  # the last dense layer's decay, as a multiple of optim.weight_decay
    tensors: Any = None  # by name or pattern: lr, weight_decay, limit and frozen

    SHARED = ("average", "tensors")

    def __post_init__(self) -> None:
        if not self._target_:
            one_of("optim.kind", self.kind, ("adamw", "ranger", "soap"))
        _ = self.tensor_settings
        within("optim.lr", number_or_auto(self, "optim.lr", float), 0)
        for key in ("output_lr", "output_decay"):
            within(f"optim.{key}", getattr(self, key), 0)
        within("optim.beta1", self.beta1, 0, 0.9999)
        within("optim.beta2", self.beta2, 0, 0.999999)
        positive("optim.eps", self.eps)
        within("optim.weight_decay", number_or_auto(self, "optim.weight_decay", float), 0, 10)
        within("optim.average", self.average, 0, 0.999999)

    @property
    def tensor_settings(self) -> dict[str, TensorConfig]:
        given = {} if self.tensors is None else self.tensors
        if not isinstance(given, Mapping) or not all(isinstance(keys, Mapping) for keys in given.values()):
            raise ConfigError(f"optim.tensors is a mapping such as {{head:{{lr:2}}}}, not {self.tensors!r}")
        return {str(name): build(TensorConfig, keys, f"optim.tensors.{name}.") for name, keys in given.items()}


@dataclass(frozen=True)
class ScheduleConfig:
    kind: str = "cosine"  # cosine, linear, wsd, step, one_cycle, plateau or constant
    warmup: float = 0.02  # the share of the run over which the learning rate rises
    final: float = 0.002  # the last learning rate, as a multiple of optim.lr
    factor: float = 0.1  # what each drop of step and plateau multiplies the learning rate by
    drops: list[float] = field(default_factory=lambda: [0.6, 0.85])  # the shares of the run at which step drops
    patience: int = 3  # validations without a new best before plateau drops
    settle: float = 0.25  # the last share of the run, in which the head's integer weights stand still
    decay: float = 0.3  # the last share of the run, in which wsd falls

    def __post_init__(self) -> None:
        one_of("schedule.kind", self.kind, ("cosine", "linear", "wsd", "step", "one_cycle", "plateau", "constant"))
        within("schedule.decay", self.decay, 0, 1)
        within("schedule.warmup", self.warmup, 0, 0.99)
        within("schedule.settle", self.settle, 0, 1)
        within("schedule.final", self.final, 0, 1)
        within("schedule.factor", self.factor, 0, 1)
        within("schedule.patience", self.patience, 1)
        for drop in self.drops:
            within("each of schedule.drops", drop, 0, 1)
