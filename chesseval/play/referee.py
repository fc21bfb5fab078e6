"""Keeping a game's scoresheet, and saying when the game is over. `sheet` is one record of `SHEET`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import chess
import numpy as np

from chesseval.board.bits import popcount
from chesseval.board.fen import from_fens
from chesseval.board.movegen import MAX_MOVES
from chesseval.board.moves import play
from chesseval.board.positions import Positions
from chesseval.board.rules import FIFTY_MOVES, lacks_material, legal_moves, repetition_key
from chesseval.board.state import HALFMOVE, STATE_SIZE, TURN, in_check, occupancy, pack, unpack
from chesseval.board.tablebase import Tablebase
from chesseval.config.checks import within
from chesseval.runtime.jit import Array, i64, inline, kernel, routine

MAX_PLIES = (96 + 30 + 2) * FIFTY_MOVES  # Only pawn moves and captures put off a draw, so no game is longer.
ENDINGS = (
    "",
    "checkmate",
    "stalemate",
    "fifty moves",
    "insufficient material",
    "repetition",
    "adjudication",
    "tablebase",
)
_GOING, _CHECKMATE, _STALEMATE, _FIFTY_MOVES, _MATERIAL, _REPETITION, _ADJUDICATED, _TABLEBASE = range(len(ENDINGS))


@dataclass(frozen=True)
class Adjudication:
    """End a game early when the scores have agreed for `plies` half-moves. A threshold of 0 turns its rule off."""

    win_cp: int = 2000
    draw_cp: int = 10
    plies: int = 8
    draw_from_ply: int = 80
    syzygy: str | None = None

    def __post_init__(self) -> None:
        within("--win-cp", self.win_cp, 0, 30_000)
        within("--draw-cp", self.draw_cp, 0, 30_000)
        _ = self.tables

    @cached_property
    def tables(self) -> Tablebase | None:
        return Tablebase(self.syzygy) if self.syzygy else None


_THRESHOLDS = ("win_cp", "draw_cp", "plies", "draw_from_ply")
SHEET = np.dtype(
    [
        *((name, np.int64) for name in ("played", "ending", "table_pieces", *_THRESHOLDS)),
        ("result", np.float64),  # for White
        ("nodes", np.int64, 2),  # of the moves that were timed, by colour
        ("seconds", np.float64, 2),
        ("opening", np.int64, 4),
        ("states", np.int64, (2, STATE_SIZE)),  # the position now, and scratch
        ("moves", np.int64, MAX_MOVES),
        ("keys", np.int64, MAX_PLIES + 1),
        ("boards", np.int64, (MAX_PLIES, 4)),  # the position before each move, with that move
        ("cp", np.float32, MAX_PLIES),
        ("depths", np.int16, MAX_PLIES),
    ],
    align=True,
)


@inline
def _adjudicate(sheet: Any) -> None:
    low, high = np.inf, -np.inf
    for ply in range(sheet.played - sheet.plies, sheet.played):
        if ply < 0 or np.isnan(sheet.cp[ply]):
            return
        low, high = min(low, sheet.cp[ply]), max(high, sheet.cp[ply])
    if sheet.win_cp and max(low, -high) >= sheet.win_cp:
        sheet.ending, sheet.result = _ADJUDICATED, low > 0
    elif sheet.draw_cp and sheet.played >= sheet.draw_from_ply and max(-low, high) <= sheet.draw_cp:
        sheet.ending = _ADJUDICATED


@routine
def _judge(sheet: Any) -> None:
    state, seen = sheet.states[0], 0
    key = sheet.keys[sheet.played] = repetition_key(state)
    for back in range(0, min(state[HALFMOVE], sheet.played) + 1, 2):
        seen += sheet.keys[sheet.played - back] == key
    if legal_moves(sheet.states, sheet.moves) == 0:
        sheet.ending = _STALEMATE
        if in_check(state, state[TURN]):
            sheet.ending, sheet.result = _CHECKMATE, state[TURN]
    elif state[HALFMOVE] >= FIFTY_MOVES:
        sheet.ending = _FIFTY_MOVES
    elif lacks_material(state):
        sheet.ending = _MATERIAL
    elif seen >= 3:
        sheet.ending = _REPETITION
    else:
        _adjudicate(sheet)


@kernel
def record(sheet: Any, move: int, cp: float, depth: int) -> None:
    """Play a legal move, to which its player gave a score or NaN. Move 0 sets up the opening instead."""
    state = sheet.states[0]
    if move:
        pack(state, move, sheet.boards[sheet.played])
        sheet.cp[sheet.played] = -cp if state[TURN] else cp
        sheet.depths[sheet.played] = depth
        sheet.played += 1
        play(state, move)
    else:
        unpack(sheet.opening, state)
    _judge(sheet)


def new_sheet(opening: chess.Board, adjudication: Adjudication) -> Any:
    sheet = np.zeros(1, SHEET)[0]
    for name in _THRESHOLDS:
        sheet[name] = getattr(adjudication, name)
    sheet["table_pieces"] = adjudication.tables.pieces if adjudication.tables else 0
    sheet["opening"] = from_fens([opening.fen()]).boards[0]
    sheet["result"] = 0.5
    record(sheet, 0, 0.0, 0)
    return sheet


@kernel
def is_for_tables(sheet: Any, board: Array) -> bool:
    """Return whether a capture or pawn move has just led into the tablebase. If so, pack the position as `board`."""
    state = sheet.states[0]
    if sheet.ending or not sheet.played or state[HALFMOVE] or popcount(occupancy(state)) > sheet.table_pieces:
        return False
    pack(state, i64(0), board)
    return True


def consult_tables(sheet: Any, tables: Tablebase | None) -> None:
    now = Positions.blank(1)
    if tables and is_for_tables(sheet, now.boards[0]) and not np.isnan(result := tables.results(now)[0]):
        sheet["ending"], sheet["result"] = _TABLEBASE, result
