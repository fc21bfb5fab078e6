"""The description of a net, as the user writes it. `model.architecture` turns it into tensors and operations."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any

from chesseval.config.checks import one_of, positive, whole, within
from chesseval.config.presets import families
from chesseval.config.targets import Replaceable
from chesseval.errors import ConfigError

MAX_HIDDEN = 16_384
MAX_DENSE = 4096
MAX_WEIGHTS = 500_000_000
NO_FAMILY = "bullet"
PIECE_COUNTS = range(2, 33)  # kings included

_SINCE_VERSION_2 = (
    *("_target_", "arguments", "piece_square", "inputs", "head", "bucket_table", "units_per_pawn", "file"),
)


@dataclass
class BlockConfig:
    """How an input block's weights are stored and trained. None leaves the choice to the block."""

    type: str | None = None
    limit: float | None = None
    lr: float | None = None  # a multiple of optim.lr
    weight_decay: float | None = None

    def __post_init__(self) -> None:
        one_of("an input block's type", self.type, ("int8", "int16"))
        positive("an input block's limit", self.limit)
        within("an input block's lr", self.lr, 0)
        within("an input block's weight_decay", self.weight_decay, 0, 100)


@dataclass
class HeadConfig(Replaceable):
    """All that follows the accumulators."""

    ops: Any = None  # a list of steps; None: those that `activation` and `dense` stand for
    lr: float = 1.0  # a multiple of optim.lr

    SHARED = ("lr",)

    def __post_init__(self) -> None:
        within("model.head.lr", self.lr, 0)
        if self.ops is not None and not (isinstance(self.ops, list) and self.ops):
            raise ConfigError(f"model.head.ops must be a list of operations, not {self.ops!r}")


@dataclass
class ModelConfig(Replaceable):
    """The defaults are the preset `simple`."""

    family: str = NO_FAMILY
    hidden: int = 128
    activation: str = "screlu"
    perspectives: bool = True
    mirror: bool = False
    king_buckets: Any = None
    factoriser: bool = True
    features: Any = None
    output_buckets: int = 1
    dense: list[int] = field(default_factory=list)
    qat: bool = True
    qa: int = 255
    qb: int = 64
    eval_scale: int | float = 400
    piece_square: BlockConfig = field(default_factory=BlockConfig)
    inputs: list[Any] = field(default_factory=list)
    head: HeadConfig = field(default_factory=HeadConfig)
    bucket_table: list[int] | None = None
    units_per_pawn: int | None = None  # of the engine's own score; None: centipawns
    file: Any = None  # the layout of the engine's file; None: bullet's

    def __post_init__(self) -> None:
        whole("model.hidden", self.hidden, 1, MAX_HIDDEN)
        whole("model.output_buckets", self.output_buckets, 1, 32)
        whole("model.qa", self.qa, 16, 8192)
        whole("model.qb", self.qb, 8, 1024)
        within("model.eval_scale", self.eval_scale, 1, 10_000)
        within("model.units_per_pawn", self.units_per_pawn, 1, 100_000)
        for width in self.dense:
            whole("each of model.dense", width, 1, MAX_DENSE)
        if self._target_ and self.head._target_:
            raise ConfigError("model._target_ replaces the whole net, so it leaves no room for model.head._target_")
        if self.family != NO_FAMILY:
            one_of("model.family", self.family, [NO_FAMILY, *families()])
            self._conform(families()[self.family])
        if self.features is not None and (self.mirror or self.king_buckets is not None):
            raise ConfigError("model.features replaces model.mirror and model.king_buckets; give one or the other")
        if self.bucket_table is not None:
            if len(self.bucket_table) != len(PIECE_COUNTS):
                raise ConfigError("model.bucket_table must have 31 entries, for 2 to 32 pieces")
            for bucket in self.bucket_table:
                whole("each of model.bucket_table", bucket, 0, self.output_buckets - 1)

    def _conform(self, preset: dict[str, Any]) -> None:
        """An engine fixes all that its preset says, but for the width. Keys that are None take its values."""
        engine = preset["file"]["engine"]
        if self.hidden > preset["hidden"]:
            raise ConfigError(f"model.hidden must be between 1 and {preset['hidden']:,} for {engine}")
        fixed = [(self, key, key, value) for key, value in preset.items() if key not in ("hidden", "head")]
        for group, key, name, value in [*fixed, (self.head, "ops", "head.ops", preset["head"]["ops"])]:
            if getattr(group, key) is None:
                setattr(group, key, deepcopy(value))
            elif getattr(group, key) != value:
                shown = f" at {value}" if len(str(value)) < 40 else ""
                raise ConfigError(f"{engine} fixes model.{name}{shown}; model.family={NO_FAMILY} frees it")

    def stored(self) -> dict[str, Any]:
        """The keys of format version 1, and those of the others that do not follow from them."""
        values = asdict(self)
        first = {key: value for key, value in values.items() if key not in _SINCE_VERSION_2}
        implied = asdict(ModelConfig(**first))
        return first | {key: values[key] for key in _SINCE_VERSION_2 if values[key] != implied[key]}

    @property
    def format_version(self) -> int:
        """The first that can describe this net."""
        return 2 if self.stored().keys() & set(_SINCE_VERSION_2) else 1

    @property
    def custom_class(self) -> str | None:
        """The user's class that computes the score, if the description does not."""
        return self._target_ or self.head._target_

    @property
    def views(self) -> int:
        return 2 if self.perspectives else 1

    @property
    def cp_per_output(self) -> float:
        """Centipawns for a float output of 1."""
        return self.eval_scale * 100 / self.units_per_pawn if self.units_per_pawn else self.eval_scale

    @property
    def bucket_by_pieces(self) -> list[int]:
        """The output bucket for 0 to 32 pieces."""
        span = -(-32 // self.output_buckets)
        return [0, 0, *(self.bucket_table or [(pieces - 2) // span for pieces in PIECE_COUNTS])]
