"""Which positions to read, how to read them, and which to keep."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from chesseval.config.checks import (
    AUTO,
    OrAuto,
    build,
    check_type,
    fill_in,
    integer,
    number_or_auto,
    one_of,
    positive,
    within,
)
from chesseval.errors import ConfigError
from chesseval.runtime.secrets import hidden

LEAST_BYTES = 1_000_000  # of `max_bytes`; fewer might not show what a file holds
POVS = ("white", "stm")
RESULT_CODINGS = ("unit", "signed", "points")  # loss/draw/win as 0/0.5/1, -1/0/1 and 0/1/2
COLUMN_ROLES = ("fen", "cp", "mate", "result", "move", "score_type", "bound", "multipv", "skip")


def named_role(item: str) -> tuple[str, str]:
    """Split an item of `columns`, such as cp:stockfish_cp, into the role and the name. A bare role has no name."""
    role, *name = re.split("[:=]", item, maxsplit=1)
    return role, "".join(name)


def _check_columns(columns: list[str]) -> None:
    given = [named_role(str(item)) for item in columns]
    for role, _ in given:
        one_of("each of columns", role, COLUMN_ROLES)
    roles = [role for role, _ in given if role != "skip"]
    by_name = {bool(name) for _, name in given}
    if len(by_name) > 1:
        raise ConfigError(f"columns gives all roles by place, or all as ROLE:NAME, unlike {columns}")
    if ("fen" not in roles and by_name != {True}) or len(set(roles)) < len(roles):
        raise ConfigError(f"columns must name fen, and nothing but skip twice, not {columns}")


@dataclass(frozen=True)
class Reading:
    """How to read a source. None stands for the format's convention, or for what the content shows."""

    format: str | None = None  # the files' format; None: known by content
    score_pov: str | None = None  # white or stm; None: the format's convention
    result_pov: str | None = None  # white or stm; None: the format's convention
    # the stored score of one pawn, or that for each format; None: the format's, or inferred
    pawn_units: Any = None
    result_coding: str | None = None  # unit, signed or points; None: the format's, or inferred
    decimal: str | None = None  # point or comma; None: inferred
    columns: list[str] | None = None  # each column's role, or items such as cp:NAME; None: by name or content
    skip_bad_rows: bool = False  # skip and count bad rows instead of stopping
    check: bool = True  # stop if the labels look like another point of view
    max_bytes: int | float | None = None  # read only the first so many stored bytes of each source; None: all

    def __post_init__(self) -> None:
        within("max_bytes", self.max_bytes, LEAST_BYTES, 2**62)
        one_of("score_pov", self.score_pov, POVS)
        one_of("result_pov", self.result_pov, POVS)
        one_of("result_coding", self.result_coding, RESULT_CODINGS)
        one_of("decimal", self.decimal, ("point", "comma"))
        for units in self.pawn_units.values() if isinstance(self.pawn_units, Mapping) else [self.pawn_units]:
            check_type("pawn_units", units, float | None)
            positive("pawn_units", units)
        if self.columns is not None:
            _check_columns(self.columns)

    def units_of(self, format_name: str) -> float | None:
        """Return the stored score of a pawn in this format, if the user has given it."""
        return self.pawn_units.get(format_name) if isinstance(self.pawn_units, Mapping) else self.pawn_units

    def reading_options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Reading)}


@dataclass(frozen=True)
class Source(Reading):
    """A file, folder, glob or URI, with its share of the mix and its own reading options."""

    path: str = ""
    name: str | None = None
    weight: float | None = None
    result_weight: float | None = None  # in place of the loss's
    teacher_weight: float | None = None  # in place of data.teacher_weight
    filter: Any = None  # a preset in place of the run's filter, or keys that change it

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.path, str | os.PathLike) or not self.path:
            raise ConfigError(f"a data source needs a path, not {self.path!r}")
        fill_in(self, path=hidden(os.fspath(self.path)))
        positive("a source's weight", self.weight)
        within("a source's result_weight", self.result_weight, 0, 1)
        within("a source's teacher_weight", self.teacher_weight, 0, 1)
        as_filter(self.filter)

    def rules(self, shared: "Filter") -> "Filter":
        if isinstance(self.filter, Mapping):
            return as_filter(vars(shared) | dict(self.filter))
        if self.filter is None:
            return shared
        return replace(as_filter(self.filter), drop_unlabelled=shared.drop_unlabelled)


def _source_keys(item: Any) -> dict[str, Any]:
    """A name or a path such as 2024 arrives as a number."""
    keys = dict(item) if isinstance(item, Mapping) else {"path": item}
    return keys | {key: str(keys[key]) for key in ("name", "path") if type(keys.get(key)) in (int, float)}


def as_sources(spec: Any, reading: Reading | None = None) -> list[Source]:
    """List the sources of a path, a mapping or a list of them. `reading` supplies the options that they leave out."""
    shared = (reading or Reading()).reading_options()
    single = isinstance(spec, str | os.PathLike | Mapping) or not isinstance(spec, Iterable)
    items = [spec] if single else list(spec)
    if not items:
        raise ConfigError("the list of data files is empty")
    return [item if isinstance(item, Source) else build(Source, shared | _source_keys(item)) for item in items]


