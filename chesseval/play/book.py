"""A file of openings. Books hold millions, so each is parsed only when it is wanted."""

import codecs
import hashlib
import io
import itertools
import re

import chess
import chess.pgn

from chesseval.errors import DataError
from chesseval.formats import pgn
from chesseval.storage.paths import expand
from chesseval.storage.text import looks_like_text, read_text_head, text_blocks

MAX_LINES, MAX_BYTES = 10_000_000, 1 << 30  # after decompression

# A game starts at a tag that follows anything but a tag, or at a first move that follows moves.
_NEXT_GAME = re.compile(r'(?:[^\]\s]\s*\n|(?:1-0|0-1|1/2|\*) *)(?=\[\w+\s+")|[^\]\s}(]\s*\n(?=1\.\s*[a-hN])')


def board_of(fen: str) -> chess.Board:
    """Return a board that is in Chess960 mode only if its castling rights need that."""
    board = chess.Board(fen, chess960=True)
    return board if board.has_chess960_castling_rights() else chess.Board(board.fen())


def _games(text: str) -> list[str]:
    starts = [0, *(found.end() for found in _NEXT_GAME.finditer(text)), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(starts)]


def _last_fen(game_text: str) -> str:
    board = chess.pgn.read_game(io.StringIO(game_text), Visitor=chess.pgn.BoardBuilder)  # raises on a bad move
    if board is None or board.uci_variant != "chess":
        raise ValueError("this is no game of chess")
    return board.fen()


def _leading_fen(line: str) -> str:
    fields = re.split("[;,|]", line)[0].split()
    has_clocks = len(fields) >= 6 and fields[4].isdigit() and fields[5].isdigit()
    return " ".join(fields[: 6 if has_clocks else 4])


class Book:
    """A book holds the position on each line of an EPD or FEN file, or at the end of each game of a PGN file."""

    def __init__(self, path: str) -> None:
        path, *others = expand(path)
        if others:
            raise DataError(f"a book is one file, but {path} and {others[0]} are two")
        head = read_text_head(path)[0]
        if not looks_like_text(head):
            raise DataError(f"{path}: a book is EPD, FEN or PGN text, which may be compressed or in an archive")
        self._path = path
        self._is_pgn = pgn.recognise(head.removeprefix(codecs.BOM_UTF8))
        for block, _ in text_blocks(path):  # The size is checked before any of the text is kept.
            if block.first + block.rows - 1 > MAX_LINES or block.end > MAX_BYTES:
                raise DataError(f"{path}: the limit for a book is {MAX_LINES:,} lines and {MAX_BYTES >> 30} GiB")
        text = "".join(data.decode(errors="replace").replace("\r", "") for _, data in text_blocks(path))
        self.digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        self._parts = _games(text) if self._is_pgn else text.split("\n")
        self._filled = [number for number, part in enumerate(self._parts) if part.strip()[:1] not in "#;%"]
        if not self._filled:
            raise DataError(f"{path}: the book holds no positions")

    def __len__(self) -> int:
        return len(self._filled)

    def __getitem__(self, number: int) -> chess.Board:
        at = self._filled[number]
        try:
            fen = _last_fen(self._parts[at]) if self._is_pgn else _leading_fen(self._parts[at])
            if not chess.Board(fen, chess960=True).is_valid():
                raise ValueError("the position is not legal")
        except ValueError as error:
            above = sum(part.count("\n") for part in self._parts[:at]) if self._is_pgn else at
            raise DataError(f"{self._path}, line {above + 1}: {str(error)[:200]}") from None
        return board_of(fen)
