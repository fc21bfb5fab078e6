"""Where games start."""

import random
from collections.abc import Callable
from pathlib import Path

import chess
import chess.pgn

from chesseval.config.checks import within
from chesseval.errors import DataError
from chesseval.formats.streams import reading

ATTEMPTS = 200
_WORTH = dict(zip(chess.PIECE_TYPES, (1, 3, 3, 5, 9, 100), strict=True))


def board_of(fen: str) -> chess.Board:
    """A board that is in Chess960 mode only if its castling rights need that."""
    board = chess.Board(fen, chess960=True)
    return board if board.has_chess960_castling_rights() else chess.Board(board.fen())


def is_balanced(board: chess.Board) -> bool:
    """Equal material, and no piece attacked that is undefended or worth more than its attacker. No engine has a say."""
    worth = {square: _WORTH[piece.piece_type] for square, piece in board.piece_map().items()}
    for square in worth:
        colour = board.color_at(square) == chess.WHITE
        attackers = board.attackers(not colour, square)
        if attackers and (not board.attackers(colour, square) or min(worth[s] for s in attackers) < worth[square]):
            return False
    return sum(value if board.color_at(square) else -value for square, value in worth.items()) == 0


def read_book(path: str) -> list[str]:
    """The FENs of an EPD or FEN file, or the last position of each game in a PGN file."""
    fens: list[str] = []
    with reading(path), Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        is_pgn = file.read(4096).lstrip().startswith(("[", "1."))
        file.seek(0)
        while is_pgn and (game := chess.pgn.read_game(file)):
            if game.errors:
                raise DataError(f"{path}, game {len(fens) + 1}: {game.errors[0]}")
            fens.append(game.end().board().fen())
        for number, line in enumerate(file, 1):
            if fields := line.split(";")[0].split():
                has_clocks = len(fields) >= 6 and fields[4].isdigit() and fields[5].isdigit()
                fens.append(" ".join(fields[: 6 if has_clocks else 4]))
                try:
                    valid = chess.Board(fens[-1], chess960=True).is_valid()
                except ValueError as error:
                    raise DataError(f"{path}, line {number}: {error}") from None
                if not valid:
                    raise DataError(f"{path}, line {number}: the position is not legal")
    if not fens:
        raise DataError(f"{path}: the book holds no positions")
    return fens


class Openings:
    """Opening number n is a function of the seed and n: a book position, or the start, and then random moves."""

    def __init__(self, book: str | None, random_plies: int | None, seed: int) -> None:
        within("random-plies", random_plies, 0, 200)
        self.book = read_book(book) if book else [chess.STARTING_FEN]
        random.Random(seed).shuffle(self.book)
        self._seed = seed
        self.random_plies = (0 if book else 8) if random_plies is None else random_plies

    def pick(self, number: int, acceptable: Callable[[chess.Board], bool] = lambda _: True) -> chess.Board:
        """Random moves are drawn again until the position is `acceptable`. One more at times gives Black the move."""
        rng = random.Random(f"{self._seed}/{number}")
        start = board = board_of(self.book[number % len(self.book)])
        for _ in range(ATTEMPTS if self.random_plies else 0):
            board = start.copy()
            for _ in range(self.random_plies + rng.randrange(2)):
                if moves := sorted(board.legal_moves, key=chess.Move.uci):
                    board.push(rng.choice(moves))
            board = board.copy(stack=False)
            if not board.is_game_over() and acceptable(board):
                break
        return board
