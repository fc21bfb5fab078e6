"""Self-play, training and a match, in turn. Each of the three knows how to go on where it stopped."""

import json
import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from chesseval.config.checks import positive, within
from chesseval.config.resolve import absolute
from chesseval.config.run import Config
from chesseval.errors import ConfigError, NetError
from chesseval.netfile.reading import open_net
from chesseval.netfile.writing import export
from chesseval.play.contest import Contestant
from chesseval.play.datagen import generate
from chesseval.play.elo import Sprt
from chesseval.play.match import MatchSettings
from chesseval.play.player import Limit
from chesseval.play.shards import DatagenSettings, positions_in, stored_setting
from chesseval.runtime.progress_bar import quiet
from chesseval.storage.folders import Folder
from chesseval.storage.writing import claimed
from chesseval.training.resume import first_weights
from chesseval.training.run_folder import RunFolder
from chesseval.workflows.arena import Arena, play_gauntlet
from chesseval.workflows.improve_rules import (
    HINDSIGHT,
    NETS_FROM_RESULTS,
    TUNING_SECONDS_A_MOVE,
    first_in_window,
    generation_size,
    is_due_for_tuning,
    total_games,
    training_keys,
    tuning_minutes,
)
from chesseval.workflows.improve_state import Generation, ImproveState, generation_in_words
from chesseval.workflows.runs import Stopped, finished_run, net_of_run
from chesseval.workflows.scale_like import ScaleTarget, scaled_like
from chesseval.workflows.tune import TuneSettings, better_keys

log = logging.getLogger(__name__)

SEEDS = 100_000  # of generations, for each seed of a folder
MOST_GENERATIONS = SEEDS // 2 - 1
SHARD_SIZE = 20_000
TOTAL_PLIES = 2  # after a book's openings, so that the match for the total repeats no game of an SPRT


class Overrides(NamedTuple):
    configure: Callable[[list[str]], Config]  # from overrides, over which the user's own prevail, to a run
    named: Collection[str]  # the user's keys


@dataclass(frozen=True)
class ImproveSettings:
    folder: Path
    engine: str | None  # a UCI engine, or a net for the built-in one; None: a random net
    net: str | None  # a UCI engine's first net
    arena: Arena
    self_play_draw_cp: int
    generations: int | None  # None: as many as `minutes` allows
    minutes: float | None
    positions: int | None  # in each generation; None: more and more
    sprt: Sprt | None
    sprt_games: int | None  # the most in one SPRT
    total_games: int | None  # that each kept net plays against the first; None: by the size of its generation
    seed: int | None  # None: the folder's own

    def __post_init__(self) -> None:
        within("--generations", self.generations, 1, MOST_GENERATIONS)
        positive("--minutes", self.minutes)
        within("--total-games", self.total_games, 1)
        within("--positions", self.positions, 1)
        if self.net and not self.program:
            raise ConfigError("--net is for a UCI engine; give a net for the built-in one as --engine")

    @property
    def program(self) -> str | None:
        return self.arena.program

    @property
    def first_net(self) -> str | None:
        return absolute(self.net if self.program else self.engine)


def _start(seed: int, net: str | None) -> list[str]:
    return [f"seed={seed}", *([f"init_from={net}"] if net else [])]


