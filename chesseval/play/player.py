"""What a game needs from an engine."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import chess

from chesseval.config.checks import positive, within
from chesseval.errors import ConfigError

if TYPE_CHECKING:
    from chesseval.play.engine.searcher import Searcher


@dataclass(frozen=True)
class Limit:
    """A limit says how long to search. Times are in seconds."""

    nodes: int | None = None
    depth: int | None = None
    movetime: float | None = None
    clock: float | None = None
    increment: float = 0.0
    timeout: float = 60.0  # an engine that takes this much longer than allowed has stalled
    margin: float = 0.05  # A clock may be overdrawn by so much, for the pipes between the programs.
    soft_nodes: int | None = None  # The built-in engine starts no iteration after so many nodes.
    equal_time: float | None = None  # `nodes` is, or is yet to be, what the player searches in this time.

    def __post_init__(self) -> None:
        within("nodes", self.nodes, 1)
        within("--soft-nodes", self.soft_nodes, 1)
        within("--margin", self.margin, 0)
        positive("--equal-time", self.equal_time)
        within("depth", self.depth, 1)
        within("the increment", self.increment, 0)
        for name in ("movetime", "clock", "timeout"):
            positive(name, getattr(self, name))
        if not (self.nodes or self.soft_nodes or self.depth or self.timed or self.equal_time):
            raise ConfigError("a search needs a limit: nodes, depth or time")

    @property
    def timed(self) -> bool:
        return bool(self.movetime or self.clock)


class Choice(NamedTuple):
    move: chess.Move
    cp: float | None  # for the side to move
    depth: int = 0
    nodes: int = 0
    seconds: float = 0.0  # that those nodes took


class Player(Protocol):
    name: str

    @property
    def searcher(self) -> "Searcher | None":
        """Return the built-in engine's searcher, or None for any other player."""

    def new_game(self, limit: Limit) -> None:
        """Do all that should not be charged to the first move's clock."""

    def choose(self, board: chess.Board, limit: Limit, clocks: dict[chess.Color, float]) -> Choice:
        """Return a legal move, or raise `EngineError`. `clocks` holds the seconds left, if the game has clocks."""

    def close(self) -> None: ...
