"""The games by which `tune` compares nets, each at the nodes that its shape searches in the given time."""

import logging
import math
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from chesseval.config.model import ModelConfig
from chesseval.errors import NetError
from chesseval.netfile.reading import open_net
from chesseval.netfile.writing import export
from chesseval.play.contest import Contestant
from chesseval.play.equal_time import measure_speeds
from chesseval.runtime.progress_bar import quiet
from chesseval.workflows.arena import Arena, play_gauntlet
from chesseval.workflows.scale_like import ScaleTarget, scaled_like
from chesseval.workflows.tune_state import TuneState
from chesseval.workflows.tune_trials import Trial, Trials

log = logging.getLogger(__name__)

PLIES = 130  # in a game, for a first guess at its time
FEWEST_GAMES, MOST_GAMES = 4, 20_000

Pairs = list[int]  # as in `play.elo`


def _shape(model: ModelConfig) -> str:
    return f"{zlib.crc32(repr(model.stored()).encode()):08x}"


class Judge:
    def __init__(self, arena: Arena, trials: Trials, state: TuneState) -> None:
        self._arena, self._trials, self._state = arena, trials, state
        self.target: ScaleTarget | None = None  # Every net is scaled like this before it plays.
        self._timed: Trial | None = None  # Every shape's speed is measured beside this one's.
        self._games = self._seconds = 0.0  # of the matches so far

    def takes(self, model: ModelConfig) -> bool:
        return self._state.once(f"takes/{_shape(model)}", lambda: self._arena.takes(model))

    def net(self, trial: Trial) -> Path:
        """Return the file that plays."""
        path = self._state.folder / trial.net
        if not self.target:
            return path
        if not (scaled := path.with_name(f"scaled-{path.name}")).exists():
            net = open_net(path, self._arena.games.trust_code)
            try:
                with quiet():
                    net = scaled_like(net, self.target)
            except NetError as error:
                log.warning("%s plays at its own scale, since %s", trial.name, error)
            export(net, scaled)
        return scaled

    def _player(self, trial: Trial | None) -> Contestant:
        return self._arena.player(trial and self.net(trial))

    def _speeds(self, trials: Sequence[Trial | None]) -> list[float]:
        with ExitStack() as stack:
            entered = (self._player(trial).entered(self._arena.games.trust_code) for trial in trials)
            return measure_speeds([stack.enter_context(entrant) for entrant in entered])

    def _shape_of(self, trial: Trial | None) -> str:
        return _shape(self._trials.config(trial.keys).model) if trial else "own"

    def speed(self, trial: Trial | None) -> float:
        """Return nodes a second. Each shape is measured once, as a ratio, since a machine's speed drifts."""
        first = self._timed = self._timed or trial

        def measure() -> float:
            if self._shape_of(first) == self._shape_of(trial):
                return self._speeds([trial])[0]
            ours, theirs = self._speeds([trial, first])
            return ours / theirs * self.speed(first)

        return self._state.once(f"speed/{self._shape_of(trial)}", measure)

    def slowdown(self, trial: Trial, other: Trial) -> float:
        """Return how many times the first one's nodes would have to double to be the other's."""
        return math.log2(self.speed(other) / self.speed(trial)) if self._arena.limit.equal_time else 0.0

    def _at_equal_time(self, trial: Trial | None) -> Contestant:
        player = self._player(trial)
        if not (seconds := player.limit.equal_time):
            return player
        nodes = max(round(seconds * self.speed(trial)), 1)
        return player._replace(limit=replace(player.limit, equal_time=None, nodes=nodes))

    @cached_property
    def _first_guess(self) -> float:
        limit = self._arena.limit
        move = (
            limit.equal_time
            or limit.movetime
            or (limit.clock or 0) / 60 + limit.increment
            or (limit.nodes or 5000) / 1e6
        )
        return PLIES * (move + 0.0003 * bool(self._arena.program)) / self._arena.games.workers

    def _games_in(self, seconds: float) -> int:
        each = (self._seconds + 10 * self._first_guess) / (self._games + 10)
        return min(max(2 * round(seconds / each / 2), FEWEST_GAMES), MOST_GAMES)

    def play(self, name: str, trials: Sequence[Trial], opponent: Trial | None, seconds: float) -> list[Pairs]:
        """Let each trial play the opponent, in about so long for all, from openings that belong to this `name`."""
        *players, other = (self._at_equal_time(trial) for trial in (*trials, opponent))
        games = self._state.once(f"length/{name}", lambda: self._games_in(seconds / len(trials)))

        def play() -> dict[str, Any]:
            seed = zlib.crc32(f"{name} {self._trials.config({}).seed}".encode())
            path, started = self._state.folder / "matches" / f"{name}.json", self._state.seconds
            path.parent.mkdir(exist_ok=True)
            is_whole = not path.exists()
            reports = play_gauntlet(players, other, self._arena.games.for_matches(games, seed), path)
            pairs = [report["rated_pairs"] for report in reports]
            return {"pairs": pairs, "seconds": self._state.seconds - started if is_whole else None}

        outcome = self._state.once(f"match/{name}", play)
        if outcome["seconds"]:
            self._games, self._seconds = self._games + games * len(trials), self._seconds + outcome["seconds"]
        return outcome["pairs"]
