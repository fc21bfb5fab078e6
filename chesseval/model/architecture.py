"""A net's layers: their shapes, how they are quantised, and the range that training holds them to."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from chesseval.board.positions import MAX_PIECES
from chesseval.config.model import MAX_WEIGHTS, ModelConfig
from chesseval.errors import ConfigError
from chesseval.features.registry import feature_table
from chesseval.features.table import FeatureSet, FeatureTable
from chesseval.kernels.cpu.layout import LINEAR, PAIRWISE, SQUARE

INT16_MAX = 32767
STOCKFISH_OUTPUT = 9600  # sixteenths of an internal unit for a float output of 1


class Layer(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # as an engine stores it
    scale: float = 0.0  # stored = round(weight * scale); 0 for floats
    limit: float = math.inf


@dataclass(frozen=True, eq=False)
class Architecture:
    config: ModelConfig
    features: FeatureTable

    def __post_init__(self) -> None:
        if self.weight_count > MAX_WEIGHTS:
            raise ConfigError(f"the net would have {self.weight_count:,} weights; the limit is {MAX_WEIGHTS:,}")

    @classmethod
    def of(cls, config: ModelConfig, custom: FeatureSet | None = None) -> "Architecture":
        return cls(config, feature_table(config, custom))

    @property
    def weight_count(self) -> int:
        return sum(math.prod(layer.shape) for layer in self.layers.values())

    @property
    def activation(self) -> int:
        """What the kernels do with the clipped sums."""
        return {"screlu": SQUARE, "pairwise": PAIRWISE}.get(self.config.activation, LINEAR)

    @property
    def top(self) -> int:
        """Where the integer sums are clipped."""
        return INT16_MAX if self.config.activation == "relu" else self.config.qa

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """The engine's arrays, in the order of bullet's file."""
        config = self.config
        # No position can overflow an accumulator, whatever the bias, the pieces and the factoriser add up to.
        limit = (INT16_MAX // (MAX_PIECES + 1) - 1) / config.qa / (2 if self.features.factor_count else 1)
        first = {
            "feature_weight": Layer((self.features.size, config.hidden), "<i2", config.qa, limit),
            "feature_bias": Layer((config.hidden,), "<i2", config.qa, limit),
        }
        return first | (self._stockfish_head() if config.stockfish else self._bullet_head())

    @cached_property
    def trained_layers(self) -> dict[str, Layer]:
        """`layers`, and the factoriser if there is one."""
        shape = self.features.factor_count, self.config.hidden
        return self.layers | (
            {"factor_weight": self.layers["feature_weight"]._replace(shape=shape)} if shape[0] else {}
        )

    def _bullet_head(self) -> dict[str, Layer]:
        config = self.config
        buckets, qa, qb = config.output_buckets, config.qa, config.qb
        if not config.dense:
            # Engines multiply an activation by its weight in 16 bits.
            return {
                "out_weight": Layer((buckets, config.head_inputs), "<i2", qb, min(127, INT16_MAX // qa) / qb),
                "out_bias": Layer((buckets,), "<i2", qa * qb, (INT16_MAX - 1) / (qa * qb)),
            }
        first, second = config.dense
        return {
            "l1_weight": Layer((buckets, first, config.head_inputs), "i1", qb, 127 / qb),
            "l1_bias": Layer((buckets, first), "<f4"),
            "l2_weight": Layer((buckets, second, first), "<f4"),
            "l2_bias": Layer((buckets, second), "<f4"),
            "out_weight": Layer((buckets, second), "<f4"),
            "out_bias": Layer((buckets,), "<f4"),
        }

    def _stockfish_head(self) -> dict[str, Layer]:
        config = self.config
        buckets, qa, qb, (first, second) = config.output_buckets, config.qa, config.qb, config.dense
        limit = 64 / qb  # builds without VNNI add four products in saturating 16 bits
        return {
            "psqt": Layer((self.features.size, buckets), "<i4", STOCKFISH_OUTPUT),
            "l1_weight": Layer((buckets, first, config.head_inputs), "i1", qb, limit),
            "l1_bias": Layer((buckets, first), "<i4", qa * qb),
            "l2_weight": Layer((buckets, second, 2 * (first - 1)), "i1", qb, limit),
            "l2_bias": Layer((buckets, second), "<i4", qa * qb),
            "out_weight": Layer((buckets, second), "i1", STOCKFISH_OUTPUT / qa, 127 * qa / STOCKFISH_OUTPUT),
            "out_bias": Layer((buckets,), "<i4", STOCKFISH_OUTPUT),
        }

    def rounding(self, name: str) -> float:
        """The scale at which the float net rounds a head layer before using it; 0 for not at all."""
        return self.layers[name].scale if self.config.qat and name.endswith("weight") else 0.0

    def __str__(self) -> str:
        config = self.config
        first = f"{self.features.size}{' mirrored' if config.mirror else ''} -> {config.hidden}"
        layers = " -> ".join(map(str, [f"({first})x2" if config.perspectives else first, *config.dense, 1]))
        buckets = f", {config.output_buckets} output buckets" if config.output_buckets > 1 else ""
        return f"{layers}, {config.activation}{buckets}"
