"""Searching given positions, each on its own."""

from collections.abc import Generator, Iterable

import chess

from chesseval.errors import EngineError
from chesseval.play.player import Choice, Limit
from chesseval.play.pool import PlayerPool
from chesseval.runtime.threads import ordered_map


def analysed(pool: PlayerPool, boards: Iterable[chess.Board], limit: Limit, workers: int) -> Generator[Choice | None]:
    """Yield the player's choice for each board, or None where it has no legal move or is no legal position.

    Each search starts with an empty hash table, so neither the order nor the number of workers changes a result.
    """

    def search(board: chess.Board) -> Choice | None:
        if not (board.is_valid() and any(board.legal_moves)):
            return None
        with pool.borrow() as player:
            player.new_game(limit)
            try:
                return player.choose(board, limit, {})
            except EngineError as error:
                raise EngineError(f"{pool.name} {error}, on {board.fen()}") from None

    return ordered_map(search, boards, workers)