class _Improvement:
    def __init__(self, settings: ImproveSettings, overrides: Overrides, state: ImproveState) -> None:
        self._settings = settings
        self._configure, self._named = overrides
        self._state = state

    def _seed(self, number: int) -> int:
        return self._state.seed * SEEDS + number

    def net(self, number: int) -> str | None:
        """Return the engine's file of a generation. None stands for a UCI engine's own net."""
        if not number and self._settings.engine:
            return self._settings.first_net
        path = net_of_run(self._state.home(number) / "run")
        return str(scaled if (scaled := self._state.home(number) / path.name).exists() else path)

    def _player(self, number: int) -> Contestant:
        return self._settings.arena.player(self.net(number))

    @cached_property
    def _scale_target(self) -> ScaleTarget | None:
        """The first net's scale is kept, or the engine's own. A random net has none."""
        settings, arena = self._settings, self._settings.arena
        if not (spec := settings.first_net or settings.program):
            return None
        family = self._configure(_start(0, settings.first_net)).model.family
        return ScaleTarget.of(spec, family, arena.options, arena.games.trust_code, arena.limit.timeout)

    def _keep_scale(self, number: int) -> None:
        """A search's scores are larger than its net's, or in another unit, so the scale would drift."""
        home, trust_code = self._state.home(number), self._settings.arena.games.trust_code
        path = net_of_run(home / "run")
        if (home / path.name).exists() or (home / "match.json").exists():
            return
        target, best = self._scale_target, self._state.best
        if not target and sum(each.kept for each in self._state.generations) >= NETS_FROM_RESULTS:
            target = ScaleTarget.of(str(self.net(best)), "", {}, trust_code)
        try:
            if target:
                export(scaled_like(open_net(path, trust_code), target), home / path.name)
        except NetError as error:
            log.warning("generation %s keeps the scale of its labels, since %s", number, error)

    def _games(self, number: int) -> Folder:
        return Folder(self._state.home(number) / "games")

    def _sizes(self, last: int) -> list[int]:
        """Return the positions of each generation up to this one, from generation 0, which has none."""
        return [positions_in(self._games(number)) for number in range(last + 1)]

    def _generate(self, number: int, positions: int) -> None:
        if RunFolder(self._state.home(number) / "run").config.exists():  # Its training has begun, on these games.
            return
        settings, folder = self._settings, self._games(number)
        adjudication = replace(settings.arena.games.adjudication, draw_cp=settings.self_play_draw_cp)
        games = replace(settings.arena.games, adjudication=adjudication)
        recipe = DatagenSettings.of(self._player(self._state.best), games, self._seed(number), "viri")
        recipe = replace(recipe, hindsight=stored_setting(folder, "hindsight", HINDSIGHT))
        if generate(recipe, folder, positions, max(SHARD_SIZE, positions // 20), games.workers) < positions:
            raise Stopped

    def _make_random_net(self) -> None:
        config = self._configure(_start(self._state.seed, None))
        untrained = replace(config.train, steps=0, positions=None, dashboard=False)
        finished_run(replace(config, stages=[], train=untrained), self._state.home(0) / "run")

    def _tune(self, number: int, config: Config, minutes: float) -> None:
        """Let games choose the result weight and the width, if this generation is due for that."""
        home, arena = self._state.home(number), self._settings.arena
        last = self._state.last_tuned
        is_due = (home / "tune").exists() or is_due_for_tuning(self._sizes(number), last, minutes)
        if not is_due or last == number or RunFolder(home / "run").config.exists():
            return
        log.info("generation %s: trying other result weights and widths", number)
        arena = replace(arena, limit=Limit(equal_time=TUNING_SECONDS_A_MOVE, timeout=arena.limit.timeout))
        settings = TuneSettings(home / "tune", minutes, arena, ("result weight", "width"))
        self._state.set_tuned(number, better_keys(settings, config, self._named))

    def _learn(self, number: int, minutes_to_tune: float) -> None:
        """Train on all the games that the best net has played and on recent others, starting from its weights."""
        state, best = self._state, self._state.best
        start = str(state.home(best) / "run") if best or not self._settings.engine else self._settings.first_net
        sizes = self._sizes(number)
        first = min(first_in_window(sizes), best + 1)
        games = [str(self._games(each)) for each in range(first, number + 1)]
        kept = None if self._settings.engine else sum(each.kept for each in state.generations)

        def config() -> Config:
            keys = training_keys(sum(sizes[first:]), kept) | state.tuned_keys(number)
            given = self._configure(
                [*_start(self._seed(number), start), *(f"{key}={json.dumps(x)}" for key, x in keys.items())]
            )
            return replace(given, data=replace(given.data, train=games))

        if kept is None or kept >= NETS_FROM_RESULTS:
            self._tune(number, config(), minutes_to_tune)
        log.info("generation %s: training", number)
        finished_run(config(), state.home(number) / "run")
        self._keep_scale(number)

    def _play(self, first: int, second: int, settings: MatchSettings, file_name: str) -> dict[str, Any]:
        return play_gauntlet(
            [self._player(first)], self._player(second), settings, self._state.home(first) / file_name
        )[0]

    def _test(self, number: int) -> Generation:
        settings = self._settings
        match = settings.arena.games.for_matches(settings.sprt_games, self._seed(number), settings.sprt)
        report = self._play(number, self._state.best, match, "match.json")
        return Generation(report["sprt"]["accepted"] == "H1", report["games"], report["elo"], report["elo_error"])

    def _measure_total(self) -> None:
        games, best = self._settings.arena.games, self._state.best
        if not self._state.lacks_total:
            return
        log.info("generation %s: playing against the first net", best)
        games = replace(games, random_plies=games.random_plies or (TOTAL_PLIES if games.book else None))
        count = total_games(self._sizes(best)[-1])
        count = self._settings.total_games or min(count, self._settings.sprt_games or count)
        match = games.for_matches(count, self._seed(best + SEEDS // 2))
        report = self._play(best, 0, match, "total.json")
        self._state.set_total(report)

    def run(self) -> None:
        settings, state = self._settings, self._state
        deadline = time.monotonic() + 60 * (settings.minutes or math.inf)
        numbers = range(len(state.generations) + 1, (settings.generations or MOST_GENERATIONS) + 1)
        if numbers and not settings.program and state.adopt_search():
            log.info("%s was begun with an earlier built-in search, and goes on with the new one", state.folder)
        if not settings.engine:
            with quiet():  # It is made by a run of no steps, whose notices would only confuse.
                self._make_random_net()
        self._measure_total()
        pace = math.inf  # positions a second, over all the steps of the last generation
        for number in numbers:
            started, (*before, held) = time.monotonic(), self._sizes(number)
            if not (positions := generation_size(sum(before), settings.positions, pace * (deadline - started))):
                break
            log.info("generation %s: playing %s positions", number, f"{positions:,}")
            self._generate(number, positions)
            seconds_a_position = (time.monotonic() - started) / max(positions - held, 1)
            self._learn(number, tuning_minutes(seconds_a_position * positions, deadline - time.monotonic()))
            log.info("generation %s: testing", number)
            state.add(self._test(number))
            self._measure_total()
            log.info("%s", generation_in_words(state.table()[-1]))
            pace = pace if held else positions / (time.monotonic() - started)


def improve(settings: ImproveSettings, overrides: Overrides) -> dict[str, Any]:
    """Fill the folder until the generations are done, the time is up or Ctrl-C. Returns them all and the best net."""
    settings.arena.games.for_matches(settings.sprt_games, settings.seed or 0, settings.sprt)
    first_weights(overrides.configure(_start(0, settings.first_net))).architecture.require_built_in()
    settings.arena.check()
    with claimed(settings.folder):
        origin = {"engine": settings.program or absolute(settings.engine), "net": absolute(settings.net)}
        state = ImproveState(settings.folder, origin, settings.seed)
        improvement = _Improvement(settings, overrides, state)
        try:
            improvement.run()
        except Stopped:
            log.warning("stopped; the same improve command goes on")
        return {"generations": state.table(), "best": improvement.net(state.best) if state.best else None}
