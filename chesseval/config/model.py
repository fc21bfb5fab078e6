"""The description of a net, as the user writes it. `model.architecture` turns it into tensors and operations."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from chesseval.config.checks import AUTO, OrAuto, fill_in, integer, number_or_auto, one_of, positive, within
from chesseval.config.presets import families, preset
from chesseval.config.targets import Replaceable
from chesseval.errors import ConfigError

MAX_HIDDEN = 16_384
MAX_DENSE = 4096
MAX_WEIGHTS = 500_000_000
NO_FAMILY = "bullet"
PIECE_COUNTS = range(2, 33)  # kings included

_FREE_IN_A_FAMILY = ("hidden", "factoriser", "qat", "limits", "outcomes", "engine", "_target_", "arguments")
_TRAINING_OPTIONS = ("lr", "weight_decay", "factoriser", "limit")


def same_blocks(ours: list[Any], theirs: list[Any]) -> bool:
    """Compare input blocks as an engine would, which does not care how they were trained."""

    def seen(block: Any) -> Any:
        options = block if isinstance(block, Mapping) else {"name": block}
        return {key: value for key, value in options.items() if key not in _TRAINING_OPTIONS}

    return list(map(seen, ours)) == list(map(seen, theirs))


def _fixed_keys(group: object, fixed: dict[str, Any], prefix: str, engine: str) -> dict[str, Any]:
    """Refuse a key that differs from the engine's value. Return the engine's values for the keys that are None."""
    for key, value in fixed.items():
        found = getattr(group, key)
        if found not in (None, value) and (key != "inputs" or not same_blocks(found, value)):
            shown = f" at {value}" if len(str(value)) < 40 else ""
            raise ConfigError(f"{engine} fixes {prefix}{key}{shown}; model.family={NO_FAMILY} frees it")
    return {key: deepcopy(value) for key, value in fixed.items() if getattr(group, key) is None}


@dataclass(frozen=True)
class BlockConfig:
    """How an input block's weights are stored and trained. None leaves the choice to the block."""

    type: str | None = None  # the stored weights' type: int8 or int16
    limit: float | None = None  # the largest weight
    lr: float | None = None  # a multiple of optim.lr
    weight_decay: float | None = None  # in place of optim.weight_decay

    def __post_init__(self) -> None:
        one_of("an input block's type", self.type, ("int8", "int16"))
        positive("an input block's limit", self.limit)
        within("an input block's lr", self.lr, 0)
        within("an input block's weight_decay", self.weight_decay, 0, 100)


@dataclass(frozen=True)
class HeadConfig(Replaceable):
    """All that follows the accumulators."""

    ops: Any = None  # a list of steps; None: those that `activation` and `dense` stand for
    lr: float = 1.0  # a multiple of optim.lr
    within: Any = None  # for named values: the largest integer that the engine can take there

    SHARED = ("lr",)

    def __post_init__(self) -> None:
        within("model.head.lr", self.lr, 0)
        if self.ops is not None and not (isinstance(self.ops, list) and self.ops):
            raise ConfigError(f"model.head.ops must be a list of operations, not {self.ops!r}")
        if not isinstance(self.within, Mapping | None):
            raise ConfigError(f"model.head.within maps the names of values to limits, unlike {self.within!r}")
        for name, limit in (self.within or {}).items():
            integer(f"model.head.within.{name}", limit, 1, 2**62)


