"""All of a net's input blocks, from its config."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from chesseval.board.fen_writer import to_fens
from chesseval.board.positions import MAX_PIECES, Positions
from chesseval.config.checks import call, one_of, plain_name
from chesseval.config.model import BlockConfig, ModelConfig
from chesseval.config.targets import instantiate
from chesseval.errors import ConfigError
from chesseval.features import listing
from chesseval.features.block import InputBlock
from chesseval.features.halfka import HalfKAv2Hm
from chesseval.features.pawn_pairs import PawnPairs
from chesseval.features.piece_square import PieceSquare
from chesseval.features.table import FeatureTable
from chesseval.features.threats import Threats
from chesseval.runtime.jit import Array

FEATURE_SETS = {"halfkav2_hm": HalfKAv2Hm}
BLOCKS = {"threats": Threats, "pawn_pairs": PawnPairs}
MAX_BLOCKS = 32


def has_custom_features(config: ModelConfig) -> bool:
    """Return whether the piece-square table came from a user's class, and cannot be rebuilt without it."""
    return not isinstance(config.features, str | None)


def _feature_table(config: ModelConfig) -> FeatureTable:
    if has_custom_features(config):
        if not isinstance(config.features, Mapping) or "_target_" not in config.features:
            raise ConfigError("model.features is a feature set's name, or a mapping with a _target_")
        features = instantiate(config.features)
    else:
        one_of("model.features", config.features, FEATURE_SETS)
        features = FEATURE_SETS[config.features]() if config.features else PieceSquare.of(config)
    table = FeatureTable.of(features)
    shares_rows = table.factor is not None and table.factor.max() + 1 < table.size
    return table if config.factoriser and shares_rows else replace(table, factor=None)


def _name_of(class_name: str) -> str:
    words = re.findall("[A-Z]*[a-z][a-z0-9]*|[A-Z][A-Z0-9]*", class_name.rpartition(".")[2])
    return "_".join(words).lower()[:40] or "block"


def _block(item: Any) -> InputBlock:
    """Make a block from a built-in name, a mapping with such a `name` or a `_target_`, or a class or instance."""
    if hasattr(item, "active"):
        definition = item() if isinstance(item, type) else item
        return InputBlock.of(_name_of(type(definition).__name__), definition, BlockConfig(), None)
    options = dict(item) if isinstance(item, Mapping) else {"name": item}
    config = BlockConfig(**{field.name: options.pop(field.name, None) for field in fields(BlockConfig)})
    name, factoriser = options.pop("name", None), options.pop("factoriser", None)
    if options.get("_target_"):
        name, definition = name or _name_of(str(options["_target_"])), instantiate(options)
    else:
        one_of("each of model.inputs, unless it has a _target_,", str(name), BLOCKS)
        definition = call(BLOCKS[name], **options)
    return InputBlock.of(plain_name("an input block's name", name), definition, config, factoriser)


@dataclass(frozen=True, eq=False)
class Inputs:
    features: FeatureTable
    blocks: tuple[InputBlock, ...]
    views: int

    @classmethod
    def of(cls, config: ModelConfig, features: FeatureTable | None = None) -> "Inputs":
        """Import the classes that `config` names. That of `model.features` is needed only if `features` is None."""
        if len(config.inputs) > MAX_BLOCKS:
            raise ConfigError(f"model.inputs may have up to {MAX_BLOCKS} blocks")
        blocks: list[InputBlock] = []
        for block in map(_block, config.inputs):
            name, taken = block.name, ["feature", "factor", *(other.name for other in blocks)]
            while name in taken:  # tensors are named after their block
                name += f"_{len(blocks) + 1}"
            blocks.append(replace(block, name=name))
        return cls(features or _feature_table(config), tuple(blocks), config.views)

    @cached_property
    def firsts(self) -> list[int]:
        """List each block's first row, starting with the piece-square block's, and then the number of all rows."""
        return np.cumsum([0, self.features.size, *(block.size for block in self.blocks)]).tolist()

    @property
    def size(self) -> int:
        return self.firsts[-1]

    @property
    def most(self) -> int:
        """Return the most rows that one view can have active."""
        return MAX_PIECES + sum(block.most for block in self.blocks)

    @cached_property
    def mirrored(self) -> bool:
        """If the piece-square block is mirrored, the other blocks see each view with its king on files a to d."""
        return bool(self.blocks) and self.features.is_mirrored

    @property
    def pair_room(self) -> int:
        """Return the size of the array `pairs` of `listing.list_both_views`."""
        return 3 * self.most + listing.SLACK

    @cached_property
    def entries(self) -> Array:
        """Return the blocks as kernels take them."""
        blocks = [
            (*block.addresses(), first, block.size, block.most, self.mirrored)
            for block, first in zip(self.blocks, self.firsts[1:], strict=False)
        ]
        return np.array(blocks, listing.BLOCK)

    @cached_property
    def lookup(self) -> listing.Lookup:
        is_fast = np.array([block.has_fast_form for block in self.blocks], bool)
        blocks = self.entries[is_fast], self.entries[~is_fast]
        return listing.Lookup(self.views, self.features.index, self.features.formulas(), *blocks)

    def listed(self, boards: Array, with_pieces: bool = True) -> tuple[Array, Array]:
        """Return the rows of all slots, end to end, and the offset at which each slot's rows end."""
        slots = len(boards) * self.views
        scratch, pairs = np.zeros(listing.SCRATCH_SIZE, np.int64), np.empty(self.pair_room, np.int32)
        rows, ends = np.empty(slots * self.most + listing.SLACK, np.int32), np.empty(slots, np.int64)
        done = listing.list_boards(self.lookup, with_pieces, np.ascontiguousarray(boards), scratch, pairs, rows, ends)
        self.check(scratch, boards[done : done + 1])
        return rows[: ends[-1] if slots else 0], ends

    def block_rows(self, boards: Array) -> Array:
        """Return int32 [board, view, row]: the rows of all but the piece-square block, padded with -1."""
        rows, ends = self.listed(boards, with_pieces=False)
        counts = np.diff(ends, prepend=0)
        padded = np.full((len(ends), counts.max(initial=0)), -1, np.int32)
        padded[np.arange(padded.shape[1]) < counts[:, None]] = rows
        return padded.reshape(len(boards), self.views, padded.shape[1])

    def check(self, scratch: Array, board: Array | None = None) -> None:
        """Raise the fault that listing has left in `scratch`, if any."""
        kind, number, value = scratch[listing.FAULT : listing.SCRATCH_SIZE].tolist()
        if not kind:
            return
        scratch[listing.FAULT] = 0
        block = [block for block in self.blocks if not block.has_fast_form][number]
        most = f"`most` = {block.most}"
        cause = {
            listing.EXCEPTION: f"raised an error, or went outside an array; `out` has room for {most} rows",
            listing.BAD_COUNT: f"returned {value}, but a count must be between 0 and {most}",
            listing.BAD_ROW: f"gave the row {value}, but a row must be at least 0 and below `size` = {block.size}",
        }[kind]
        where = "" if board is None else f", in {to_fens(Positions.of(board))[0]}"
        raise ConfigError(f"{type(block.definition).__name__}.active {cause}{where}")
