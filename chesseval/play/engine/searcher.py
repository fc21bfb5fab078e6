"""Iterative deepening and time management around the compiled search."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import chess
import numpy as np

from chesseval.board.fen import from_fens
from chesseval.board.notation import from_chess, to_uci
from chesseval.board.positions import MATE_CP
from chesseval.config.checks import within
from chesseval.inference.quantised import Quantised
from chesseval.play.engine import DEFAULT_HASH_MB, MAX_HASH_MB
from chesseval.play.engine.search import ABORTED, DEEPER, advance, in_centipawns, iterate, new_engine, search_limits
from chesseval.runtime.jit import Array

MOVE_OVERHEAD = 0.03  # seconds kept back for the pipes and the scheduler


class Report(NamedTuple):
    depth: int
    cp: float  # for the side to move; a mate as in `board.positions`
    nodes: int
    seconds: float
    line: list[str]  # in UCI; empty if there is no legal move


def time_budget(left: float, increment: float, moves_to_go: int | None) -> tuple[float, float]:
    """Return the seconds after which no iteration starts, and those after which the search is cut off."""
    usable = max(left - MOVE_OVERHEAD - min(0.2, left / 4), 0)
    share = usable / min(moves_to_go or 25, 25) + increment / 2
    return min(share / 2, usable / 4), min(2 * share, usable / 2)


def _new_table(hash_mb: int) -> Array:
    within("Hash", hash_mb, 1, MAX_HASH_MB)
    return np.zeros((hash_mb << 16, 2), np.int64)


class Searcher:
    def __init__(self, net: Quantised, hash_mb: int = DEFAULT_HASH_MB) -> None:
        self.engine = new_engine(net, _new_table(hash_mb))
        self._tree = self.engine.tree
        self._inputs = net.architecture.inputs
        self._start: chess.Board | None = None  # the root was reached from this, by the moves of `_board`
        self._board = chess.Board()
        self.static_score = 0  # of the position last set, for the side to move, in the net's units

    def check(self) -> None:
        """Raise the fault of a user's input block, if the search has met one."""
        self._inputs.check(self.engine.net.settings["listing"])

    def warm_up(self) -> None:
        """Load or compile the search, before any clock runs."""
        self.search(chess.Board(), depth=1)
        self.new_game()

    def resize(self, hash_mb: int) -> None:
        self.engine = self.engine._replace(table=_new_table(hash_mb))

    def new_game(self) -> None:
        self.engine.table[:] = self._tree["history"][:] = self._tree["killers"][:] = self._tree["stop"] = 0
        self._start = None

    def stop(self) -> None:
        """Stop the search. Any thread may call this."""
        self._tree["stop"] = 1

    def set_position(self, board: chess.Board) -> None:
        """Make `board` the root. Only the moves that are new since the last call are played."""
        start, known = board.root(), self._board.move_stack
        if start != self._start or known != board.move_stack[: len(known)]:
            self._start, self._board = start, start.copy()
            self._packed = from_fens([start.fen()]).boards[0]
            self.static_score = advance(self.engine, self._packed, 0)
        for move in board.move_stack[len(self._board.move_stack) :]:
            self.static_score = advance(self.engine, self._packed, from_chess(self._board, move))
            self._board.push(move)

    def search(
        self,
        board: chess.Board,
        nodes: int | None = None,
        depth: int | None = None,
        seconds: tuple[float, float] | None = None,
        on_iteration: Callable[[Report], None] = lambda _: None,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> Report:
        """Search a position. The first iteration ignores `nodes` and the time, so there is always a scored move."""
        started = time.perf_counter()
        nodes, depth = search_limits(nodes, depth)
        self.set_position(board)
        self._tree["stop"] = 0
        if cancelled():  # asked after the flag is cleared, so that no `stop` is missed
            self.stop()
        timer, done = None, 0
        try:
            while done < depth and (outcome := iterate(self.engine, done + 1, nodes)) != ABORTED:
                done += 1
                elapsed = time.perf_counter() - started
                on_iteration(self._report(board, done, elapsed))
                if outcome != DEEPER or (seconds and elapsed >= seconds[0]):
                    break
                if seconds and not timer:
                    timer = threading.Timer(seconds[1] - elapsed, self.stop)
                    timer.start()
        finally:
            if timer:
                timer.cancel()
                timer.join()
        return self._report(board, done, time.perf_counter() - started)

    def _report(self, board: chess.Board, depth: int, seconds: float) -> Report:
        self.check()
        tree = self._tree
        value = int(tree["best_score"])
        line = tree["lines"][0].tolist()
        moves = line[: line.index(0)] if line[0] == tree["best_move"] else [int(tree["best_move"])]
        text = [to_uci(move, board.chess960) for move in moves]
        if not tree["best_move"]:  # stopped at once, or the game is over
            text = [board.uci(move) for move in board.legal_moves][:1]
            value = self.static_score if text else -MATE_CP * board.is_check()
        return Report(depth, in_centipawns(self.engine, value), int(tree["nodes"]), seconds, text)
