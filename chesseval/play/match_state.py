"""The files of a match or a tournament: its games, and the counts from which it can be continued."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chesseval.config.checks import build
from chesseval.errors import ConfigError
from chesseval.play.engine import SEARCH_VERSION
from chesseval.play.game import Game
from chesseval.play.game_record import prepare_to_append
from chesseval.play.match import MatchSettings, Pairing
from chesseval.play.tally import Effort, Tally
from chesseval.storage.state import StateFormat
from chesseval.storage.writing import append, claimed_file

log = logging.getLogger(__name__)


def _with_forfeited_pairs(tally: dict[str, Any]) -> dict[str, Any]:
    """Count the pairs with a forfeit. Version 1 did not record their other game, so the commonest outcome is taken."""
    by_pair, forfeited = defaultdict(list), [0] * 5
    for forfeit in tally["forfeits"]:
        by_pair[(forfeit["game"] - 1) // 2].append(2 * (forfeit["player"] == "B"))
    for points in sorted(by_pair.values(), key=len, reverse=True):
        possible = range(sum(points), sum(points) + 2 * (2 - len(points)) + 1)
        forfeited[max(possible, key=lambda total: tally["pairs"][total] - forfeited[total])] += 1
    return tally | {"forfeited_pairs": list(map(min, forfeited, tally["pairs"]))}


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Migrate a state of version 1. It repeated the openings when they ran out, and its search was the first."""
    tallies: list[Any] = [_with_forfeited_pairs(tally) | {"efforts": [{}, {}]} for tally in stored["tallies"]]
    added = {"soft_nodes": None, "equal_time": None, "margin": None}
    settings = stored["settings"] | {"limits": [limit | added for limit in stored["settings"]["limits"]]}
    pairs = max(sum(tally["pairs"]) for tally in tallies)
    stored = stored | {"settings": settings, "tallies": tallies, "last_games": None, "pairs_with_repeats": pairs}
    return stored | {"search_version": 1, "earlier_searches": []}


FORMAT = StateFormat("the state of a match", "--state", (_from_version_1,))


def _tally_of(stored: dict[str, Any]) -> Tally:
    pairs, games, forfeited = ([int(count) for count in stored[key]] for key in ("pairs", "games", "forfeited_pairs"))
    if (len(pairs), len(games), len(forfeited), 2 * sum(pairs)) != (5, 3, 5, sum(games)) or min(pairs + games) < 0:
        raise ValueError
    forfeits = [
        {"game": int(x["game"]), "player": str(x["player"]), "cause": str(x["cause"])} for x in stored["forfeits"]
    ]
    first, second = (build(Effort, effort) for effort in stored["efforts"])
    return Tally(pairs, games, forfeits, forfeited, [first, second])


def nodes_for_times(state: Path | None) -> dict[tuple[str, float], int]:
    """Return the nodes that a stored match chose for equal time, by each player's identity and time."""
    if not state or not state.exists():
        return {}
    with FORMAT.reading(state) as stored:
        sides = zip(stored["settings"]["players"], stored["settings"]["limits"], strict=True)
        return {(player, limit["equal_time"]): int(limit["nodes"]) for player, limit in sides if limit["equal_time"]}


def _complete(pgn: Path, offset: int, text: str) -> None:
    """Append whatever part of the last counted games a kill has kept out of the PGN."""
    if pgn.is_file() and pgn.stat().st_size >= offset:
        games = text.encode(errors="replace")
        with pgn.open("rb") as file:
            file.seek(offset)
            found = file.read(len(games))
        if games.startswith(found):
            append(pgn, games[len(found) :])


