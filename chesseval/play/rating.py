"""A player's rating on the scale of Stockfish's `UCI_Elo`, from games against the levels nearest to it."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from chesseval.errors import EngineError
from chesseval.play.contest import Contestant, GameSettings
from chesseval.play.elo import rating_against
from chesseval.play.match import Entrant, play_match
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool, check_limit
from chesseval.play.reports import in_words
from chesseval.play.uci_player import UciPlayer
from chesseval.runtime.progress_bar import progress_bar, quiet
from chesseval.runtime.signals import stop_requests

LEVEL_STEP = 50
FIRST_LEVEL = 2000
LONGEST_STRIDE = 400  # A clean sweep says only in which direction to go.
ROUNDS_OF_SEEDS = 10_000


def _next_level(results: dict[int, Any], level: int, span: tuple[int, int]) -> int:
    wanted = np.clip(rating_against(results)[0], level - LONGEST_STRIDE, level + LONGEST_STRIDE) if results else level
    return int(np.clip(round(wanted / LEVEL_STEP) * LEVEL_STEP, *span))


def _summary(name: str, stockfish: str, results: dict[int, Any], span: tuple[int, int]) -> dict[str, Any]:
    if not results:
        raise EngineError("stopped before the first pair of games")
    elo, low, high = rating_against(results)
    levels = [
        {"elo": level, "games": 2 * int(pairs.sum()), "score": float(pairs @ np.arange(5) / 4 / pairs.sum())}
        for level, pairs in sorted(results.items())
    ]
    report = {"player": name, "elo": elo, "elo_error": (high - low) / 2, "elo_low": low, "elo_high": high}
    return report | {"games": sum(x["games"] for x in levels), "opponent": stockfish, "scale": span, "levels": levels}


def rate(player: Contestant, stockfish: str, its_limit: Limit, games: int, settings: GameSettings, seed: int) -> Any:
    """Play short matches, each against the level that the games so far make the likeliest to be even."""
    check_limit(player.spec, player.limit)
    with closing(UciPlayer(stockfish, {}, its_limit.timeout)) as opponent:
        span = opponent.range_of("UCI_Elo")
    results: dict[int, Any] = defaultdict(lambda: np.zeros(5, int))
    level, played = FIRST_LEVEL, 0

    def play_round(pool: PlayerPool, count: int, is_stopped: Callable[[], bool]) -> dict[str, Any]:
        match = settings.for_matches(count, seed * ROUNDS_OF_SEEDS + played)
        # A weakened Stockfish reports its best move's score and then plays another, so scores foretell nothing.
        match = replace(match, adjudication=replace(match.adjudication, draw_cp=0))
        with PlayerPool(stockfish, {"UCI_Elo": str(level)}, its_limit.timeout) as rival, quiet():
            return play_match(Entrant(pool, player.limit), Entrant(rival, its_limit), match, is_stopped)

    pool = PlayerPool(player.spec, player.options, player.limit.timeout, trust_code=settings.trust_code)
    with pool, stop_requests() as stop, progress_bar("game", total=games) as bar:
        while played < games and not stop.is_set():
            level = _next_level(results, level, span)
            count = 2 * settings.workers * (1 + played // (8 * settings.workers))  # Rounds grow as the level settles.
            report = play_round(pool, min(count, games - played), stop.is_set)
            if report["elo"] is None:
                raise EngineError(f"{pool.name} against {opponent.name} at {level}: {in_words(report)}")
            if report["games"]:
                results[level] += report["rated_pairs"]
            played += report["games"]
            bar.update(report["games"])
    return _summary(pool.name, opponent.name, results, span)
