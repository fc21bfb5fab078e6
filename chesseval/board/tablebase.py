"""Syzygy tables, through python-chess."""

import math
import os
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import chess
import chess.syzygy
import numpy as np

from chesseval.board.fen_writer import to_fens
from chesseval.board.positions import Positions
from chesseval.errors import DataError
from chesseval.runtime.jit import Array

CACHED_POSITIONS = 1 << 20


class Tablebase:
    def __init__(self, folders: str) -> None:
        """Open the tables in `folders`, which are joined as in PATH and as engines take them."""
        self._tables = chess.syzygy.Tablebase()
        self._lock = threading.Lock()
        names = []
        for folder in (Path(name).expanduser() for name in folders.split(os.pathsep)):
            if not (found := [path.stem for path in folder.glob("*.rtbw") if self._tables.add_file(path)]):
                raise DataError(f"{folder} is no folder of Syzygy tables (.rtbw)")
            names += found
            for path in folder.glob("*.rtbz"):
                self._tables.add_file(path)
        self._folders = folders
        self.pieces = max(map(len, names)) - 1
        self._result = lru_cache(CACHED_POSITIONS)(self._probe)

    def _look_up(self, probe: Callable[[chess.Board], int | None], board: chess.Board) -> int | None:
        try:
            with self._lock:
                return probe(board) if board.is_valid() else None
        except (OSError, IndexError, ValueError, AssertionError) as error:
            raise DataError(f"{self._folders}: the table for {board.epd()} is damaged ({error})") from None

    def _probe(self, position: str) -> float:
        board = chess.Board(position, chess960=True)
        outcome = self._look_up(self._tables.get_wdl, board)
        win = 0.5 if board.turn else -0.5
        return math.nan if outcome is None else 0.5 + int(outcome / 2) * win

    def _merit(self, board: chess.Board) -> tuple[int, int] | None:
        """Rate the move that led here for its player: by its outcome and, among wins, by how soon it makes progress."""
        if board.is_checkmate():
            return 2, 1
        outcome = self._look_up(self._tables.get_wdl, board)
        if outcome is None:
            return None
        plies = abs(self._look_up(self._tables.get_dtz, board) or 0) if board.halfmove_clock else 0
        if board.halfmove_clock + plies > 100:
            outcome = max(min(outcome, 1), -1)  # The fifty-move rule comes first.
        return -outcome, -plies if outcome < 0 else 0

    def best_moves(self, board: chess.Board, moves: list[chess.Move]) -> list[chess.Move]:
        """Return the best of these moves by the tables, or all of them if a table is missing."""
        if board.occupied.bit_count() > self.pieces:
            return moves
        board, merits = board.copy(stack=False), {}
        for move in moves:
            board.push(move)
            if (merit := self._merit(board)) is None:
                return moves
            merits[move] = merit
            board.pop()
        return [move for move in moves if merits[move] == max(merits.values())]

    def results(self, rows: Positions) -> Array:
        """Return White's results, with the fifty-move rule counted from here, and NaN where no table has the row."""
        found = np.full(len(rows), np.nan)
        few = np.flatnonzero(rows.pieces <= self.pieces)
        found[few] = [self._result(" ".join(fen.split()[:4])) for fen in to_fens(rows[few])]
        return found
