"""A training run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from chesseval.config.checks import AUTO, OrAuto, build, fill_in, integer, number_or_auto, one_of, positive, within
from chesseval.config.data import FILTERS, DataConfig, Filter, as_filter
from chesseval.config.model import ModelConfig
from chesseval.config.optim import OptimConfig, ScheduleConfig
from chesseval.config.stages import MAX_STAGES, laid_over, nested
from chesseval.config.targets import Replaceable
from chesseval.errors import ConfigError
from chesseval.runtime.secrets import hidden

USUAL_SCALE = 400.0


@dataclass(frozen=True)
class LossConfig(Replaceable):
    kind: str = "squared"  # squared, power, cross_entropy or win_rate
    power: float = 2.5  # the exponent of the error, for the kinds power and win_rate
    scale: OrAuto = AUTO  # centipawns for a logit of 1
    result_weight: float = 0.0  # the result's share of the target; the rest is the score's
    result_weight_end: float | None = None  # the result weight moves to this in a straight line
    units_per_pawn: float | None = None  # the unit of win_rate's offset and scales; None: the net's, or 208
    offset: float = 270.0  # the score at which a win is as likely as not
    prediction_scale: float = 340.0  # the sigmoids' scale for the net's score
    label_scale: float = 380.0  # the sigmoids' scale for the label
    activation_penalty: float = 0.0  # the weight of the first activation's mean
    outcome_weight: float = 0.01  # the weight of the loss of model.outcomes

    SHARED = ("scale", "activation_penalty", "outcome_weight")

    def __post_init__(self) -> None:
        one_of("loss.kind", self.kind, ("squared", "power", "cross_entropy", "win_rate"))
        for key in ("units_per_pawn", "prediction_scale", "label_scale"):
            positive(f"loss.{key}", getattr(self, key))
        for key in ("offset", "activation_penalty", "outcome_weight"):
            within(f"loss.{key}", getattr(self, key), 0)
        within("loss.power", self.power, 1, 8)
        positive("loss.scale", number_or_auto(self, "loss.scale", float))
        within("loss.result_weight", self.result_weight, 0, 1)
        within("loss.result_weight_end", self.result_weight_end, 0, 1)

    @classmethod
    def outside_a_run(cls, **values: Any) -> "LossConfig":
        """With no data to fit it to, the scale is the usual one."""
        loss = build(cls, values, "loss.")
        return replace(loss, scale=USUAL_SCALE) if loss.scale == AUTO else loss

    @property
    def units_per_cp(self) -> float:
        return (self.units_per_pawn or 208) / 100

    def result_weight_at(self, progress: float) -> float:
        """Return the weight of the game result when `progress` (0 to 1) of the run is done."""
        end = self.result_weight if self.result_weight_end is None else self.result_weight_end
        return self.result_weight + (end - self.result_weight) * progress


@dataclass(frozen=True)
class TrainConfig:
    steps: int | None = None  # the run's length, in place of epochs
    positions: int | float | None = None  # the run's length in positions, in place of epochs or steps
    epochs: OrAuto = AUTO  # how many times to go through the data
    batch_size: OrAuto = AUTO  # rows a step, over all ranks
    dry_run: bool = False  # only print the config, with the reason for each chosen value
    backend: str = "auto"  # auto, or reference for plain PyTorch
    cuda_graphs: bool = True  # on a GPU, record a step once and replay it
    gradient_sampling: float = 0.75  # on a CPU, rows with gradients below this share of the typical one are sampled
    log_every: int = 20  # the steps from one point of the training curves to the next
    val_every: OrAuto = AUTO  # the steps between two validations; the last step is validated too
    checkpoint_every: OrAuto = AUTO  # the steps between two step-N.pt; the last step is saved too
    keep_checkpoints: int = 8  # how many step-N.pt are kept: the newest, and others from all over the run
    keep_every: int | None = None  # a checkpoint at each multiple of so many steps is kept too
    early_stopping: int | None = None  # stop after so many validations without a new best
    centre: bool = True  # take a bonus for the side to move off the finished net
    dashboard: bool = True  # all that TensorBoard shows beyond the losses and the full validations
    progress_bar: bool = True  # show progress on standard error
    timeout: float = 600.0  # seconds that ranks wait for each other

    def __post_init__(self) -> None:
        if isinstance(self.positions, float) and self.positions.is_integer():  # such as 4e9
            fill_in(self, positions=int(self.positions))
        for key in ("steps", "positions"):
            if getattr(self, key) is not None:
                integer(f"train.{key}", getattr(self, key), 0, 10**15)
        if self.steps is not None and self.positions is not None:
            raise ConfigError("train.steps and train.positions both give the length; set one of them to null")
        if self.epochs is None and self.counts_epochs:
            fill_in(self, epochs=AUTO)
        if self.epochs is not None:
            within("train.epochs", number_or_auto(self, "train.epochs", int), 1)
        within("train.batch_size", number_or_auto(self, "train.batch_size", int), 1, 2**22)
        within("train.keep_checkpoints", self.keep_checkpoints, 0)
        one_of("train.backend", self.backend, ("auto", "reference"))
        within("train.gradient_sampling", self.gradient_sampling, 0, 1)
        positive("train.timeout", self.timeout)
        for key in ("val_every", "checkpoint_every"):
            within(f"train.{key}", number_or_auto(self, f"train.{key}", int), 1)
        for key in ("log_every", "keep_every", "early_stopping"):
            within(f"train.{key}", getattr(self, key), 1)

    @property
    def counts_epochs(self) -> bool:
        return self.steps is None and self.positions is None


@dataclass(frozen=True)
class EloConfig:
    opponent: str | None = None  # a net or an engine that each saved checkpoint plays
    games: int = 200  # the games in each match against the opponent
    nodes: int = 2000  # the nodes searched for each move
    book: str | None = None  # the openings of the matches; None: random ones

    def __post_init__(self) -> None:
        within("elo.games", self.games, 2)
        within("elo.nodes", self.nodes, 1)


class Stage(NamedTuple):
    config: "Config"
    share: float = 1.0  # of the length that its `train` keys give


@dataclass(frozen=True)
class Config:
    data: DataConfig = field(default_factory=DataConfig)
    filter: Filter = field(default_factory=lambda: FILTERS["quiet"])
    val_filter: Any = None  # a preset or rules; None: `filter` without its random skipping
    test_filter: Any = None  # a preset or rules; None: no filter
    predict_filter: Any = None  # a preset or rules; None: no filter
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    elo: EloConfig = field(default_factory=EloConfig)
    device: str = "auto"  # auto, cpu, cuda or mps
    threads: int | None = None  # None: all cores
    seed: int = 0  # decides the first weights and the order of the rows
    run_dir: str | None = None  # None: a new folder in runs/
    resume: str | None = None  # a run folder or a checkpoint to go on from
    init_from: str | None = None  # a net whose weights the run starts with
    trust_code: bool = False  # allow importing the classes that a stored run names
    init_head: bool = True  # take the head of init_from too
    stages: list[Any] = field(default_factory=list)  # each item overrides keys for one stage

    def __post_init__(self) -> None:
        one_of("device", self.device, ("auto", "cpu", "cuda", "mps"))
        within("threads", self.threads, 1, 1024)
        within("seed", self.seed, 0, 2**63 - 1)
        for spec in (self.val_filter, self.test_filter, self.predict_filter):
            as_filter(spec)
        if self.loss.kind == "win_rate" and self.loss.units_per_pawn is None:
            fill_in(self, loss=replace(self.loss, units_per_pawn=self.model.units_per_pawn))
        if self.loss.activation_penalty and self.model.custom_class:
            raise ConfigError("loss.activation_penalty needs a described head, or a loss of your own in its place")
        if not isinstance(self.stages, list) or len(self.stages) > MAX_STAGES:
            raise ConfigError(f"stages must be a list of up to {MAX_STAGES} mappings")
        fill_in(self, stages=[nested(item) for item in self.stages])
        self.staged()

    @property
    def is_steered(self) -> bool:
        """Whether the validation loss decides the learning rate or the end."""
        return bool(self.train.early_stopping or self.schedule.kind == "plateau")

    def staged(self) -> list[Stage]:
        """Return each stage's config. A run without `stages` is one stage."""
        found = []
        for number, item in enumerate(self.stages, 1):
            try:
                positive("share", share := item.get("share", 1) or 0)
                found.append(Stage(self.from_dict(laid_over(asdict(self), item, number == len(self.stages))), share))
            except (ConfigError, TypeError) as error:
                raise ConfigError(f"stage {number}: {error}") from None
        return found or [Stage(self)]

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Config":
        """This is the inverse of `dataclasses.asdict`. Absent keys take their defaults."""
        return build(cls, hidden(values))
