"""A stored game in python-chess's terms, and the same game with scores in its comments."""

import io
import logging
import math
from collections.abc import Sequence
from functools import cached_property

import chess
import chess.engine
import chess.pgn

from chesseval.board.fen_writer import to_fens
from chesseval.board.notation import to_uci
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD, Positions
from chesseval.play.book import board_of
from chesseval.play.game_record import printable

log = logging.getLogger(__name__)


def mate_in_moves(cp: float) -> int | None:
    """Return the moves to mate, which are negative for being mated, or None if the score is no mate."""
    if not MATE_THRESHOLD <= abs(cp) <= MATE_CP:
        return None
    return int(math.copysign(math.ceil((MATE_CP - abs(cp)) / 2), cp))


def _score(board: chess.Board, cp: float) -> chess.engine.Score:
    """Return White's score. Where the game is over, the rules know it better than the net."""
    if board.is_checkmate():
        return chess.engine.Mate(0) if board.turn else chess.engine.MateGiven
    if moves := mate_in_moves(cp):
        return chess.engine.Mate(moves)
    return chess.engine.Cp(0 if board.is_stalemate() else round(cp))


class _QuietBuilder(chess.pgn.GameBuilder):
    def handle_error(self, error: Exception) -> None:
        self.game.errors.append(error)


class Replay:
    """The main line is the one that `formats.pgn` has read, which takes spellings that python-chess does not."""

    def __init__(self, text: bytes, positions: Positions) -> None:
        self._text = text.decode(errors="surrogateescape")  # Names in Latin-1 are written back as they came.
        board = board_of(to_fens(positions[:1])[0])
        self.boards = [board.copy()]  # each with the moves that a repetition could go back to
        self.moves: list[chess.Move] = []
        self.sans: list[str] = []
        for code in positions.move[:-1].tolist():
            self.moves.append(chess.Move.from_uci(to_uci(code, board.chess960)) if code else chess.Move.null())
            self.sans.append(board.san_and_push(self.moves[-1]))
            if not code:
                board.clear_stack()
            self.boards.append(board.copy(stack=board.halfmove_clock))

    @cached_property
    def headers(self) -> chess.pgn.Headers:
        return chess.pgn.read_headers(io.StringIO(self._text)) or chess.pgn.Headers()

    @property
    def title(self) -> str:
        white, black = (self.headers.get(side, "?") for side in ("White", "Black"))
        return printable(f"{white} - {black}, {self.headers.get('Result', '*')}")

    def _record(self) -> chess.pgn.Game:
        record = chess.pgn.read_game(io.StringIO(self._text), Visitor=_QuietBuilder)
        if record and not record.errors and [node.san() for node in record.mainline()] == self.sans:
            return record
        log.warning("%s is not standard PGN, so it is written without its comments and variations", self.title)
        record = chess.pgn.Game(self.headers)
        record.setup(self.boards[0])
        record.add_line(self.moves)
        return record

    def annotated(self, scores: Sequence[float]) -> bytes:
        """Return the game with an `[%eval]` for each position, from centipawns for White. It replaces any old one."""
        record = self._record()
        for node, board, cp in zip([record, *record.mainline()], self.boards, scores, strict=True):
            node.set_eval(chess.engine.PovScore(_score(board, cp), chess.WHITE))
        return f"{record}\n\n".encode(errors="surrogateescape")
