"""Self-play, training and a match, in turn. Each of the three knows how to go on where it stopped."""

import json
import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from chesseval.config.checks import within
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
from chesseval.play.shards import DatagenSettings
from chesseval.play.uci_player import UciPlayer
from chesseval.storage.writing import claimed
from chesseval.training.inherit import inherited
from chesseval.training.resume import first_weights
from chesseval.training.run import train
from chesseval.training.run_folder import RunFolder
from chesseval.workflows.improve_state import Generation, ImproveState, generation_in_words

log = logging.getLogger(__name__)

SEEDS = 100_000  # of generations, for each seed of a folder
SHARD_SIZE = 20_000
TOTAL_PLIES = 2  # after a book's openings, so that the match for the total repeats no game of an SPRT

Configure = Callable[[int, str | None], Config]  # from a seed and a net to start from, to a run with the user's keys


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
    generations: int
    positions: int  # in each generation
    sprt: Sprt | None
    sprt_games: int | None  # the most in one SPRT
    total_games: int  # that each kept net plays against the first
    seed: int | None  # None: the folder's own

    def __post_init__(self) -> None:
        within("--generations", self.generations, 1, SEEDS // 2 - 1)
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

    def _generate(self, number: int) -> None:
        settings = self._settings
        adjudication = replace(settings.games.adjudication, draw_cp=settings.self_play_draw_cp)
        games = replace(settings.games, adjudication=adjudication)
        recipe = DatagenSettings.of(self._player(self._state.best), games, self._seed(number), "viri")
        folder = self._state.home(number) / "games"
        if generate(recipe, folder, settings.positions, SHARD_SIZE, games.workers) < settings.positions:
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
        config = self._configure(self._state.seed, None)
        self._train(0, replace(config, stages=[], train=replace(config.train, steps=0, dashboard=False)))

    def _learn(self, number: int) -> None:
        """Train on all the games that the best net has played, starting from its weights."""
        state, best = self._state, self._state.best
        start = str(state.home(best) / "run") if best or not self._settings.engine else self._settings.first_net
        config = self._configure(self._seed(number), start)
        games = [str(state.home(each) / "games") for each in range(best + 1, number + 1)]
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
        match = games.for_matches(self._settings.total_games, self._seed(best + SEEDS // 2))
        report = self._play(best, 0, match, "total.json")
        self._state.set_total(report["elo"], report["elo_error"])

    def run(self) -> None:
        if not self._settings.engine:
            self._make_random_net()
        self._measure_total()
        for number in range(len(self._state.generations) + 1, self._settings.generations + 1):
            log.info("generation %s: playing", number)
            self._generate(number)
            log.info("generation %s: training", number)
            self._learn(number)
            log.info("generation %s: testing", number)
            self._state.add(self._test(number))
            self._measure_total()
            log.info("%s", generation_in_words(self._state.table()[-1]))


def _check(settings: ImproveSettings, configure: Configure) -> None:
    """Find now what would otherwise fail only after the first games."""
    settings.games.for_matches(settings.sprt_games, settings.seed or 0, settings.sprt)
    first_weights(configure(0, settings.first_net))[0].require_built_in()
    if settings.program:
        with closing(UciPlayer(settings.program, settings.options, settings.limit.timeout)) as player:
            player.require_option(settings.net_option)


def improve(settings: ImproveSettings, configure: Configure) -> dict[str, Any]:
    """Fill the folder up to `settings.generations`, or until Ctrl-C. Returns all generations and the best net."""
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
