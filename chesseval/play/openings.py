"""Where games start."""

import random
from collections.abc import Callable

import chess
import numpy as np

from chesseval.config.checks import within
from chesseval.errors import ConfigError
from chesseval.play.book import Book

RANDOM_PLIES = 8
ATTEMPTS = 200
STARTS = {"standard": 1, "chess960": 960, "double960": 960 * 960}
_WORTH = dict(zip(chess.PIECE_TYPES, (1, 3, 3, 5, 9, 100), strict=True))


def is_balanced(board: chess.Board) -> bool:
    """Equal material, and no piece attacked that is undefended or worth more than its attacker. No engine has a say."""
    worth = {square: _WORTH[piece.piece_type] for square, piece in board.piece_map().items()}
    for square in worth:
        colour = board.color_at(square) == chess.WHITE
        attackers = board.attackers(not colour, square)
        if attackers and (not board.attackers(colour, square) or min(worth[s] for s in attackers) < worth[square]):
            return False
    return sum(value if board.color_at(square) else -value for square, value in worth.items()) == 0


def _shuffled_start(number: int, count: int) -> chess.Board:
    black, white = divmod(number, 960) if count > 960 else (number, number)
    ranks = [chess.Board.from_chess960_pos(each).board_fen().split("/") for each in (black, white)]
    return chess.Board(f"{'/'.join(ranks[0][:4] + ranks[1][4:])} w KQkq - 0 1", chess960=True)


class Openings:
    """Opening number n is a function of the seed and n: a book position, or the start, and then random moves."""

    def __init__(
        self, book: str | None, random_plies: int | None, seed: int, start: str = "standard", use: str = ""
    ) -> None:
        """Each `use` has openings of its own. That of datagen is the empty one."""
        within("--random-plies", random_plies, 0, 200)
        within("--seed", seed, 0)
        if book and start != "standard":
            raise ConfigError("give --book or --start; a book may hold Chess960 positions")
        self._book = Book(book) if book else [chess.Board()]
        self._order = np.random.default_rng([seed, *use.encode()] if use else seed).permutation(len(self._book))
        self._random_plies = (0 if book else RANDOM_PLIES) if random_plies is None else random_plies
        self._seed, self._start = f"{use}{seed}", start
        self.digest = self._book.digest if isinstance(self._book, Book) else ""
        self.identity = [self.digest, self._random_plies, self._seed, start]

    @classmethod
    def for_matches(cls, book: str | None, random_plies: int | None, seed: int, start: str = "standard") -> "Openings":
        """Not those that a net may have been trained on."""
        return cls(book, random_plies, seed, start, "match")

    def check(self, count: int) -> None:
        """Raise now what the book's positions would raise in the first `count` openings."""
        for number in self._order[:count]:
            self._book[number]

    def repeat_within(self, count: int) -> bool:
        return not self._random_plies and count > len(self._book) * STARTS[self._start]

    def pick(self, number: int, acceptable: Callable[[chess.Board], bool] = lambda _: True) -> chess.Board:
        """Random moves are drawn again until the position is `acceptable`. One more at times gives Black the move."""
        rng = random.Random(f"{self._seed}/{number}")
        start = board = self._book[self._order[number % len(self._book)]]
        if self._start != "standard":  # a step that shares no factor with their number visits every start once
            count = STARTS[self._start]
            start = board = _shuffled_start(
                (random.Random(self._seed).randrange(count) + 569_579 * number) % count, count
            )
        for _ in range(ATTEMPTS if self._random_plies else 0):
            board = start.copy()
            for _ in range(self._random_plies + rng.randrange(2)):
                if moves := sorted(board.legal_moves, key=chess.Move.uci):
                    board.push(rng.choice(moves))
            board = board.copy(stack=False)
            if not board.is_game_over() and acceptable(board):
                break
        return board
