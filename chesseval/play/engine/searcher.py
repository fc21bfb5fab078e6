"""Iterative deepening and time management around the compiled search."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import chess
import numpy as np

from chesseval.board.fen import from_fens
from chesseval.board.notation import from_chess, to_uci
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.config.checks import within
from chesseval.export.quantised import Quantised
from chesseval.kernels.cpu.layout import aligned
from chesseval.play.engine.nnue import prepare
from chesseval.play.engine.search import MAX_PLY, TREE, advance, search_root
from chesseval.play.player import DEFAULT_HASH_MB, MAX_HASH_MB

MAX_DEPTH = 64
MOVE_OVERHEAD = 0.03  # seconds kept back for the pipes and the scheduler
_UNLIMITED = 1 << 62


class Report(NamedTuple):
    depth: int
    cp: float  # for the side to move; a mate as in `board.positions`
    nodes: int
    seconds: float
    line: list[str]  # in UCI; empty if there is no legal move


def time_budget(left: float, increment: float, moves_to_go: int | None) -> tuple[float, float]:
    """The seconds after which no iteration starts, and those after which the search is cut off."""
    usable = max(left - MOVE_OVERHEAD - min(0.2, left / 4), 0)
    share = usable / min(moves_to_go or 25, 25) + increment / 2
    return min(share / 2, usable / 4), min(2 * share, usable / 2)


class Searcher:
    def __init__(self, net: Quantised, hash_mb: int = DEFAULT_HASH_MB) -> None:
        self._net, self._cp_per_unit = prepare(net), net.cp_per_unit
        self._tree = np.zeros(1, TREE)[0]
        self._sums = aligned((MAX_PLY + 2, net.architecture.config.views, self._net.rows.shape[1]), np.int16)
        self._board: chess.Board | None = None
        self.static_score = 0  # of the position last set, for the side to move, in the net's units
        self.resize(hash_mb)
        self.search(chess.Board(), depth=1)  # compiles, before any clock runs
        self.new_game()

    def resize(self, hash_mb: int) -> None:
        within("Hash", hash_mb, 1, MAX_HASH_MB)
        self._table = np.zeros((hash_mb << 16, 2), np.int64)

    def new_game(self) -> None:
        self._table[:] = self._tree["history"][:] = self._tree["killers"][:] = 0
        self._board = None

    def stop(self) -> None:
        """From any thread."""
        self._tree["stop"] = 1

    def set_position(self, board: chess.Board) -> None:
        """Only the moves that are new since the last call are played."""
        own, root = self._board, board.root()
        if own is None or own.move_stack != board.move_stack[: len(own.move_stack)] or own.root() != root:
            own = self._board = root
            self._root = from_fens([root.fen()]).boards[0]
            self.static_score = advance(self._tree, self._net, self._sums, self._root, 0)
        for move in board.move_stack[len(own.move_stack) :]:
            self.static_score = advance(self._tree, self._net, self._sums, self._root, from_chess(own, move))
            own.push(move)

    def search(
        self,
        board: chess.Board,
        nodes: int | None = None,
        depth: int | None = None,
        seconds: tuple[float, float] | None = None,
        on_iteration: Callable[[Report], None] = lambda _: None,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> Report:
        """The first iteration ignores `nodes` and the time, so that there is always a move with a score."""
        started, tree = time.monotonic(), self._tree
        self.set_position(board)
        tree["nodes"] = tree["stop"] = tree["best_move"] = tree["best_score"] = 0
        tree["node_limit"], tree["stop"] = _UNLIMITED, cancelled()
        timer, done = None, 0
        try:
            while done < min(depth or MAX_DEPTH, MAX_DEPTH) and search_root(
                tree, self._net, self._sums, self._table, done + 1
            ):
                done, elapsed = done + 1, time.monotonic() - started
                on_iteration(self._report(board, done, elapsed))
                mate_is_certain = MATE_CP - abs(tree["best_score"]) < done
                if not tree["best_move"] or mate_is_certain or (seconds and elapsed >= seconds[0]):
                    break
                tree["node_limit"] = min(nodes or _UNLIMITED, _UNLIMITED)
                if seconds and not timer:
                    timer = threading.Timer(seconds[1] - elapsed, self.stop)
                    timer.start()
        finally:
            if timer:
                timer.cancel()
                timer.join()
        return self._report(board, done, time.monotonic() - started)

    def _report(self, board: chess.Board, depth: int, seconds: float) -> Report:
        tree = self._tree
        value, line = int(tree["best_score"]), tree["lines"][0].tolist()
        moves = line[: line.index(0)] if line[0] == tree["best_move"] else [int(tree["best_move"])]
        text = [to_uci(move, board.chess960) for move in moves]
        if not tree["best_move"]:  # stopped at once, or the game is over
            text = [board.uci(move) for move in board.legal_moves][:1]
            value = self.static_score if text else -MATE_CP * board.is_check()
        cp = value if abs(value) >= MATE_THRESHOLD else value * self._cp_per_unit
        return Report(depth, cp, int(tree["nodes"]), seconds, text)
