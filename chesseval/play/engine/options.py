"""The built-in engine's UCI options, as a GUI sets them and as `--option` does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from chesseval.board.tablebase import Tablebase
from chesseval.errors import EngineError
from chesseval.play.engine.clock import MOVE_OVERHEAD
from chesseval.play.engine.strength import LEAST_ELO, MOST_ELO


class _Spin(NamedTuple):
    field: str
    least: int
    most: int


_SPINS = {
    "Hash": _Spin("hash_mb", 1, 16_384),
    "Threads": _Spin("threads", 1, 256),
    "MultiPV": _Spin("lines", 1, 256),
    "Move Overhead": _Spin("overhead_ms", 0, 10_000),
    "UCI_Elo": _Spin("elo", LEAST_ELO, MOST_ELO),
}
_CHECKS = {
    "Ponder": "ponder",
    "UCI_LimitStrength": "limit_strength",
    "UCI_ShowWDL": "show_wdl",
    "UCI_Chess960": "chess960",
}
_TABLES = "SyzygyPath"
_NAMES = {name.lower(): name for name in (*_SPINS, *_CHECKS, _TABLES)}


@dataclass(frozen=True)
class EngineOptions:
    hash_mb: int = 4
    threads: int = 1
    lines: int = 1
    overhead_ms: int = round(1000 * MOVE_OVERHEAD)
    elo: int = MOST_ELO
    is_elo_set: bool = False
    limit_strength: bool | None = None  # None until it is set
    ponder: bool = False  # This only tells the engine that `go ponder` may come.
    show_wdl: bool = False
    chess960: bool = False
    tables: Tablebase | None = None

    @property
    def limits_strength(self) -> bool:
        """Whoever sets an Elo, and says nothing of `UCI_LimitStrength`, wants that Elo."""
        return self.is_elo_set if self.limit_strength is None else self.limit_strength

    @property
    def ignores_elo(self) -> bool:
        return self.elo != MOST_ELO and not self.limits_strength

    def with_option(self, name: str, value: str) -> "EngineOptions":
        if name.lower() not in _NAMES:
            raise EngineError(f"the built-in engine has no option {name}; it has: {', '.join(_NAMES.values())}")
        name = _NAMES[name.lower()]
        if name == _TABLES:
            return replace(self, tables=None if value in ("", "<empty>") else Tablebase(value))
        if name in _CHECKS:
            if value.lower() not in ("true", "false"):
                raise EngineError(f"the built-in engine takes true or false for {name}, not {value!r}")
            return replace(self, **{_CHECKS[name]: value.lower() == "true"})  # type: ignore[arg-type]
        field, least, most = _SPINS[name]
        if not (value.isdecimal() and least <= int(value) <= most):
            raise EngineError(f"the built-in engine takes {least} to {most} for {name}, not {value!r}")
        return replace(self, is_elo_set=self.is_elo_set or field == "elo", **{field: int(value)})  # type: ignore[arg-type]


def declarations() -> Iterator[str]:
    """Yield the lines that answer `uci`."""
    for name, (field, least, most) in _SPINS.items():
        yield f"option name {name} type spin default {getattr(EngineOptions, field)} min {least} max {most}"
    for name in _CHECKS:
        yield f"option name {name} type check default false"
    yield f"option name {_TABLES} type string default <empty>"
