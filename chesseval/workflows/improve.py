"""Self-play, training and a match, in turn. Each of the three knows how to go on where it stopped."""

import json
import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from chesseval.config.checks import positive, within
from chesseval.config.resolve import absolute
from chesseval.config.run import Config
from chesseval.errors import ConfigError, EngineError
from chesseval.play.contest import Contestant, GameSettings, play_contest
from chesseval.play.datagen import generate
from chesseval.play.elo import Sprt
from chesseval.play.match import MatchSettings
from chesseval.play.player import Limit
from chesseval.play.pool import program_of
from chesseval.play.reports import in_words
from chesseval.play.shards import DatagenSettings, positions_in, stored_setting
from chesseval.play.uci_player import UciPlayer
from chesseval.storage.writing import claimed
from chesseval.training.inherit import inherited
from chesseval.training.resume import first_weights
from chesseval.training.run import train
from chesseval.training.run_folder import RunFolder
from chesseval.workflows.improve_rules import HINDSIGHT, first_in_window, generation_size, total_games, training_keys
from chesseval.workflows.improve_state import Generation, ImproveState, generation_in_words

log = logging.getLogger(__name__)

SEEDS = 100_000  # of generations, for each seed of a folder
MOST_GENERATIONS = SEEDS // 2 - 1
SHARD_SIZE = 20_000
TOTAL_PLIES = 2  # after a book's openings, so that the match for the total repeats no game of an SPRT

Configure = Callable[[list[str]], Config]  # from overrides, over which the user's own prevail, to a run


@dataclass(frozen=True)
class ImproveSettings:
    folder: Path
    engine: str | None  # a UCI engine, or a net for the built-in one; None: a random net
    net: str | None  # a UCI engine's first net
    net_option: str
    options: dict[str, str]
    limit: Limit
    games: GameSettings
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
        return self.engine and program_of(self.engine)

    @property
    def first_net(self) -> str | None:
        return absolute(self.net if self.program else self.engine)


def _start(seed: int, net: str | None) -> list[str]:
    return [f"seed={seed}", *([f"init_from={net}"] if net else [])]


class _Stopped(Exception):
    """The user has pressed Ctrl-C."""


