"""A training run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from chesseval.config.checks import build, one_of, positive, within
from chesseval.config.data import FILTERS, DataConfig, Filter, as_filter
from chesseval.config.model import ModelConfig
from chesseval.config.targets import Replaceable


@dataclass
class LossConfig(Replaceable):
    kind: str = "squared"
    power: float = 2.5
    scale: float = 400.0
    result_weight: float = 0.0
    result_weight_end: float | None = None

    SHARED = ("scale",)

    def __post_init__(self) -> None:
        one_of("loss.kind", self.kind, ("squared", "power", "cross_entropy"))
        within("loss.power", self.power, 1, 8)
        positive("loss.scale", self.scale)
        within("loss.result_weight", self.result_weight, 0, 1)
        within("loss.result_weight_end", self.result_weight_end, 0, 1)

    def result_weight_at(self, progress: float) -> float:
        """The weight of the game result when `progress` (0 to 1) of the run is done."""
        end = self.result_weight if self.result_weight_end is None else self.result_weight_end
        return self.result_weight + (end - self.result_weight) * progress


@dataclass
class OptimConfig(Replaceable):
    lr: float = 0.006
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.1
    average: float = 0.0

    SHARED = ("average",)

    def __post_init__(self) -> None:
        within("optim.lr", self.lr, 0)
        within("optim.beta1", self.beta1, 0, 0.9999)
        within("optim.beta2", self.beta2, 0, 0.999999)
        positive("optim.eps", self.eps)
        within("optim.weight_decay", self.weight_decay, 0, 10)
        within("optim.average", self.average, 0, 0.999999)


@dataclass
class ScheduleConfig:
    kind: str = "cosine"
    warmup: float = 0.02
    final: float = 0.002
    factor: float = 0.1
    drops: list[float] = field(default_factory=lambda: [0.6, 0.85])
    patience: int = 3
    settle: float = 0.25

    def __post_init__(self) -> None:
        one_of("schedule.kind", self.kind, ("cosine", "step", "one_cycle", "plateau", "constant"))
        within("schedule.warmup", self.warmup, 0, 0.99)
        within("schedule.settle", self.settle, 0, 1)
        within("schedule.final", self.final, 0, 1)
        within("schedule.factor", self.factor, 0, 1)
        within("schedule.patience", self.patience, 1)
        for drop in self.drops:
            within("each of schedule.drops", drop, 0, 1)


@dataclass
class TrainConfig:
    steps: int | None = None
    epochs: int = 20
    batch_size: int = 4096
    backend: str = "auto"
    log_every: int = 20
    val_every: int = 1000
    checkpoint_every: int = 1000
    keep_checkpoints: int = 5
    keep_every: int | None = None
    early_stopping: int | None = None
    centre: bool = True
    dashboard: bool = True
    progress_bar: bool = True
    timeout: float = 600.0

    def __post_init__(self) -> None:
        within("train.steps", self.steps, 0)
        within("train.batch_size", self.batch_size, 1, 2**22)
        within("train.keep_checkpoints", self.keep_checkpoints, 0)
        one_of("train.backend", self.backend, ("auto", "reference"))
        positive("train.timeout", self.timeout)
        for key in ("epochs", "log_every", "val_every", "checkpoint_every", "keep_every", "early_stopping"):
            within(f"train.{key}", getattr(self, key), 1)

    def due(self, step: int, last: bool) -> set[str]:
        """Which of log, val and checkpoint follow this step."""
        periods = {"log": self.log_every, "val": self.val_every, "checkpoint": self.checkpoint_every}
        kept = {"checkpoint"} if self.keep_every and step % self.keep_every == 0 else set()
        return kept | {task for task, period in periods.items() if last or step % period == 0}


@dataclass
class EloConfig:
    opponent: str | None = None
    games: int = 200
    nodes: int = 2000
    book: str | None = None

    def __post_init__(self) -> None:
        within("elo.games", self.games, 2)
        within("elo.nodes", self.nodes, 1)


@dataclass
class Config:
    data: DataConfig = field(default_factory=DataConfig)
    filter: Filter = field(default_factory=lambda: replace(FILTERS["quiet"]))
    val_filter: Any = None
    test_filter: Any = None
    predict_filter: Any = None
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    elo: EloConfig = field(default_factory=EloConfig)
    device: str = "auto"
    threads: int | None = None
    seed: int = 0
    run_dir: str | None = None
    resume: str | None = None
    init_from: str | None = None
    trust_code: bool = False

    def __post_init__(self) -> None:
        one_of("device", self.device, ("auto", "cpu", "cuda", "mps"))
        within("threads", self.threads, 1, 1024)
        within("seed", self.seed, 0, 2**63 - 1)
        for spec in (self.val_filter, self.test_filter, self.predict_filter):
            as_filter(spec)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Config":
        """The inverse of `dataclasses.asdict`. Absent keys take their defaults."""
        return build(cls, values)
