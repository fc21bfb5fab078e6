"""Matches: each opening is played twice, with the colours changed."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import chess

from chesseval.config.checks import within
from chesseval.play.elo import Sprt, elo_with_interval
from chesseval.play.game import Game, Side, play_game
from chesseval.play.game_record import as_pgn
from chesseval.play.openings import Openings
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool, ending_quietly
from chesseval.play.referee import Adjudication
from chesseval.play.reports import elo_in_words
from chesseval.play.tally import Tally
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.threads import ordered_map

_SECONDS_BETWEEN_RATINGS = 1  # in the progress bar; an uneven interval takes the GIL from the games for milliseconds


@dataclass(frozen=True)
class MatchSettings:
    games: int | None  # None: until the SPRT is decided
    openings: Openings
    workers: int
    adjudication: Adjudication = field(default_factory=Adjudication)
    sprt: Sprt | None = None
    trust_code: bool = False  # whether a net may name a class to import

    def __post_init__(self) -> None:
        within("the number of games", self.games, 1)
        self.openings.check(self.pairs)

    @property
    def pairs(self) -> int | None:
        return self.games and -(-self.games // 2)


class Entrant(NamedTuple):
    pool: PlayerPool
    limit: Limit


@dataclass
class Pairing:
    a: Entrant
    b: Entrant
    tally: Tally = field(default_factory=Tally)

    def is_over(self, settings: MatchSettings) -> bool:
        decided = settings.sprt and self.tally.ends(settings.sprt)
        return bool(decided or (settings.pairs and sum(self.tally.pairs) >= settings.pairs))

    def expected_games(self, settings: MatchSettings) -> int:
        by_sprt = settings.sprt and max(settings.sprt.expected_games(self.tally.rated_pairs), 2)
        return min(games for games in (by_sprt, settings.pairs and 2 * settings.pairs) if games)

    def as_pgn(self, games: list[Game]) -> str:
        """Return the PGN of `games`, which must be the pair that was counted last."""
        a, b, count = self.a.pool.name, self.b.pool.name, sum(self.tally.games)
        return as_pgn(games[0], a, b, count - 1) + as_pgn(games[1], b, a, count)

    def report(self, settings: MatchSettings) -> dict[str, Any]:
        report = self.tally.report(settings.sprt)
        for side, entrant in zip("AB", (self.a, self.b), strict=True):
            report["sides"][side]["nodes"] = entrant.limit.nodes
        return {"a": self.a.pool.name, "b": self.b.pool.name} | report


def play_pairings(
    pairings: Sequence[Pairing],
    settings: MatchSettings,
    interrupted: Callable[[], bool],
    after_pair: Callable[[Pairing, list[Game]], object] = lambda _pairing, _games: None,
) -> None:
    """Play each pairing until it is over. All pairings play an opening before any plays the next.

    Pairs count in the order of their openings, so the number of workers changes nothing.
    """
    over = threading.Event()
    expected = [pairing.expected_games(settings) for pairing in pairings]
    unfinished = {place for place, pairing in enumerate(pairings) if not pairing.is_over(settings)}
    firsts = [sum(pairing.tally.pairs) for pairing in pairings]

    def jobs() -> Iterator[tuple[int, chess.Board]]:
        openings = settings.openings.starting_at(min(firsts))
        for number in itertools.count(min(firsts)):
            if not unfinished or number == settings.pairs:
                return
            opening = next(openings)
            yield from ((place, opening.copy()) for place in sorted(unfinished) if number >= firsts[place])

    def play_pair(job: tuple[int, chess.Board]) -> tuple[int, list[Game]]:
        place, opening = job
        pairing = pairings[place]
        rules = opening, settings.adjudication, lambda: over.is_set() or interrupted()
        with pairing.a.pool.borrow() as first, pairing.b.pool.borrow() as second:
            a, b = Side(first, pairing.a.limit), Side(second, pairing.b.limit)
            return place, [play_game(a, b, *rules), play_game(b, a, *rules)]

    shown = 0.0
    played = ordered_map(play_pair, jobs(), settings.workers, ahead=4)
    with closing(played), progress_bar("game", total=sum(expected), initial=2 * sum(firsts)) as bar, ending_quietly():
        try:
            for place, games in played:
                if interrupted():
                    break
                if place not in unfinished:
                    continue
                pairing = pairings[place]
                pairing.tally.add(games)
                after_pair(pairing, games)
                expected[place] = pairing.expected_games(settings)
                if len(pairings) == 1 and not bar.disable and time.monotonic() > shown + _SECONDS_BETWEEN_RATINGS:
                    shown = time.monotonic()
                    bar.set_postfix_str(elo_in_words(*elo_with_interval(pairing.tally.rated_pairs)), refresh=False)
                bar.total = sum(expected)
                bar.update(2)
                if pairing.is_over(settings):
                    unfinished.remove(place)
                if not unfinished:
                    break
        finally:
            over.set()


def play_match(a: Entrant, b: Entrant, settings: MatchSettings, interrupted: Callable[[], bool]) -> dict[str, Any]:
    """Play one match, and return its report from the point of view of `a`."""
    pairing = Pairing(a, b)
    play_pairings([pairing], settings, interrupted)
    return pairing.report(settings)
