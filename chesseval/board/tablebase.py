"""Syzygy tables, through python-chess."""

import math
import os
import threading
from functools import lru_cache
from pathlib import Path

import chess
import chess.syzygy
import numpy as np

from chesseval.board.fen_writer import to_fens
from chesseval.board.positions import Positions
from chesseval.errors import DataError
from chesseval.runtime.jit import Array

REMEMBERED = 1 << 20  # positions


class Tablebase:
    def __init__(self, folders: str) -> None:
        """Several folders are joined as in PATH, and as engines take them."""
        self._tables, self._lock = chess.syzygy.Tablebase(), threading.Lock()
        names = []
        for folder in (Path(name).expanduser() for name in folders.split(os.pathsep)):
            if not (found := [path.stem for path in folder.glob("*.rtbw") if self._tables.add_file(path)]):
                raise DataError(f"{folder} is no folder of Syzygy tables (.rtbw)")
            names += found
        self._folders, self.pieces = folders, max(map(len, names)) - 1
        self._result = lru_cache(REMEMBERED)(self._probe)

    def _probe(self, position: str) -> float:
        board = chess.Board(position, chess960=True)
        try:
            with self._lock:
                outcome = self._tables.get_wdl(board) if board.is_valid() else None
        except (OSError, IndexError, ValueError, AssertionError) as error:
            raise DataError(f"{self._folders}: the table for {position} is damaged ({error})") from None
        return math.nan if outcome is None else 0.5 + int(outcome / 2) * (0.5 if board.turn else -0.5)

    def results(self, rows: Positions) -> Array:
        """For White, with the fifty-move rule counted from here; NaN where no table knows."""
        found, few = np.full(len(rows), np.nan), np.flatnonzero(rows.pieces <= self.pieces)
        found[few] = [self._result(" ".join(fen.split()[:4])) for fen in to_fens(rows[few])]
        return found
