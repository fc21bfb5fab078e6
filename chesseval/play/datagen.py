"""Labelled positions from an engine's games against itself."""

import logging
import math
import threading
import time
from collections import Counter
from contextlib import ExitStack

import chess
import numpy as np

from chesseval.board.positions import Positions
from chesseval.config.checks import positive, within
from chesseval.data.filters import describe_drops, kept_rows
from chesseval.errors import EngineError
from chesseval.play.game import Game, Side, play_game
from chesseval.play.hindsight import with_hindsight
from chesseval.play.openings import Openings
from chesseval.play.pool import ending_quietly
from chesseval.play.shards import DatagenSettings, open_shards
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.signals import stop_requests
from chesseval.runtime.threads import ordered_map
from chesseval.storage.folders import Folder

log = logging.getLogger(__name__)

MAX_FRUITLESS_GAMES = 20


def _usable(game: Game, name: str, settings: DatagenSettings) -> tuple[Positions, str]:
    """Return the game's positions (none after a forfeit or without the scores needed), and how it ended."""
    unscored = np.isnan(game.positions.cp)
    if game.forfeit is not None:
        log.warning("%s %s; the game is left out", name, game.ending)
        return game.positions[:0], game.ending
    if unscored.any() and (settings.output == "viri" or unscored.all()):
        return game.positions[:0], "reported no score"
    if settings.hindsight and len(game.positions):
        return with_hindsight(game.positions, settings.hindsight), game.ending
    return game.positions, game.ending


def generate(
    settings: DatagenSettings,
    folder: Folder,
    count: int | None,
    shard_size: int,
    workers: int,
    minutes: float | None = None,
) -> int:
    """Fill `folder` up to `count` positions, or until the time is up or Ctrl-C. Returns how many it holds.

    Games are written in the order of their numbers, so the number of workers does not change the output.
    """
    within("--positions", count, 1)
    positive("--minutes", minutes)
    deadline = time.monotonic() + 60 * (minutes or math.inf)
    openings = Openings(settings.book, settings.random_plies, settings.seed, settings.start)
    openings.keep_share(settings.rank, settings.ranks)
    openings.check()
    dropped: Counter[str] = Counter()
    finished = threading.Event()
    fruitless = 0

    with ExitStack() as stack:
        pool = stack.enter_context(settings.open_pool())
        stop = stack.enter_context(stop_requests())
        makers = {"engine": pool.identity, "book": openings.digest}
        shards = stack.enter_context(open_shards(folder, settings, shard_size, makers))

        def self_play(opening: chess.Board) -> Game:
            with pool.borrow() as player:
                side = Side(player, settings.limit)
                return play_game(side, side, opening, settings.adjudication, lambda: finished.is_set() or stop.is_set())

        games = ordered_map(self_play, openings.starting_at(shards.games), workers, ahead=4)
        stack.callback(games.close)
        bar = stack.enter_context(progress_bar("pos", total=count, initial=shards.total, unit_scale=True))
        stack.callback(finished.set)
        stack.enter_context(ending_quietly())
        while shards.total < (count or math.inf):
            game = next(games)
            if stop.is_set():
                break
            positions, ending = _usable(game, pool.name, settings)
            kept = positions[kept_rows(positions, settings.rules, dropped)][: count and count - shards.total]
            fruitless = 0 if len(kept) else fruitless + 1
            if fruitless == MAX_FRUITLESS_GAMES:
                raise EngineError(f"{fruitless} games in a row gave no position; the last: {ending}")
            shards.add(kept)
            bar.update(len(kept))
            if shards.total and time.monotonic() > deadline:
                break
    log.info("rows dropped: %s", describe_drops(dropped))
    return shards.total
