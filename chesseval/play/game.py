"""One game between two players."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import chess

from chesseval.board.notation import from_chess
from chesseval.board.positions import Positions
from chesseval.errors import EngineError
from chesseval.play.player import Limit, Player
from chesseval.play.referee import ENDINGS, Adjudication, new_sheet, positions_on, record

CLOCK_GRACE = 0.05  # seconds, for the pipes between the programs


class Game(NamedTuple):
    opening: chess.Board
    positions: Positions  # before each move, with that move and its player's score
    result: float  # for White
    ending: str
    forfeit: chess.Color | None  # the side that crashed, stalled, moved illegally or ran out of time


def _ask(player: Player, board: chess.Board, limit: Limit, clocks: dict[chess.Color, float], sheet: Any) -> None:
    """Have the player make one move, on the board and on the sheet."""
    started = time.monotonic()
    move, cp = player.choose(board, limit, clocks)
    if clocks:
        left = clocks[board.turn] - (time.monotonic() - started)
        if left < -CLOCK_GRACE:
            raise EngineError("lost on time")
        clocks[board.turn] = max(left, 0.001) + limit.increment
    record(sheet, from_chess(board, move), math.nan if cp is None else float(cp))
    board.push(move)


def play_game(
    white: Player,
    black: Player,
    opening: chess.Board,
    limit: Limit,
    adjudication: Adjudication,
    abandoned: Callable[[], bool] = lambda: False,
) -> Game:
    """Play to the end, or until `abandoned()`, after which the result means nothing."""
    sheet, board = new_sheet(opening, adjudication), opening.copy(stack=False)
    clocks = dict.fromkeys(chess.COLORS, limit.clock) if limit.clock else {}
    for player in {white, black}:
        player.new_game(limit)
    if white.searcher and black.searcher and not limit.timed:
        from chesseval.play.engine.duel import duel  # it needs torch, which games of UCI engines do without

        duel(white.searcher, black.searcher, sheet, limit, abandoned)
    while not sheet["ending"] and not abandoned():
        try:
            _ask(white if board.turn else black, board, limit, clocks, sheet)
        except EngineError as error:
            result = sheet["result"] = float(board.turn == chess.BLACK)
            return Game(opening, positions_on(sheet), result, str(error), board.turn)
    return Game(opening, positions_on(sheet), float(sheet["result"]), ENDINGS[sheet["ending"]], None)
