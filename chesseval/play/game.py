"""One game between two players."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import chess

from chesseval.config.checks import within
from chesseval.errors import EngineError
from chesseval.play.player import Limit, Player

CLOCK_GRACE = 0.05  # seconds, for the pipes between the programs


@dataclass(frozen=True)
class Adjudication:
    """End a game early when the scores have agreed for `plies` half-moves. A threshold of 0 turns its rule off."""

    win_cp: int = 2000
    draw_cp: int = 10
    plies: int = 8
    draw_from_ply: int = 80

    def __post_init__(self) -> None:
        within("win-cp", self.win_cp, 0)
        within("draw-cp", self.draw_cp, 0)

    def verdict(self, scores: list[float | None]) -> float | None:
        recent = [score for score in scores[-self.plies :] if score is not None]
        if len(recent) < self.plies:
            return None
        if self.win_cp and (min(recent) >= self.win_cp or max(recent) <= -self.win_cp):
            return float(recent[0] > 0)
        if self.draw_cp and len(scores) >= self.draw_from_ply and max(map(abs, recent)) <= self.draw_cp:
            return 0.5
        return None


@dataclass
class Game:
    opening: chess.Board
    moves: list[chess.Move] = field(default_factory=list)
    scores: list[float | None] = field(default_factory=list)  # for White, of the position before each move
    result: float = 0.5  # for White
    ending: str = ""
    forfeit: chess.Color | None = None  # the side that crashed, stalled, moved illegally or ran out of time


def _ending_by_rule(board: chess.Board) -> tuple[float, str] | None:
    if not any(board.generate_legal_moves()):
        return (float(board.turn == chess.BLACK), "checkmate") if board.is_check() else (0.5, "stalemate")
    if board.halfmove_clock >= 100:
        return 0.5, "fifty moves"
    if board.is_insufficient_material():
        return 0.5, "insufficient material"
    if board.halfmove_clock >= 8 and board.is_repetition(3):
        return 0.5, "repetition"
    return None


def play_game(
    white: Player,
    black: Player,
    opening: chess.Board,
    limit: Limit,
    adjudication: Adjudication,
    abandoned: Callable[[], bool] = lambda: False,
) -> Game:
    """Play to the end, or until `abandoned()`, after which the result means nothing."""
    game, board = Game(opening), opening.copy(stack=False)
    players = {chess.WHITE: white, chess.BLACK: black}
    clocks = dict.fromkeys(players, limit.clock) if limit.clock else {}
    white.new_game()
    if black is not white:
        black.new_game()
    while not abandoned():
        if ending := _ending_by_rule(board):
            game.result, game.ending = ending
            break
        if (verdict := adjudication.verdict(game.scores)) is not None:
            game.result, game.ending = verdict, "adjudication"
            break
        mover, started = board.turn, time.monotonic()
        try:
            move, cp = players[mover].choose(board, limit, clocks)
            if clocks:
                left = clocks[mover] - (time.monotonic() - started)
                if left < -CLOCK_GRACE:
                    raise EngineError("lost on time")
                clocks[mover] = max(left, 0.001) + limit.increment
        except EngineError as error:
            game.result, game.ending, game.forfeit = float(mover == chess.BLACK), str(error), mover
            break
        game.moves.append(move)
        game.scores.append(cp if cp is None or mover == chess.WHITE else -cp)
        board.push(move)
    return game
