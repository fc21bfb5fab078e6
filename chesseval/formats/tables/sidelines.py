"""Tables that have a row for each line of each search. Only the best line of the deepest search scores the position."""

from collections.abc import Collection

import numpy as np
import polars as pl

from chesseval.board.keys import position_keys
from chesseval.board.positions import Marker, Positions
from chesseval.runtime.jit import Array


def may_have_lines(roles: Collection[str]) -> bool:
    return "multipv" in roles or ("move" in roles and "cp" in roles)


def _numbers_in(cells: pl.DataFrame, role: str) -> Array:
    if role not in cells:
        return np.zeros(len(cells))
    return cells[role].cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False).fill_null(0).to_numpy()


def mark_sidelines(positions: Positions, cells: pl.DataFrame, score_pov: str) -> None:
    """Mark all but each position's best line. Its lines must be neighbouring rows, with scores as stored."""
    keys = position_keys(positions)
    is_first = np.append(True, keys[1:] != keys[:-1])
    rank = _numbers_in(cells, "multipv")
    positions.marker[rank > 1] = Marker.SIDELINE
    if is_first.all():
        return
    group = np.cumsum(is_first) - 1
    depth = _numbers_in(cells, "depth")
    stm_cp = np.where(positions.black_to_move & (score_pov == "white"), -positions.cp, positions.cp)
    best = np.lexsort((-np.nan_to_num(stm_cp, nan=-np.inf), rank, -depth, group))[is_first][group]
    moves = cells["move"].cast(pl.String).fill_null("").to_numpy() if "move" in cells else rank
    is_other_line = moves != moves[best]
    if "result" in cells and "depth" not in cells:  # games may have gone different ways from one position
        is_other_line &= stm_cp < stm_cp[best]
    positions.marker[is_other_line | (depth != depth[best])] = Marker.SIDELINE


def mark_cut_lines(positions: Positions) -> None:
    """Mark the lines of a later block's first position, since its best line may be in the block before."""
    if (positions.marker == Marker.SIDELINE).any():
        keys = position_keys(positions)
        positions.marker[np.logical_and.accumulate(keys == keys[0])] = Marker.SIDELINE
