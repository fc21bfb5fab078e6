"""Another program as a player."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import chess
import numpy as np

from chesseval.board.positions import mate_cp
from chesseval.errors import EngineError
from chesseval.play.engine_process import EngineProcess
from chesseval.play.player import Choice, Limit

_OPTION = re.compile(r"option\s+name\s+(.+?)\s+type\s+(.*)")
_RANGE = re.compile(r"spin\b.*\bmin\s+(-?\d+)\s+max\s+(-?\d+)")
_SCORE = re.compile(rb" score +(cp|mate) +([+-]?\d{1,9})")
_DEPTH = re.compile(rb" depth +(\d{1,4})")
_NODES = re.compile(rb" nodes +(\d{1,15})")
_CHESS960 = "UCI_Chess960"


def _offered_as(name: str, offered: Mapping[str, tuple[str, str]]) -> tuple[str, str]:
    """Return an option's name and type. Engines ignore an unknown one, which would spoil a match, so it is refused."""
    if name.lower() not in offered:
        names = ", ".join(known for known, _ in offered.values())
        raise EngineError(f"has no option {name}; it has: {names or 'none'}")
    return offered[name.lower()]


def _set_option(name: str, value: str, offered: Mapping[str, tuple[str, str]]) -> str:
    name, kind = _offered_as(name, offered)
    span = _RANGE.match(kind)
    if span and not (re.fullmatch(r"-?\d+", value) and int(span[1]) <= int(value) <= int(span[2])):
        raise EngineError(f"takes {span[1]} to {span[2]} for {name}, not {value!r}")
    if kind.startswith("check") and (value := value.lower()) not in ("true", "false"):
        raise EngineError(f"takes true or false for {name}, not {value!r}")
    return f"setoption name {name}" if kind.startswith("button") else f"setoption name {name} value {value}"


def _go(limit: Limit, clocks: dict[chess.Color, float]) -> str:
    seconds = {"movetime": limit.movetime}
    if clocks:
        seconds |= {"wtime": clocks[chess.WHITE], "btime": clocks[chess.BLACK]}
        seconds |= dict.fromkeys(["winc", "binc"], limit.increment)
    numbers = {name: max(round(1000 * value), 1) for name, value in seconds.items() if value}
    numbers |= {name: value for name, value in (("depth", limit.depth), ("nodes", limit.nodes)) if value}
    return " ".join(["go", *(f"{name} {value}" for name, value in numbers.items())])


def _number_in(line: bytes, pattern: re.Pattern[bytes]) -> int:
    found = pattern.search(line)
    return int(found[1]) if found else 0


def _score_in(line: bytes) -> float | None:
    found = _SCORE.search(line)
    if not found:
        return None
    return float(mate_cp(np.array(int(found[2])))) if found[1] == b"mate" else float(found[2])


class UciPlayer:
    """After a failure the engine is killed, and started again for the next game."""

    def __init__(self, command: str, options: Mapping[str, str], timeout: float) -> None:
        for text in (*options, *options.values()):
            if not text.isprintable():
                raise EngineError(f"an engine option cannot hold line breaks or control characters: {text!r}")
        self._command, self._options, self._timeout = command, dict(options), timeout
        self._process: EngineProcess | None = None
        self._board: chess.Board | None = None  # the one that `_position` describes
        self._position: list[str] = []
        self.name = Path(command).name
        self.searcher = None
        try:
            self._running()
        except EngineError as error:
            self.close()
            raise EngineError(f"the UCI engine {command} {error}") from None
        except KeyboardInterrupt:
            self.close()
            raise

    def _running(self) -> EngineProcess:
        if not self._process:
            self._process = EngineProcess(self._command)
            self._chess960 = False
            lines = self._process.ask(["uci"], "uciok", self._timeout)
            self.name = next((line[8:] for line in lines if line.startswith("id name ")), self.name)
            options = filter(None, map(_OPTION.match, lines))
            self._offered = {found[1].lower(): (found[1], found[2]) for found in options}
            settings = [_set_option(name, value, self._offered) for name, value in self._options.items()]
            given = {name.lower() for name in self._options}
            if "uci_elo" in given and "uci_limitstrength" in self._offered.keys() - given:
                settings.insert(0, _set_option("UCI_LimitStrength", "true", self._offered))  # or the Elo is ignored
            self._process.ask([*settings, "isready"], "readyok", self._timeout)
            self._chess960 = f"setoption name {_CHESS960} value true" in settings
        return self._process

    def range_of(self, name: str) -> tuple[int, int]:
        if span := _RANGE.match(self.require_option(name)):
            return int(span[1]), int(span[2])
        raise EngineError(f"the UCI engine {self._command} gives no range for {name}")

    def require_option(self, name: str) -> str:
        """Return the option's type, with what the engine says after it."""
        try:
            return _offered_as(name, self._offered)[1]
        except EngineError as error:
            raise EngineError(f"the UCI engine {self._command} {error}") from None

    def new_game(self, limit: Limit) -> None:
        try:
            self._running().ask(["ucinewgame", "isready"], "readyok", self._timeout)
        except EngineError:
            self.close()  # `choose` tries once more, and reports it

    def _describe(self, board: chess.Board) -> list[str]:
        """Return the commands that set the position. The board of the last call is taken to have only gained moves."""
        if board is not self._board:
            self._board = board
            self._position = [f"position fen {board.root().fen(shredder=board.chess960)}", "moves"]
        self._position += [move.uci() for move in board.move_stack[len(self._position) - 2 :]]
        commands = [" ".join(self._position) if board.move_stack else self._position[0]]
        if board.chess960 != self._chess960:
            commands.insert(0, _set_option(_CHESS960, str(board.chess960), self._offered))
            self._chess960 = board.chess960
        return commands

    def choose(self, board: chess.Board, limit: Limit, clocks: dict[chess.Color, float]) -> Choice:
        patience = limit.timeout + (limit.movetime or 0) + clocks.get(board.turn, 0)
        try:
            process = self._running()
            answer = process.ask([*self._describe(board), _go(limit, clocks)], "bestmove", patience)[-1]
        except EngineError:
            self.close()
            raise
        with suppress(ValueError, IndexError):
            if move := board.parse_uci(answer.split()[1]):
                depth, nodes = (_number_in(process.scored, pattern) for pattern in (_DEPTH, _NODES))
                return Choice(move, _score_in(process.scored), depth, nodes, process.scored_after if nodes else 0.0)
        self.close()
        raise EngineError(f"moved illegally: {answer[:40]!r} in {board.fen()}")

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None
