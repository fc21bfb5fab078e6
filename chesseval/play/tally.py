"""The counts of a match, and what may be concluded from them."""

import logging
import statistics
from dataclasses import dataclass, field
from typing import Any

import chess

from chesseval.play.elo import Sprt, elo_with_error, elo_with_interval
from chesseval.play.game import Game
from chesseval.play.game_record import printable

log = logging.getLogger(__name__)

MOST_FORFEITED = 0.2  # If a larger share of the pairs holds a forfeit, the rest are no fair sample.
HOPELESS_PAIRS = 20  # An SPRT that forfeits decide is given up after so many forfeited pairs.


@dataclass
class Effort:
    """An effort sums up one player's searches."""

    nodes: int = 0
    seconds: float = 0.0
    games: int = 0
    depths: float = 0.0  # the sum of each game's median depth; a mean would be ruled by trivial endings

    def add(self, game: Game, colour: chess.Color) -> None:
        self.nodes += game.nodes[not colour]
        self.seconds += game.seconds[not colour]
        if depths := [depth for depth in game.depths[game.opening.turn != colour :: 2] if depth]:
            self.games += 1
            self.depths += statistics.median(depths)

    def report(self) -> dict[str, float | None]:
        speed = self.nodes / self.seconds if self.seconds else None
        return {"nodes_per_second": speed, "depth": self.depths / self.games if self.games else None}


@dataclass
class Tally:
    """The counts are the first player's. A pair with a forfeit says nothing of strength, and is not rated."""

    pairs: list[int] = field(default_factory=lambda: [0] * 5)  # by half-points
    games: list[int] = field(default_factory=lambda: [0] * 3)
    forfeits: list[dict[str, Any]] = field(default_factory=list)
    forfeited_pairs: list[int] = field(default_factory=lambda: [0] * 5)  # those of `pairs` that hold a forfeit
    efforts: list[Effort] = field(default_factory=lambda: [Effort(), Effort()])

    def add(self, games: list[Game]) -> None:
        points = round(2 * games[0].result), round(2 - 2 * games[1].result)
        self.pairs[sum(points)] += 1
        self.forfeited_pairs[sum(points)] += any(game.forfeit is not None for game in games)
        for game, half_points, colour in zip(games, points, (chess.WHITE, chess.BLACK), strict=True):
            self.games[half_points] += 1
            self.efforts[0].add(game, colour)
            self.efforts[1].add(game, not colour)
            if game.forfeit is not None:
                player = "A" if game.forfeit == colour else "B"
                self.forfeits.append({"game": sum(self.games), "player": player, "cause": game.ending})
                log.warning("game %s: %s %s", sum(self.games), player, printable(game.ending))

    @property
    def rated_pairs(self) -> list[int]:
        return [count - forfeited for count, forfeited in zip(self.pairs, self.forfeited_pairs, strict=True)]

    @property
    def forfeits_decide(self) -> bool:
        """Return whether forfeits are many, or counting them as losses would move the Elo by half of its error."""
        if not self.forfeits or sum(self.forfeited_pairs) > MOST_FORFEITED * sum(self.pairs):
            return bool(self.forfeits)
        elo, error = elo_with_error(self.rated_pairs)
        return abs(elo_with_error(self.pairs)[0] - elo) > error / 2

    def verdict(self, sprt: Sprt) -> str | None:
        """A hypothesis is accepted only if it would be both with the forfeits and without them."""
        verdict = sprt.verdict(self.rated_pairs)
        return None if self.forfeits and (self.forfeits_decide or sprt.verdict(self.pairs) != verdict) else verdict

    def ends(self, sprt: Sprt) -> bool:
        if self.forfeits_decide:
            return sum(self.forfeited_pairs) >= HOPELESS_PAIRS
        return self.verdict(sprt) is not None

    def report(self, sprt: Sprt | None) -> dict[str, Any]:
        losses, draws, wins = self.games
        report: dict[str, Any] = {"games": sum(self.games), "wins": wins, "draws": draws, "losses": losses}
        report["score"] = (wins + draws / 2) / max(sum(self.games), 1)
        elo, low, high = elo_with_interval(self.rated_pairs)
        rating = {"elo": elo, "elo_error": (high - low) / 2, "elo_low": low, "elo_high": high}
        report |= dict.fromkeys(rating) if self.forfeits_decide else rating
        report |= {"pairs": self.pairs, "rated_pairs": self.rated_pairs, "forfeits": self.forfeits}
        report["sides"] = {
            side: effort.report() | {"forfeits": sum(x["player"] == side for x in self.forfeits)}
            for side, effort in zip("AB", self.efforts, strict=True)
        }
        if sprt:
            report["sprt"] = {"llr": sprt.llr(self.rated_pairs), "bounds": sprt.bounds, "accepted": self.verdict(sprt)}
            report["sprt"]["expected_games"] = sprt.expected_games(self.rated_pairs)
        return report
