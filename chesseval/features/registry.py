"""The feature table that a model's config asks for."""

from dataclasses import replace

from chesseval.config.checks import one_of
from chesseval.config.model import ModelConfig
from chesseval.errors import ConfigError
from chesseval.features.halfka import HalfKAv2Hm
from chesseval.features.piece_square import PieceSquare
from chesseval.features.table import FeatureSet, FeatureTable

NAMED = {"halfkav2_hm": HalfKAv2Hm}


def is_custom(config: ModelConfig) -> bool:
    return not isinstance(config.features, str | None)


def feature_table(config: ModelConfig, custom: FeatureSet | None = None) -> FeatureTable:
    """`custom` is the object that `model.features._target_` names. Only the command line ever builds one."""
    if custom is None:
        if is_custom(config):
            raise ConfigError("model.features must be given on the command line: a stored _target_ is never run")
        one_of("model.features", config.features, NAMED)
        custom = NAMED[config.features]() if config.features else PieceSquare(config.mirror, config.king_buckets)
    table = FeatureTable.of(custom)
    return table if config.factoriser and table.factor_count < table.size else replace(table, factor=None)