@dataclass(frozen=True)
class DataConfig(Reading):
    train: Any = None  # the sources to train on; None: the embedded data
    val: Any = None  # sources to validate on, each reported apart; None: rows held out
    test: Any = None  # sources that are scored at the end
    predict: Any = None  # sources whose scores are written to predictions.csv
    workers: int | None = None  # loader threads, which do not change the rows' order; None: as many as `threads`
    holdout: OrAuto = AUTO  # the share held out when there is no `data.val`
    holdout_by: str = "game"  # game, or position for rows that do not come from games
    val_rows: int = 250_000  # the most rows kept of each validation set
    shuffle_rows: int = 2_000_000  # rows that are shuffled together
    mirror: float = 0.5  # the share of rows that is mirrored, from the second epoch on
    device_share: float = 0.5  # the share of a GPU's free memory in which the data may stay
    kept_rows: int = 8_000_000  # on a CPU, data of up to so many rows is read only once; a row takes 52 bytes
    teacher: str | None = None  # a net whose scores replace the stored ones
    teacher_weight: float = 1.0  # the teacher's share of a blend
    teacher_plies: int = 0  # the most random moves played in a row before it is taught
    taught_rows: int | None = None  # once about so many moved rows are taught, they are used again; None: never
    score_factor: float = 1.0  # multiplies all scores, after the filter and the teacher, and so the net's
    syzygy: str | None = None  # folders of tables that relabel endings

    def __post_init__(self) -> None:
        super().__post_init__()
        within("data.workers", self.workers, 0, 1024)
        within("data.holdout", number_or_auto(self, "data.holdout", float), 0, 0.5)
        one_of("data.holdout_by", self.holdout_by, ("game", "position"))
        within("data.mirror", self.mirror, 0, 1)
        within("data.kept_rows", self.kept_rows, 0)
        within("data.device_share", self.device_share, 0, 0.9)
        within("data.teacher_weight", self.teacher_weight, 0, 1)
        integer("data.teacher_plies", self.teacher_plies, 0, 100)
        within("data.score_factor", self.score_factor, 0.01, 100)
        within("data.taught_rows", self.taught_rows, 1)
        within("data.val_rows", self.val_rows, 1)
        within("data.shuffle_rows", self.shuffle_rows, 1, 2**31 - 1)
        for spec in (self.train, self.val, self.test, self.predict):
            if spec is not None:
                as_sources(spec, self)


@dataclass(frozen=True)
class Filter:
    """Which rows to drop. The default drops none."""

    drop_unlabelled: bool = False  # rows with neither label
    drop_markers: bool = False  # rows whose score is a placeholder, a bound or a sideline
    drop_mates: bool = False  # rows with a mate score
    drop_in_check: bool = False  # rows whose side to move is in check
    drop_tactical: bool = False  # rows whose move captures or promotes
    min_ply: int | None = None  # the earliest ply kept
    max_ply: int | None = None  # the latest ply kept
    min_cp: float | None = None  # the lowest score kept, for White
    max_cp: float | None = None  # the highest score kept, for White
    min_pieces: int | None = None  # the fewest pieces kept
    max_pieces: int | None = None  # the most pieces kept
    random_skip: float = 0.0  # the share of rows skipped at random
    max_abs_cp: float | None = None  # the largest score kept, for either side
    max_disagreement: float | None = None  # the furthest that sigmoid(cp / 400) may be from the result
    skip_disagreeing: float = 0.0  # at 1, a row is kept as often as its result is likely
    balance_pieces: float = 0.0  # the share of rows skipped from the commonest numbers of pieces
    piece_shares: list[float] | None = None  # the mix to come near, from 0 to 32 pieces; None: level

    def __post_init__(self) -> None:
        within("filter.random_skip", self.random_skip, 0, 0.999)
        within("filter.max_abs_cp", self.max_abs_cp, 0, 100_000)
        within("filter.max_disagreement", self.max_disagreement, 0, 1)
        within("filter.skip_disagreeing", self.skip_disagreeing, 0, 1)
        within("filter.balance_pieces", self.balance_pieces, 0, 0.999)
        if self.piece_shares is not None:
            if not isinstance(self.piece_shares, list) or not 2 <= len(self.piece_shares) <= 33:
                raise ConfigError(f"filter.piece_shares must list 2 to 33 numbers, not {self.piece_shares!r}")
            for share in self.piece_shares:
                within("each of filter.piece_shares", share, 0, 1000)
        for name, least, most in (("ply", 0, 200_000), ("cp", -100_000, 100_000), ("pieces", 2, 32)):
            low, high = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            within(f"filter.min_{name}", low, least, most)
            within(f"filter.max_{name}", high, least if low is None else low, most)

    @property
    def at_random(self) -> bool:
        return bool(self.random_skip or self.skip_disagreeing or self.balance_pieces)

    def steady(self) -> "Filter":
        """Return this filter without the rules that skip rows at random."""
        return replace(self, random_skip=0, skip_disagreeing=0, balance_pieces=0)

    def labelled(self) -> "Filter":
        return replace(self, drop_unlabelled=True)


FILTERS = {
    "none": Filter(),
    "quiet": Filter(drop_markers=True, drop_mates=True, drop_in_check=True, drop_tactical=True),
}


def as_filter(spec: Filter | Mapping[str, Any] | str | None) -> Filter:
    """Make a filter from a preset's name or from its fields."""
    if isinstance(spec, Filter):
        return spec
    if isinstance(spec, Mapping):
        return build(Filter, spec, "filter.")
    one_of("filter", spec, FILTERS)
    return FILTERS[spec or "none"]
