"""Which positions to read, how to read them, and which to keep."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from chesseval.config.checks import build, one_of, positive, within
from chesseval.errors import ConfigError

POVS = ("white", "stm")
RESULT_CODINGS = ("unit", "signed", "points")  # loss/draw/win as 0/0.5/1, -1/0/1 and 0/1/2
COLUMN_ROLES = ("fen", "cp", "mate", "result", "move", "skip")


@dataclass
class Reading:
    """How to read a source. None stands for the format's convention, or for what the content shows."""

    format: str | None = None
    score_pov: str | None = None
    result_pov: str | None = None
    pawn_units: float | None = None
    result_coding: str | None = None
    decimal: str | None = None
    columns: list[str] | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        one_of("score_pov", self.score_pov, POVS)
        one_of("result_pov", self.result_pov, POVS)
        one_of("result_coding", self.result_coding, RESULT_CODINGS)
        one_of("decimal", self.decimal, ("point", "comma"))
        positive("pawn_units", self.pawn_units)
        if self.columns is not None:
            for role in self.columns:
                one_of("each of columns", role, COLUMN_ROLES)
            named = [role for role in self.columns if role != "skip"]
            if "fen" not in named or len(set(named)) < len(named):
                raise ConfigError(f"columns must name fen, and nothing but skip twice, not {self.columns}")

    def reading_options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Reading)}


@dataclass
class Source(Reading):
    """A file, folder, glob or URI, with its share of the mix and its own reading options."""

    path: str = ""
    name: str | None = None
    weight: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.path, str | os.PathLike) or not self.path:
            raise ConfigError(f"a data source needs a path, not {self.path!r}")
        self.path = os.fspath(self.path)
        positive("a source's weight", self.weight)


def as_sources(spec: Any, reading: Reading | None = None) -> list[Source]:
    """The sources of a path, a mapping or a list of them. `reading` supplies the options that they leave out."""
    shared = (reading or Reading()).reading_options()
    single = isinstance(spec, str | os.PathLike | Mapping) or not isinstance(spec, Iterable)
    items = [spec] if single else list(spec)
    if not items:
        raise ConfigError("the list of data files is empty")
    return [
        item
        if isinstance(item, Source)
        else build(Source, shared | (dict(item) if isinstance(item, Mapping) else {"path": item}))
        for item in items
    ]


@dataclass
class DataConfig(Reading):
    train: Any = None
    val: Any = None
    test: Any = None
    predict: Any = None
    workers: int | None = None
    holdout: float = 0.02
    val_rows: int = 250_000
    shuffle_rows: int = 2_000_000
    mirror: float = 0.5
    check: bool = True
    engine_units: bool = True
    device_share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        within("data.workers", self.workers, 0, 1024)
        within("data.holdout", self.holdout, 0, 0.5)
        within("data.mirror", self.mirror, 0, 1)
        within("data.device_share", self.device_share, 0, 0.9)
        within("data.val_rows", self.val_rows, 1)
        within("data.shuffle_rows", self.shuffle_rows, 1, 2**31 - 1)
        for spec in (self.train, self.val, self.test, self.predict):
            if spec is not None:
                as_sources(spec, self)


@dataclass
class Filter:
    """Which rows to drop. The default drops none."""

    drop_unlabelled: bool = False
    drop_markers: bool = False
    drop_mates: bool = False
    drop_in_check: bool = False
    drop_tactical: bool = False
    min_ply: int | None = None
    max_ply: int | None = None
    min_cp: float | None = None
    max_cp: float | None = None
    min_pieces: int | None = None
    max_pieces: int | None = None
    random_skip: float = 0.0

    def __post_init__(self) -> None:
        within("filter.random_skip", self.random_skip, 0, 0.999)
        for name, least, most in (("ply", 0, 200_000), ("cp", -100_000, 100_000), ("pieces", 2, 32)):
            low, high = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            within(f"filter.min_{name}", low, least, most)
            within(f"filter.max_{name}", high, least if low is None else low, most)

    def labelled(self) -> "Filter":
        return replace(self, drop_unlabelled=True)


FILTERS = {
    "none": Filter(),
    "quiet": Filter(drop_markers=True, drop_mates=True, drop_in_check=True, drop_tactical=True),
}


def as_filter(spec: Filter | Mapping[str, Any] | str | None) -> Filter:
    """A filter from a preset's name or from its fields."""
    if isinstance(spec, Filter):
        return spec
    if isinstance(spec, Mapping):
        return build(Filter, spec, "filter.")
    one_of("filter", spec, FILTERS)
    return FILTERS[spec or "none"]
