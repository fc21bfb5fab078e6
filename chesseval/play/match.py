"""A match: each opening is played twice, with the colours changed."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TextIO

import chess
import chess.pgn

from chesseval.board.notation import to_uci
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.config.checks import within
from chesseval.play.elo import Sprt, elo_with_error
from chesseval.play.game import Game, play_game
from chesseval.play.openings import Openings, is_balanced
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool
from chesseval.play.referee import Adjudication
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.threads import ordered_map

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MatchSettings:
    games: int
    limit: Limit
    openings: Openings
    workers: int
    adjudication: Adjudication = field(default_factory=Adjudication)
    sprt: Sprt | None = None

    def __post_init__(self) -> None:
        within("the number of games", self.games, 1)
        self.openings.check(self.pairs)

    @property
    def pairs(self) -> int:
        return -(-self.games // 2)


def _printable(text: str, forbidden: str = "") -> str:
    return "".join(char if char.isprintable() and char not in forbidden else " " for char in text)


def _score_comment(cp: float) -> str:
    """As cutechess writes it, so that the file can be trained on. The depth is not known."""
    if abs(cp) >= MATE_THRESHOLD:
        return f"{'+' if cp > 0 else '-'}M{MATE_CP - abs(cp):.0f}/0"
    return f"{cp / 100:+.2f}/0"


def as_pgn(game: Game, white: str, black: str, number: int) -> str:
    record = chess.pgn.Game()
    record.setup(game.opening)
    tags = {
        "Event": "chesseval match",
        "Date": f"{date.today():%Y.%m.%d}",
        "Round": str(number),
        "White": white,
        "Black": black,
    }
    tags |= {"Result": {1.0: "1-0", 0.5: "1/2-1/2", 0.0: "0-1"}[game.result], "Termination": game.ending}
    record.headers.update({name: _printable(value, '"\\') for name, value in tags.items()})
    node: chess.pgn.GameNode = record
    for move, cp in zip(game.positions.move.tolist(), game.positions.cp.tolist(), strict=True):
        comment = "" if math.isnan(cp) else _score_comment(cp if node.turn() == chess.WHITE else -cp)
        node = node.add_variation(chess.Move.from_uci(to_uci(move, game.opening.chess960)), comment=comment)
    return f"{record}\n\n"


class _Tally:
    def __init__(self, sprt: Sprt | None) -> None:
        self._sprt = sprt
        self.pairs, self.games = [0] * 5, [0] * 3
        self.forfeits: list[dict[str, Any]] = []

    def add(self, games: list[Game]) -> None:
        points = round(2 * games[0].result), round(2 - 2 * games[1].result)
        self.pairs[sum(points)] += 1
        for game, half_points, colour in zip(games, points, (chess.WHITE, chess.BLACK), strict=True):
            self.games[half_points] += 1
            if game.forfeit is not None:
                player = "A" if game.forfeit == colour else "B"
                self.forfeits.append({"game": sum(self.games), "player": player, "cause": game.ending})
                log.warning("game %s: %s %s", sum(self.games), player, _printable(game.ending))

    def report(self) -> dict[str, Any]:
        (losses, draws, wins), (elo, error) = self.games, elo_with_error(self.pairs)
        report: dict[str, Any] = {"games": sum(self.games), "wins": wins, "draws": draws, "losses": losses}
        report |= {"score": (wins + draws / 2) / max(sum(self.games), 1), "elo": elo, "elo_error": error}
        report |= {"pairs": self.pairs, "forfeits": self.forfeits}
        if sprt := self._sprt:
            report["sprt"] = {"llr": sprt.llr(self.pairs), "bounds": sprt.bounds, "accepted": sprt.verdict(self.pairs)}
        return report


def play_match(
    a: PlayerPool,
    b: PlayerPool,
    settings: MatchSettings,
    pgn: TextIO | None = None,
    interrupted: Callable[[], bool] = lambda: False,
) -> dict[str, Any]:
    """The result for `a`. Pairs count in the order of their openings, so the number of workers changes nothing."""
    tally, over = _Tally(settings.sprt), threading.Event()
    if settings.openings.repeat_within(settings.pairs):
        log.warning("there are more pairs than openings, so games may repeat and the interval is too narrow")

    def play_pair(number: int) -> list[Game]:
        opening, first, second = settings.openings.pick(number, is_balanced), a.player(), b.player()
        rules = opening, settings.limit, settings.adjudication, lambda: over.is_set() or interrupted()
        return [play_game(first, second, *rules), play_game(second, first, *rules)]

    played = ordered_map(play_pair, range(settings.pairs), settings.workers, ahead=4)
    with closing(played), progress_bar("game", total=2 * settings.pairs) as bar:
        try:
            for number, games in enumerate(played):
                if interrupted():
                    break
                tally.add(games)
                if pgn:
                    pgn.write(as_pgn(games[0], a.name, b.name, 2 * number + 1))
                    pgn.write(as_pgn(games[1], b.name, a.name, 2 * number + 2))
                    pgn.flush()
                bar.set_postfix_str("Elo {:+.0f} +- {:.0f}".format(*elo_with_error(tally.pairs)), refresh=False)
                bar.update(2)
                if settings.sprt and settings.sprt.verdict(tally.pairs):
                    break
        finally:
            over.set()
    return {"a": a.name, "b": b.name} | tally.report()