@dataclass(frozen=True)
class ModelConfig(Replaceable):
    """The defaults are the preset `simple`."""

    family: str = NO_FAMILY  # the engine's preset that fixes all keys but the width; bullet: none
    hidden: OrAuto = 128  # the first layer's width; on the embedded data, the default is auto
    activation: str = "screlu"  # the first layer's activation
    perspectives: bool = True  # two views, with that of the side to move first; or White's alone
    mirror: bool = False  # flip the board when the view's king is on files e to h
    king_buckets: Any = None  # the bucket for each square of the view's king
    factoriser: bool = True  # train a table that all king buckets share
    features: Any = None  # in place of the 768 piece-square inputs
    output_buckets: int = 1  # heads, chosen by the number of pieces
    dense: list[int] = field(default_factory=list)  # the widths of further layers
    qat: bool = True  # round the head's integer weights in the forward pass
    qa: int = 255  # the first layer's scale
    qb: int = 64  # the second layer's scale
    eval_scale: int | float = 400  # the engine's score for an output of 1
    piece_square: BlockConfig = field(default_factory=BlockConfig)
    inputs: list[Any] = field(default_factory=list)  # further input blocks, such as threats
    head: HeadConfig = field(default_factory=HeadConfig)
    bucket_table: list[int] | None = None  # the output bucket for each number of pieces, from 2 to 32
    units_per_pawn: int | None = None  # a pawn in the engine's own score; None: centipawns
    file: Any = None  # the layout of the engine's file; None: bullet's
    merged_kings: bool = False  # both kings share a plane
    square_xor: int = 0  # a number that each square is XORed with
    limits: dict[str, float] = field(default_factory=dict)  # the largest weight by tensor, in place of the usual one
    outcomes: bool = False  # also predict win, draw and loss, with a layer that no engine gets
    engine: Any = field(default=None, compare=False)  # facts about the engine that do not shape the net; never stored

    def __post_init__(self) -> None:
        within("model.hidden", number_or_auto(self, "model.hidden", int), 1, MAX_HIDDEN)
        integer("model.output_buckets", self.output_buckets, 1, 32)
        integer("model.qa", self.qa, 16, 8192)
        integer("model.qb", self.qb, 8, 1024)
        within("model.eval_scale", self.eval_scale, 1, 100_000)
        integer("model.square_xor", self.square_xor, 0, 63)
        for name, limit in self.limits.items():
            positive(f"model.limits.{name}", limit)
        if not isinstance(self.engine, Mapping | None):
            raise ConfigError(f"model.engine must be a mapping, not {self.engine!r}")
        within("model.units_per_pawn", self.units_per_pawn, 1, 100_000)
        for width in self.dense:
            integer("each of model.dense", width, 1, MAX_DENSE)
        if self._target_ and self.head._target_:
            raise ConfigError("model._target_ replaces the whole net, so it leaves no room for model.head._target_")
        if self.outcomes and self.custom_class:
            raise ConfigError("model.outcomes needs a described head; a class can have outputs of its own")
        if self.family != NO_FAMILY:
            if preset("model", str(self.family)).get("family") != str(self.family):
                one_of("model.family", self.family, [NO_FAMILY, *families()])
            self._conform(preset("model", self.family))
        shapes_features = self.mirror or self.king_buckets is not None or self.merged_kings or self.square_xor
        if self.features is not None and shapes_features:
            keys = "model.mirror and model.king_buckets, model.merged_kings and model.square_xor"
            raise ConfigError(f"model.features replaces {keys}; give one or the other")
        if self.bucket_table is not None:
            if len(self.bucket_table) != len(PIECE_COUNTS):
                raise ConfigError("model.bucket_table must have 31 entries, for 2 to 32 pieces")
            for bucket in self.bucket_table:
                integer("each of model.bucket_table", bucket, 0, self.output_buckets - 1)

    def _conform(self, preset: dict[str, Any]) -> None:
        """An engine fixes the net, but for its width and how it is trained. Keys that are None take its values."""
        engine = preset["file"]["engine"]
        if self.hidden != AUTO and self.hidden > preset["hidden"]:
            raise ConfigError(f"model.hidden must be between 1 and {preset['hidden']:,} for {engine}")
        defaults = vars(ModelConfig())
        free = (*_FREE_IN_A_FAMILY, "head", "piece_square")
        keys = {key: preset.get(key, value) for key, value in defaults.items() if key not in free}
        fill_in(self, engine=deepcopy(preset["engine"]), **_fixed_keys(self, keys, "model.", engine))
        head_keys = {key: preset.get("head", {}).get(key) for key in ("ops", "within")}
        fill_in(self, head=replace(self.head, **_fixed_keys(self.head, head_keys, "model.head.", engine)))
        if self.piece_square.type != "int16":
            _fixed_keys(self.piece_square, {"type": None}, "model.piece_square.", engine)

    def stored(self) -> dict[str, Any]:
        """Return the keys as a checkpoint or a sidecar holds them."""
        return {key: value for key, value in asdict(self).items() if key != "engine"}

    @property
    def own_units(self) -> dict[str, float]:
        """The engine's own data formats are read in the net's units, so that their scores come back as stored."""
        formats = list((self.engine or {}).get("own_formats", ()))
        return dict.fromkeys([*formats, "sfbin"] if "binpack" in formats else formats, self.units_per_pawn or 100)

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