class MatchState:
    """A stored state gives the pairings their counts. Of its settings, the number of games and the SPRT may change."""

    def __init__(
        self, state: Path | None, pgn: Path | None, pairings: Sequence[Pairing], settings: MatchSettings
    ) -> None:
        self._state, self._pgn, self._pairings = state, pgn, pairings
        self._pairs_with_repeats = 0
        self._search_version = SEARCH_VERSION
        self._earlier_searches: list[dict[str, Any]] = []  # counts that were set aside, each with its search's version
        if state:
            sides = [side for pairing in pairings for side in (pairing.a, pairing.b)]
            facts = {
                "players": [side.pool.identity for side in sides],
                "limits": [asdict(side.limit) | {"timeout": None, "margin": None} for side in sides],
                "openings": settings.openings.identity,
                "adjudication": asdict(settings.adjudication),
            }
            self._settings: dict[str, Any] = json.loads(json.dumps(facts))
            if state.exists():
                self._read(state)
                self._part_searches(settings)
        if settings.openings.has_run_out(self._pairs_with_repeats):
            problem = f"its first {self._pairs_with_repeats:,} pairs played some openings twice"
            log.warning("%s is of an earlier chesseval, and %s, so the interval is too narrow", state, problem)
        if pgn:
            prepare_to_append(pgn)
        self.save()

    def _read(self, path: Path) -> None:
        with FORMAT.reading(path) as stored:
            tallies = list(map(_tally_of, stored["tallies"]))
            settings = dict(stored["settings"])
            if changed := [name for name, value in self._settings.items() if settings.get(name) != value]:
                raise ConfigError(f"{path} is of games with other {' and '.join(changed)}; choose another --state")
            for pairing, tally in zip(self._pairings, tallies, strict=True):
                pairing.tally = tally
            self._pairs_with_repeats = int(stored["pairs_with_repeats"])
            self._search_version = int(stored["search_version"])
            self._earlier_searches = list(stored["earlier_searches"])
            if (last := stored["last_games"]) and self._pgn and last["pgn"] == self._pgn.name:
                _complete(self._pgn, last["offset"], last["text"])

    def _part_searches(self, settings: MatchSettings) -> None:
        """Games of another built-in search are reported as they are, but are set aside before any is added."""
        with_nets = [each for each in self._pairings if each.a.pool.search_version or each.b.pool.search_version]
        if self._search_version == SEARCH_VERSION or not with_nets:
            return
        if all(pairing.is_over(settings) for pairing in with_nets):
            log.info("%s counts games of an earlier chesseval's search", self._state)
            return
        tallies = [asdict(pairing.tally) for pairing in self._pairings]
        self._earlier_searches.append({"search_version": self._search_version, "tallies": tallies})
        games = sum(sum(pairing.tally.games) for pairing in with_nets)
        change = f"its {games:,} games of the earlier one stay in it as `earlier_searches`, and the count starts again"
        log.warning("%s goes on with a new built-in search; %s", self._state, change)
        for pairing in with_nets:
            pairing.tally = Tally()
        self._search_version = SEARCH_VERSION
        if len(with_nets) == len(self._pairings):
            self._pairs_with_repeats = 0

    def save(self, last_games: dict[str, Any] | None = None) -> None:
        """Write the state. It counts a pair before the PGN has it, so `last_games` holds what a kill could lose."""
        if self._state:
            tallies = [asdict(pairing.tally) for pairing in self._pairings]
            content: dict[str, Any] = {"settings": self._settings, "tallies": tallies, "last_games": last_games}
            content |= {"search_version": self._search_version, "earlier_searches": self._earlier_searches}
            FORMAT.write(self._state, {**content, "pairs_with_repeats": self._pairs_with_repeats})

    def record(self, pairing: Pairing, games: list[Game]) -> None:
        """Store a pair that has just been counted."""
        if self._pgn:
            text = pairing.as_pgn(games)
            self.save({"pgn": self._pgn.name, "offset": self._pgn.stat().st_size, "text": text})
            append(self._pgn, text.encode(errors="replace"))
        else:
            self.save()


@contextmanager
def open_match_state(
    state: Path | None, pgn: Path | None, pairings: Sequence[Pairing], settings: MatchSettings
) -> Iterator[MatchState]:
    """Open the state and lock both files, since another command that wrote them would play the same games."""
    with ExitStack() as stack:
        for path in filter(None, (state, pgn)):
            stack.enter_context(claimed_file(path))
        match_state = MatchState(state, pgn, pairings, settings)
        yield match_state
        match_state.save()
