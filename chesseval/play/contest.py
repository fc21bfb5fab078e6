"""Matches among named players: the one path of `match`, `tournament`, `rank` and `improve`."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from chesseval.play.elo import Sprt
from chesseval.play.equal_time import with_equal_time
from chesseval.play.match import Entrant, MatchSettings, Pairing, play_pairings
from chesseval.play.match_state import nodes_for_times, open_match_state
from chesseval.play.openings import Openings
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool, check_limit
from chesseval.play.referee import Adjudication
from chesseval.runtime.signals import stop_requests

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GameSettings:
    """These settings say how games start and end, and how they are run."""

    adjudication: Adjudication
    book: str | None
    random_plies: int | None
    start: str
    workers: int
    trust_code: bool

    def for_matches(self, games: int | None, seed: int, sprt: Sprt | None = None) -> MatchSettings:
        openings = Openings.for_matches(self.book, self.random_plies, seed, self.start)
        return MatchSettings(games, openings, self.workers, self.adjudication, sprt, self.trust_code)


class Contestant(NamedTuple):
    spec: str  # a net or a UCI engine
    limit: Limit
    options: dict[str, str]

    @contextmanager
    def entered(self, trust_code: bool) -> Iterator[Entrant]:
        check_limit(self.spec, self.limit)
        with PlayerPool(self.spec, self.options, self.limit.timeout, trust_code=trust_code) as pool:
            yield Entrant(pool, self.limit)


def _make_names_unique(pools: list[PlayerPool]) -> None:
    counts = Counter(pool.name for pool in pools)
    for place, pool in enumerate(pools):
        if counts[pool.name] > 1:
            pool.name += f" ({'AB'[place] if len(pools) == 2 else place + 1})"


def play_contest(
    players: Sequence[Contestant],
    places: Sequence[tuple[int, int]],
    settings: MatchSettings,
    state: Path | None = None,
    pgn: Path | None = None,
) -> tuple[list[dict[str, Any]], bool]:
    """Play a match for each pair of player indices in `places`. Return the reports, and whether Ctrl-C stopped them.

    With a `state` file, the same call continues the matches later.
    """
    with ExitStack() as stack:
        entrants = [stack.enter_context(player.entered(settings.trust_code)) for player in players]
        _make_names_unique([entrant.pool for entrant in entrants])
        entrants = with_equal_time(entrants, nodes_for_times(state))
        pairings = [Pairing(entrants[a], entrants[b]) for a, b in places]
        match_state = stack.enter_context(open_match_state(state, pgn, pairings, settings))
        if settings.sprt:
            games = sum(pairing.expected_games(settings) for pairing in pairings)
            log.info("the SPRT expects to need about %s games", f"{games:,}")
        stop = stack.enter_context(stop_requests())
        play_pairings(pairings, settings, stop.is_set, match_state.record)
    return [pairing.report(settings) for pairing in pairings], stop.is_set()
