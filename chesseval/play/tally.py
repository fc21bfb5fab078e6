"""The counts of a match, and what may be concluded from them."""

import logging
from dataclasses import dataclass, field
from typing import Any

import chess

from chesseval.play.elo import Sprt, elo_with_error
from chesseval.play.game import Game
from chesseval.play.game_record import printable

log = logging.getLogger(__name__)

MOST_FORFEITED = 0.2  # If a larger share of the pairs holds a forfeit, the rest are no fair sample.
HOPELESS_PAIRS = 20  # An SPRT that forfeits decide is given up after so many forfeited pairs.


@dataclass
class Tally:
    """The counts are the first player's. A pair with a forfeit says nothing of strength, and is not rated."""

    pairs: list[int] = field(default_factory=lambda: [0] * 5)  # by half-points
    games: list[int] = field(default_factory=lambda: [0] * 3)
    forfeits: list[dict[str, Any]] = field(default_factory=list)
    forfeited_pairs: list[int] = field(default_factory=lambda: [0] * 5)  # those of `pairs` that hold a forfeit

    def add(self, games: list[Game]) -> None:
        points = round(2 * games[0].result), round(2 - 2 * games[1].result)
        self.pairs[sum(points)] += 1
        self.forfeited_pairs[sum(points)] += any(game.forfeit is not None for game in games)
        for game, half_points, colour in zip(games, points, (chess.WHITE, chess.BLACK), strict=True):
            self.games[half_points] += 1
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
        elo, error = (None, None) if self.forfeits_decide else elo_with_error(self.rated_pairs)
        report: dict[str, Any] = {"games": sum(self.games), "wins": wins, "draws": draws, "losses": losses}
        report |= {"score": (wins + draws / 2) / max(sum(self.games), 1), "elo": elo, "elo_error": error}
        report |= {"pairs": self.pairs, "rated_pairs": self.rated_pairs, "forfeits": self.forfeits}
        report["sides"] = {side: {"forfeits": sum(x["player"] == side for x in self.forfeits)} for side in "AB"}
        if sprt:
            report["sprt"] = {"llr": sprt.llr(self.rated_pairs), "bounds": sprt.bounds, "accepted": self.verdict(sprt)}
            report["sprt"]["expected_games"] = sprt.expected_games(self.rated_pairs)
        return report
