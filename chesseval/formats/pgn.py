"""PGN, through python-chess: the main line's positions, with the game's result and any scores in the comments.

cutechess and fastchess write `{+0.31/14 0.5s}` after a move: pawns, for the mover, of the position before it.
Lichess writes `[%eval 0.31]`: pawns, for White, of the position after it.
"""

import io
import re
from dataclasses import dataclass
from typing import Any

import chess
import chess.pgn
import numpy as np

from chesseval.board.faults import BAD_GAME, BAD_OUTCOME, CUT_OFF, OK
from chesseval.board.fen import parse_fens
from chesseval.board.notation import from_chess
from chesseval.board.positions import Positions
from chesseval.config.data import Reading
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.tables.cells import parse_score
from chesseval.storage.streams import Block, text_blocks

BLOCK_BYTES = 1 << 18
_ENGINE_SCORE = re.compile(r"(?:^|\s)([+-]?(?:M\d+|\d+[.,]\d+))/\d+")
_LICHESS_SCORE = re.compile(r"\[%eval\s+(#?[+-]?\d+(?:\.\d+)?)")
_RESULTS = {"1-0": 1.0, "0-1": 0.0, "1/2-1/2": 0.5}
_GAME_START = re.compile(rb'\n\s*\n(?=\[\w+ ")')


@dataclass
class _Row:
    fen: str
    black: bool
    move: int = 0
    score: float = np.nan


class _GameRows(chess.pgn.BaseVisitor["_GameRows"]):
    """`score_pov` is the view in which scores are to be given, which is the one that engine comments are in."""

    def __init__(self, score_pov: str) -> None:
        self._score_pov = score_pov
        self._tagged: str | None = None
        self._final: str | None = None
        self.rows: list[_Row] = []
        self.fault = OK

    def visit_header(self, tagname: str, tagvalue: str) -> None:
        if tagname == "Result" and tagvalue in _RESULTS:
            self._tagged = tagvalue

    def visit_board(self, board: chess.Board) -> None:
        if board.uci_variant != "chess":
            self.fault = BAD_GAME
        self.rows.append(_Row(board.fen(), board.turn == chess.BLACK))

    def visit_move(self, board: chess.Board, move: chess.Move) -> None:
        self.rows[-1].move = from_chess(board, move) if move else 0

    def visit_comment(self, comment: Any) -> None:
        text = comment if isinstance(comment, str) else " ".join(comment)
        if found := _LICHESS_SCORE.search(text):
            row = self.rows[-1]
            row.score = parse_score(found[1])[0] * (-1 if row.black and self._score_pov == "stm" else 1)
        elif (found := _ENGINE_SCORE.search(text)) and len(self.rows) > 1:
            self.rows[-2].score = parse_score(found[1])[0]

    def begin_variation(self) -> chess.pgn.SkipType:
        return chess.pgn.SKIP

    def visit_result(self, result: str) -> None:
        self._final = result

    def handle_error(self, error: Exception) -> None:
        self.fault = BAD_GAME

    def result(self) -> "_GameRows":
        if self._final is None:
            self.fault = self.fault or CUT_OFF
        elif self._tagged and self._final not in ("*", self._tagged):
            self.fault = BAD_OUTCOME
        if self.fault:
            self.rows = [_Row("", False)]
        elif np.isnan(self.rows[-1].score):
            self.rows.pop()
        return self

    @property
    def outcome(self) -> float:
        return _RESULTS.get(self._tagged or self._final or "", np.nan)


def decode(file: DataFile, _block: Block, data: bytes) -> Decoded:
    text = data.decode(errors="replace")
    stream, games, lines = io.StringIO(text), [], []
    line = start = 0
    while game := chess.pgn.read_game(stream, Visitor=lambda: _GameRows(file.labels.score_pov)):
        consumed = text[start : stream.tell()]
        games.append(game)
        lines.append(line + consumed[: len(consumed) - len(consumed.lstrip())].count("\n"))
        line, start = line + consumed.count("\n"), stream.tell()

    rows, lengths = [row for game in games for row in game.rows], [len(game.rows) for game in games]
    boards, faults = parse_fens("".join(row.fen for row in rows).encode(), np.array([len(row.fen) for row in rows]))
    positions = Positions.of(boards, np.array([row.score for row in rows]))
    positions.move[:] = [row.move for row in rows]
    game_faults, places = (np.repeat(np.array(column, int), lengths) for column in ([g.fault for g in games], lines))
    return Decoded(
        positions,
        np.where(game_faults != 0, game_faults, faults),
        places,
        starts=np.diff(places, prepend=-1) != 0,
        white_result=np.repeat(np.array([game.outcome for game in games]), lengths),
    )


def _before_last_game(data: bytes) -> int:
    return max((found.end() for found in _GAME_START.finditer(data)), default=0)


def scan(path: str, _reading: Reading) -> Scan:
    blocks = text_blocks(path, _before_last_game, BLOCK_BYTES)
    return Scan([block._replace(rows=len(data) // 25 + 1) for block, data in blocks])


def recognise(head: bytes) -> bool:
    return bool(re.match(rb'(\s*[%;].*\n)*\s*(\[\w+\s+"|1\.\s*[a-hN])', head[:4096]))


FORMAT = Format("pgn", "line", Labels("stm", pawn_units=1), recognise, scan, decode)
