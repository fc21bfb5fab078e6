"""The shape of a net."""

from dataclasses import dataclass, field
from typing import Any

from chesseval.config.checks import one_of, within
from chesseval.errors import ConfigError

ACTIVATIONS = ("relu", "crelu", "screlu", "pairwise")
MAX_HIDDEN = 16_384
MAX_DENSE = 256
MAX_WEIGHTS = 500_000_000
STOCKFISH_HIDDEN = 1024
STOCKFISH_BUCKETS = 8
STOCKFISH: dict[str, Any] = {  # all but the width is compiled into the engine
    "family": "stockfish15",
    "activation": "pairwise",
    "perspectives": True,
    "features": "halfkav2_hm",
    "output_buckets": STOCKFISH_BUCKETS,
    "dense": [16, 32],
    "qa": 127,
    "qb": 64,
    "eval_scale": 600,
}


@dataclass
class ModelConfig:
    """The defaults are the preset `simple`."""

    family: str = "bullet"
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
    eval_scale: int = 400

    def __post_init__(self) -> None:
        one_of("model.family", self.family, ("bullet", "stockfish15"))
        one_of("model.activation", self.activation, ACTIVATIONS)
        within("model.hidden", self.hidden, 1, MAX_HIDDEN)
        within("model.output_buckets", self.output_buckets, 1, 32)
        within("model.qa", self.qa, 16, 1024)
        within("model.qb", self.qb, 8, 1024)
        within("model.eval_scale", self.eval_scale, 1, 10_000)
        if self.activation == "pairwise" and self.hidden % 2:
            raise ConfigError(f"model.hidden must be even for the pairwise activation, not {self.hidden}")
        if len(self.dense) not in (0, 2):
            raise ConfigError(f"model.dense must be empty or two widths, such as [16,32], not {self.dense}")
        for width in self.dense:
            within("each of model.dense", width, 1, MAX_DENSE)
        if self.features is not None and (self.mirror or self.king_buckets is not None):
            raise ConfigError("model.features replaces model.mirror and model.king_buckets; give one or the other")
        if self.stockfish:
            self._check_stockfish()

    def _check_stockfish(self) -> None:
        within("model.hidden of stockfish15", self.hidden, 2, STOCKFISH_HIDDEN)
        for key, value in STOCKFISH.items():
            if getattr(self, key) != value:
                raise ConfigError(f"Stockfish 15.1 fixes model.{key} at {value}")

    @property
    def stockfish(self) -> bool:
        return self.family == "stockfish15"

    @property
    def views(self) -> int:
        return 2 if self.perspectives else 1

    @property
    def multiplies(self) -> bool:
        """Whether an activation is the product of two clipped sums."""
        return self.activation in ("screlu", "pairwise")

    @property
    def view_outputs(self) -> int:
        """Activations that one view hands to the next layer."""
        return self.hidden // 2 if self.activation == "pairwise" else self.hidden

    @property
    def head_inputs(self) -> int:
        return self.views * self.view_outputs

    @property
    def cp_per_output(self) -> float:
        """Centipawns for a float output of 1. Stockfish 15.1 counts 361 of its units to the pawn."""
        return self.eval_scale * 100 / 361 if self.stockfish else self.eval_scale

    @property
    def bucket_rule(self) -> tuple[int, int]:
        """`base` and `span` in: output bucket = (pieces - base) // span, kings included."""
        return 1 if self.stockfish else 2, -(-32 // self.output_buckets)

    def bucket_of(self, pieces: Any) -> Any:
        base, span = self.bucket_rule
        return (pieces - base) // span
