"""The games in a folder that datagen has filled with CSV, which does not mark where one ends."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from chesseval.board.positions import Positions
from chesseval.runtime.jit import Array

MANIFEST = ".datagen.json"


def holds_games(folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((folder / MANIFEST).read_bytes())["settings"]["relabels"] is None
    return False


def game_starts(rows: Positions, lengths: Sequence[int]) -> Array:
    """For blocks laid end to end. Within a game the ply rises, no piece comes back, and the result stays."""
    starts = np.ones(len(rows) + 1, bool)
    starts[1 : len(rows)] = (np.diff(rows.ply) <= 0) | (np.diff(rows.pieces) > 0) | (np.diff(rows.result) != 0)
    starts[np.cumsum(lengths)] = True
    return starts[:-1]
