"""A game as PGN."""

import math
import re
from datetime import date
from pathlib import Path

import chess
import chess.pgn

from chesseval.board.notation import to_uci
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD
from chesseval.errors import DataError
from chesseval.play.game import Game
from chesseval.storage.writing import append


def printable(text: str, forbidden: str = "") -> str:
    return "".join(char if char.isprintable() and char not in forbidden else " " for char in text)


def _score_comment(cp: float, depth: int) -> str:
    """Format a score as cutechess does, so that the file can be trained on."""
    if abs(cp) >= MATE_THRESHOLD:
        return f"{'+' if cp > 0 else '-'}M{MATE_CP - abs(cp):.0f}/{depth}"
    return f"{cp / 100:+.2f}/{depth}"


def prepare_to_append(path: Path) -> None:
    """End the PGN with a blank line. Refuse one whose last game is cut off, as a new game would become its rest."""
    tail = b""
    if path.is_file():
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 4096, 0))
            tail = file.read()
    if tail.strip() and not re.search(rb"(?:1-0|0-1|1/2-1/2|\*)\s*+(?:\{[^}]*\}\s*)?$", tail):
        raise DataError(f"{path} ends in the middle of a game, or is no PGN; cut that off, or choose another --pgn")
    append(path, b"\n\n" if tail.strip() and not tail.replace(b"\r", b"").endswith(b"\n\n") else b"")


def as_pgn(game: Game, white: str, black: str, number: int) -> str:
    record = chess.pgn.Game()
    record.setup(game.opening)
    tags = {"Event": "chesseval match", "Date": f"{date.today():%Y.%m.%d}", "Round": str(number)}
    tags |= {"White": white, "Black": black}
    tags |= {"Result": {1.0: "1-0", 0.5: "1/2-1/2", 0.0: "0-1"}[game.result], "Termination": game.ending}
    record.headers.update({name: printable(value, '"\\') for name, value in tags.items()})
    node: chess.pgn.GameNode = record
    for move, cp, depth in zip(game.positions.move.tolist(), game.positions.cp.tolist(), game.depths, strict=True):
        own_cp = cp if node.turn() == chess.WHITE else -cp
        comment = "" if math.isnan(cp) else _score_comment(own_cp, depth)
        node = node.add_variation(chess.Move.from_uci(to_uci(move, game.opening.chess960)), comment=comment)
    return f"{record}\n\n"
