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
        self._folders = folders
        self.pieces = max(map(len, names)) - 1
        self._result = lru_cache(CACHED_POSITIONS)(self._probe)

    def _probe(self, position: str) -> float:
        board = chess.Board(position, chess960=True)
        try:
            with self._lock:
                outcome = self._tables.get_wdl(board) if board.is_valid() else None
        except (OSError, IndexError, ValueError, AssertionError) as error:
            raise DataError(f"{self._folders}: the table for {position} is damaged ({error})") from None
        win = 0.5 if board.turn else -0.5
        return math.nan if outcome is None else 0.5 + int(outcome / 2) * win

    def results(self, rows: Positions) -> Array:
        """Return White's results, with the fifty-move rule counted from here, and NaN where no table has the row."""
        found = np.full(len(rows), np.nan)
        few = np.flatnonzero(rows.pieces <= self.pieces)
        found[few] = [self._result(" ".join(fen.split()[:4])) for fen in to_fens(rows[few])]
        return found