class _Improvement:
    def __init__(self, settings: ImproveSettings, configure: Configure, state: ImproveState) -> None:
        self._settings = settings
        self._configure = configure
        self._state = state

    def _seed(self, number: int) -> int:
        return self._state.seed * SEEDS + number

    def net(self, number: int) -> str | None:
        """Return the engine's file of a generation. None stands for a UCI engine's own net."""
        if not number and self._settings.engine:
            return self._settings.first_net
        folder = RunFolder(self._state.home(number) / "run")
        summary = json.loads(folder.summary.read_bytes())
        if not summary["net"]:
            cause = summary.get("export_error", "it has a class")
            raise ConfigError(f"{folder.path} has no file for an engine: {cause}")
        return str(folder.path / summary["net"])

    def _player(self, number: int) -> Contestant:
        settings, net = self._settings, self.net(number)
        net_option = {settings.net_option: net} if settings.program and net else {}
        return Contestant(settings.program or str(net), settings.limit, settings.options | net_option)

    def _games(self, number: int) -> Path:
        return self._state.home(number) / "games"

    def _sizes(self, last: int) -> list[int]:
        """Return the positions of each generation up to this one, from generation 0, which has none."""
        return [positions_in(self._games(number)) for number in range(last + 1)]

    def _generate(self, number: int, positions: int) -> None:
        if RunFolder(self._state.home(number) / "run").config.exists():  # Its training has begun, on these games.
            return
        settings, folder = self._settings, self._games(number)
        adjudication = replace(settings.games.adjudication, draw_cp=settings.self_play_draw_cp)
        games = replace(settings.games, adjudication=adjudication)
        recipe = DatagenSettings.of(self._player(self._state.best), games, self._seed(number), "viri")
        recipe = replace(recipe, hindsight=stored_setting(folder, "hindsight", HINDSIGHT))
        if generate(recipe, folder, positions, max(SHARD_SIZE, positions // 20), games.workers) < positions:
            raise _Stopped

    def _train(self, number: int, config: Config) -> None:
        folder = RunFolder(self._state.home(number) / "run")
        if folder.summary.exists() and json.loads(folder.summary.read_bytes())["ending"] != "interrupted":
            return
        if folder.config.exists():
            config = inherited(asdict(Config(resume=str(folder.path), trust_code=config.trust_code)), [])
        summary = train(replace(config, run_dir=str(folder.path)))
        if summary and summary["ending"] == "interrupted":
            raise _Stopped

    def _make_random_net(self) -> None:
        config = self._configure(_start(self._state.seed, None))
        self._train(0, replace(config, stages=[], train=replace(config.train, steps=0, dashboard=False)))

    def _learn(self, number: int) -> None:
        """Train on all the games that the best net has played and on recent others, starting from its weights."""
        state, best = self._state, self._state.best
        start = str(state.home(best) / "run") if best or not self._settings.engine else self._settings.first_net
        sizes = self._sizes(number)
        first = min(first_in_window(sizes), best + 1)
        games = [str(self._games(each)) for each in range(first, number + 1)]
        kept = sum(each.kept for each in state.generations)
        keys = training_keys(sum(sizes[first:]), None if self._settings.engine else kept)
        config = self._configure([*_start(self._seed(number), start), *keys])
        self._train(number, replace(config, data=replace(config.data, train=games)))

    def _play(self, first: int, second: int, settings: MatchSettings, file_name: str) -> dict[str, Any]:
        path = self._state.home(first) / file_name
        (report,), stopped = play_contest([self._player(first), self._player(second)], [(0, 1)], settings, path)
        if stopped:
            raise _Stopped
        if report["elo"] is None:
            advice = f"mend the engine or lengthen its limit, remove {path}, and run the command again"
            raise EngineError(f"generation {first}: {in_words(report)}; {advice}")
        return report

    def _test(self, number: int) -> Generation:
        settings = self._settings
        match = settings.games.for_matches(settings.sprt_games, self._seed(number), settings.sprt)
        report = self._play(number, self._state.best, match, "match.json")
        return Generation(report["sprt"]["accepted"] == "H1", report["games"], report["elo"], report["elo_error"])

    def _measure_total(self) -> None:
        games, best = self._settings.games, self._state.best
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
            self._make_random_net()
        self._measure_total()
        pace = math.inf  # positions a second, over all the steps of the last generation
        for number in numbers:
            started, (*before, held) = time.monotonic(), self._sizes(number)
            if not (positions := generation_size(sum(before), settings.positions, pace * (deadline - started))):
                break
            log.info("generation %s: playing %s positions", number, f"{positions:,}")
            self._generate(number, positions)
            log.info("generation %s: training", number)
            self._learn(number)
            log.info("generation %s: testing", number)
            state.add(self._test(number))
            self._measure_total()
            log.info("%s", generation_in_words(state.table()[-1]))
            pace = pace if held else positions / (time.monotonic() - started)


def _check(settings: ImproveSettings, configure: Configure) -> None:
    """Find now what would otherwise fail only after the first games."""
    settings.games.for_matches(settings.sprt_games, settings.seed or 0, settings.sprt)
    first_weights(configure(_start(0, settings.first_net)))[0].require_built_in()
    if settings.program:
        with closing(UciPlayer(settings.program, settings.options, settings.limit.timeout)) as player:
            player.require_option(settings.net_option)


def improve(settings: ImproveSettings, configure: Configure) -> dict[str, Any]:
    """Fill the folder until the generations are done, the time is up or Ctrl-C. Returns them all and the best net."""
    _check(settings, configure)
    with claimed(settings.folder):
        origin = {"engine": settings.program or absolute(settings.engine), "net": absolute(settings.net)}
        state = ImproveState(settings.folder, origin, settings.seed)
        improvement = _Improvement(settings, configure, state)
        try:
            improvement.run()
        except _Stopped:
            log.warning("stopped; the same improve command goes on")
        return {"generations": state.table(), "best": improvement.net(state.best) if state.best else None}
