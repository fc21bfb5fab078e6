"""One game between two players."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import chess
import numpy as np

from chesseval.board.notation import from_chess
from chesseval.board.positions import Positions
from chesseval.errors import EngineError
from chesseval.play.player import Limit, Player
from chesseval.play.referee import ENDINGS, Adjudication, consult_tables, new_sheet, record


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
    nodes: list[int]  # of the moves that were timed, for White and for Black
    seconds: list[float]


def _move_by_move(sides: dict[chess.Color, Side], sheet: Any, board: chess.Board) -> Iterator[None]:
    """Ask the players for their moves, and yield after each one is on the board and on the sheet."""
    clocks = {colour: side.limit.clock for colour, side in sides.items() if side.limit.clock}
    while not sheet["ending"]:
        player, limit = sides[board.turn]
        clock = clocks.get(board.turn)
        # A player with a clock is told that an opponent without one has as much time.
        shown_clocks = dict.fromkeys(chess.COLORS, clock) | clocks if clock else {}
        started = time.perf_counter()
        move, cp, depth, nodes, seconds = player.choose(board, limit, shown_clocks)
        if clock:
            left = clock - (time.perf_counter() - started)
            if left < -limit.margin:
                raise EngineError("lost on time")
            clocks[board.turn] = max(left, 0.001) + limit.increment
        record(sheet, from_chess(board, move), math.nan if cp is None else float(cp), depth)
        sheet["nodes"][int(not board.turn)] += nodes
        sheet["seconds"][int(not board.turn)] += seconds
        board.push(move)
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
    moves = _move_by_move({chess.WHITE: white, chess.BLACK: black}, sheet, board)
    first, second = white.player.searcher, black.player.searcher
    if first and second and first.is_plain and second.is_plain and not (white.limit.timed or black.limit.timed):
        from chesseval.play.engine.duel import duel  # This imports torch, which games of UCI engines do without.

        moves = duel(first, second, sheet, (white.limit, black.limit))
    try:
        for _ in moves:
            consult_tables(sheet, adjudication.tables)
            if abandoned():
                break
        result, ending, forfeit = float(sheet["result"]), ENDINGS[sheet["ending"]], None
    except EngineError as error:
        result, ending, forfeit = float(board.turn == chess.BLACK), str(error), board.turn
    played = sheet["played"]
    positions = Positions.of(sheet["boards"][:played].copy(), sheet["cp"][:played], np.full(played, result))
    depths, nodes, seconds = sheet["depths"][:played].tolist(), sheet["nodes"].tolist(), sheet["seconds"].tolist()
    return Game(opening, positions, depths, result, ending, forfeit, nodes, seconds)
