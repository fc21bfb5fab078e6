"""One game between two players."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import chess

from chesseval.board.notation import from_chess
from chesseval.board.positions import Positions
from chesseval.errors import EngineError
from chesseval.play.player import Limit, Player
from chesseval.play.referee import ENDINGS, Adjudication, consult_tables, new_sheet, positions_on, record

CLOCK_GRACE = 0.05  # seconds, for the pipes between the programs


class Side(NamedTuple):
    player: Player
    limit: Limit


class Game(NamedTuple):
    opening: chess.Board
    positions: Positions  # before each move, with that move and its player's score
    depths: list[int]
    result: float  # for White
    ending: str
    forfeit: chess.Color | None  # the side that crashed, stalled, moved illegally or ran out of time


def _ask(side: Side, board: chess.Board, clocks: dict[chess.Color, float], sheet: Any) -> None:
    """Have the player make one move, on the board and on the sheet. An opponent without a clock seems to have its."""
    started, own = time.perf_counter(), clocks.get(board.turn)
    move, cp, depth = side.player.choose(board, side.limit, dict.fromkeys(chess.COLORS, own) | clocks if own else {})
    if own:
        left = own - (time.perf_counter() - started)
        if left < -CLOCK_GRACE:
            raise EngineError("lost on time")
        clocks[board.turn] = max(left, 0.001) + side.limit.increment
    record(sheet, from_chess(board, move), math.nan if cp is None else float(cp), depth)
    board.push(move)


def _move_by_move(white: Side, black: Side, sheet: Any, board: chess.Board) -> Iterator[None]:
    clocks = {
        colour: side.limit.clock for colour, side in ((chess.WHITE, white), (chess.BLACK, black)) if side.limit.clock
    }
    while not sheet["ending"]:
        _ask(white if board.turn else black, board, clocks, sheet)
        yield


def play_game(
    white: Side,
    black: Side,
    opening: chess.Board,
    adjudication: Adjudication,
    abandoned: Callable[[], bool] = lambda: False,
) -> Game:
    """Play to the end, or until `abandoned()`, after which the result means nothing."""
    sheet, board = new_sheet(opening, adjudication), opening.copy(stack=False)
    for player, limit in {white, black}:
        player.new_game(limit)
    moves, ending, forfeit = _move_by_move(white, black, sheet, board), None, None
    if white.player.searcher and black.player.searcher and not (white.limit.timed or black.limit.timed):
        from chesseval.play.engine.duel import duel  # it needs torch, which games of UCI engines do without

        limits = [(side.limit.nodes, side.limit.depth) for side in (white, black)]
        moves = duel(white.player.searcher, black.player.searcher, sheet, limits)
    try:
        for _ in moves:
            consult_tables(sheet, adjudication.tables)
            if abandoned():
                break
    except EngineError as error:
        sheet["result"], ending, forfeit = float(board.turn == chess.BLACK), str(error), board.turn
    depths = sheet["depths"][: sheet["played"]].tolist()
    return Game(
        opening, positions_on(sheet), depths, float(sheet["result"]), ending or ENDINGS[sheet["ending"]], forfeit
    )
