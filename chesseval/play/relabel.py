"""New scores for existing positions, from any engine. Their results stay as they are."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from chesseval.board.fen_writer import to_fens
from chesseval.board.positions import Positions
from chesseval.config.checks import within
from chesseval.data.corpus import Corpus
from chesseval.errors import ConfigError, EngineError
from chesseval.play.book import board_of
from chesseval.play.pool import ending_quietly
from chesseval.play.shards import DatagenSettings, open_shards
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.signals import stop_requests
from chesseval.runtime.threads import ordered_map
from chesseval.storage.folders import Folder

log = logging.getLogger(__name__)

TASK_ROWS = 32  # Each task starts with a clear hash table, so that the number of workers changes nothing.


def _tasks(corpus: Corpus, skip: int, count: int | None) -> Iterator[Positions]:
    seen = 0
    for rows in corpus.read():
        wanted = rows[max(skip - seen, 0) : None if count is None else max(count - seen, 0)]
        yield from (wanted[start : start + TASK_ROWS] for start in range(0, len(wanted), TASK_ROWS))
        seen += len(rows)
        if count is not None and seen >= count:
            return


def relabel(
    corpus: Corpus, settings: DatagenSettings, folder: Folder, count: int | None, shard_size: int, workers: int
) -> int:
    """Write the first `count` rows (default: all), or as many as there is time for before Ctrl-C. Returns how many."""
    if settings.output == "viri" or settings.limit.clock:
        raise ConfigError("relabelling has no games, so it takes neither viriformat nor a clock")
    within("--positions", count, 1)
    with ExitStack() as stack:
        pool = stack.enter_context(settings.open_pool())
        stop = stack.enter_context(stop_requests())
        settings = replace(settings, relabels=corpus.fingerprint())
        shards = stack.enter_context(open_shards(folder, settings, shard_size, {"engine": pool.identity}))

        def label(rows: Positions) -> Positions:
            with pool.borrow() as player:
                player.new_game(settings.limit)
                for row, fen in enumerate(to_fens(rows)):
                    board, cp = board_of(fen), None
                    if board.is_valid() and any(board.legal_moves) and not stop.is_set():
                        try:
                            cp = player.choose(board, settings.limit, {}).cp
                        except EngineError as error:
                            raise EngineError(f"{pool.name} {error}, on {fen}") from None
                    sign = 1 if board.turn else -1
                    rows.cp[row] = np.nan if cp is None else sign * cp
            return rows

        labelled = stack.enter_context(closing(ordered_map(label, _tasks(corpus, shards.total, count), workers)))
        bar = stack.enter_context(progress_bar("pos", total=count, initial=shards.total, unit_scale=True))
        stack.enter_context(ending_quietly())
        unscored = 0
        for rows in labelled:
            if stop.is_set():
                break
            shards.add(rows)
            unscored += int(np.isnan(rows.cp).sum())
            bar.update(len(rows))
    if unscored:
        log.warning("%s positions are illegal or over, or got no score from the engine; their score is empty", unscored)
    return shards.total
