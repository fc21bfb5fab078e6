"""Where games start."""

import random
from collections.abc import Callable

import chess
import numpy as np

from chesseval.config.checks import within
from chesseval.play.book import Book

RANDOM_PLIES = 8
ATTEMPTS = 200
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


class Openings:
    """Opening number n is a function of the seed and n: a book position, or the start, and then random moves."""

    def __init__(self, book: str | None, random_plies: int | None, seed: int) -> None:
        within("--random-plies", random_plies, 0, 200)
        within("--seed", seed, 0)
        self._book = Book(book) if book else [chess.Board()]
        self._order, self._seed = np.random.default_rng(seed).permutation(len(self._book)), seed
        self._random_plies = (0 if book else RANDOM_PLIES) if random_plies is None else random_plies

    def check(self, count: int) -> None:
        """Raise now what the book's positions would raise in the first `count` openings."""
        for number in self._order[:count]:
            self._book[number]

    def repeat_within(self, count: int) -> bool:
        return not self._random_plies and count > len(self._book)

    def pick(self, number: int, acceptable: Callable[[chess.Board], bool] = lambda _: True) -> chess.Board:
        """Random moves are drawn again until the position is `acceptable`. One more at times gives Black the move."""
        rng = random.Random(f"{self._seed}/{number}")
        start = board = self._book[self._order[number % len(self._book)]]
        for _ in range(ATTEMPTS if self._random_plies else 0):
            board = start.copy()
            for _ in range(self._random_plies + rng.randrange(2)):
                if moves := sorted(board.legal_moves, key=chess.Move.uci):
                    board.push(rng.choice(moves))
            board = board.copy(stack=False)
            if not board.is_game_over() and acceptable(board):
                break
        return board
