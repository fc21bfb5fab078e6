"""Matches: each opening is played twice, with the colours changed."""

import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import chess

from chesseval.config.checks import within
from chesseval.play.elo import Sprt, elo_with_error
from chesseval.play.game import Game, Side, play_game
from chesseval.play.game_record import as_pgn, printable
from chesseval.play.openings import Openings, is_balanced
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool
from chesseval.play.referee import Adjudication
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.threads import ordered_map
from chesseval.storage.writing import append

log = logging.getLogger(__name__)

CHECKED_OPENINGS = 1000  # of a match without an end


@dataclass(frozen=True)
class MatchSettings:
    games: int | None  # None: until the SPRT is decided
    openings: Openings
    workers: int
    adjudication: Adjudication = field(default_factory=Adjudication)
    sprt: Sprt | None = None

    def __post_init__(self) -> None:
        within("the number of games", self.games, 1)
        self.openings.check(self.pairs or CHECKED_OPENINGS)

    @property
    def pairs(self) -> int | None:
        return self.games and -(-self.games // 2)


class Entrant(NamedTuple):
    pool: PlayerPool
    limit: Limit


@dataclass
class Tally:
    """For the first of two players."""

    pairs: list[int] = field(default_factory=lambda: [0] * 5)  # by half-points
    games: list[int] = field(default_factory=lambda: [0] * 3)
    forfeits: list[dict[str, Any]] = field(default_factory=list)

    def add(self, games: list[Game]) -> None:
        points = round(2 * games[0].result), round(2 - 2 * games[1].result)
        self.pairs[sum(points)] += 1
        for game, half_points, colour in zip(games, points, (chess.WHITE, chess.BLACK), strict=True):
            self.games[half_points] += 1
            if game.forfeit is not None:
                player = "A" if game.forfeit == colour else "B"
                self.forfeits.append({"game": sum(self.games), "player": player, "cause": game.ending})
                log.warning("game %s: %s %s", sum(self.games), player, printable(game.ending))

    def report(self, sprt: Sprt | None) -> dict[str, Any]:
        (losses, draws, wins), (elo, error) = self.games, elo_with_error(self.pairs)
        report: dict[str, Any] = {"games": sum(self.games), "wins": wins, "draws": draws, "losses": losses}
        report |= {"score": (wins + draws / 2) / max(sum(self.games), 1), "elo": elo, "elo_error": error}
        report |= {"pairs": self.pairs, "forfeits": self.forfeits}
        if sprt:
            report["sprt"] = {"llr": sprt.llr(self.pairs), "bounds": sprt.bounds, "accepted": sprt.verdict(self.pairs)}
            report["sprt"]["expected_games"] = sprt.expected_games(self.pairs)
        return report


@dataclass
class Pairing:
    a: Entrant
    b: Entrant
    tally: Tally = field(default_factory=Tally)

    def is_over(self, settings: MatchSettings) -> bool:
        decided = settings.sprt and settings.sprt.verdict(self.tally.pairs)
        return bool(decided or (settings.pairs and sum(self.tally.pairs) >= settings.pairs))

    def expected_games(self, settings: MatchSettings) -> int:
        by_sprt = settings.sprt and settings.sprt.expected_games(self.tally.pairs)
        return min(games for games in (by_sprt, settings.pairs and 2 * settings.pairs) if games)

    def report(self, settings: MatchSettings) -> dict[str, Any]:
        return {"a": self.a.pool.name, "b": self.b.pool.name} | self.tally.report(settings.sprt)


def play_pairings(
    pairings: Sequence[Pairing],
    settings: MatchSettings,
    pgn: Path | None = None,
    interrupted: Callable[[], bool] = lambda: False,
    after_pair: Callable[[], object] = lambda: None,
) -> None:
    """Go on with each until it is over, an opening at a time for all.

    Pairs count in the order of their openings, so the number of workers changes nothing.
    """
    over, expected = threading.Event(), [pairing.expected_games(settings) for pairing in pairings]
    going = {place for place, pairing in enumerate(pairings) if not pairing.is_over(settings)}
    firsts = [sum(pairing.tally.pairs) for pairing in pairings]

    def jobs() -> Iterator[tuple[int, int]]:
        for number in range(min(firsts), settings.pairs) if settings.pairs else itertools.count(min(firsts)):
            if not going:
                return
            yield from ((place, number) for place in sorted(going) if number >= firsts[place])

    def play_pair(job: tuple[int, int]) -> tuple[int, list[Game]]:
        pairing, opening = pairings[job[0]], settings.openings.pick(job[1], is_balanced)
        rules = opening, settings.adjudication, lambda: over.is_set() or interrupted()
        with pairing.a.pool.lent() as first, pairing.b.pool.lent() as second:
            a, b = Side(first, pairing.a.limit), Side(second, pairing.b.limit)
            return job[0], [play_game(a, b, *rules), play_game(b, a, *rules)]

    played = ordered_map(play_pair, jobs(), settings.workers, ahead=4)
    with closing(played), progress_bar("game", total=sum(expected), initial=2 * sum(firsts)) as bar:
        try:
            for place, games in played:
                if interrupted():
                    break
                if place not in going:
                    continue
                pairing = pairings[place]
                pairing.tally.add(games)
                if pgn:
                    names, count = (pairing.a.pool.name, pairing.b.pool.name), sum(pairing.tally.games)
                    text = as_pgn(games[0], *names, count - 1) + as_pgn(games[1], names[1], names[0], count)
                    append(pgn, text.encode(errors="replace"))
                after_pair()
                expected[place] = pairing.expected_games(settings)
                if len(pairings) == 1:
                    bar.set_postfix_str("Elo {:+.0f} +- {:.0f}".format(*elo_with_error(pairing.tally.pairs)), False)
                bar.total = sum(expected)
                bar.update(2)
                if pairing.is_over(settings):
                    going.remove(place)
                if not going:
                    break
        finally:
            over.set()
    if settings.openings.repeat_within(max(sum(pairing.tally.pairs) for pairing in pairings)):
        log.warning("there are more pairs than openings, so games may repeat and the interval is too narrow")


def play_match(a: Entrant, b: Entrant, settings: MatchSettings, interrupted: Callable[[], bool]) -> dict[str, Any]:
    """The result for `a`."""
    play_pairings([pairing := Pairing(a, b)], settings, interrupted=interrupted)
    return pairing.report(settings)
