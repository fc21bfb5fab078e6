"""Where games start."""

import itertools
import random
from collections.abc import Iterator

import chess
import numpy as np

from chesseval.config.checks import within
from chesseval.errors import ConfigError, DataError
from chesseval.play.book import Book

RANDOM_PLIES = 8
ATTEMPTS = 200
CHECKED_OPENINGS = 1000  # if the number needed is unknown; a later fault in the book shows only when it is reached
ADDED_PLIES = 4  # to an opening that has been played already
AMPLE_PLIES = 6  # So many random plies hardly ever lead to the same position twice.
STARTS = {"standard": 1, "chess960": 960, "double960": 960 * 960}
_WORTH = dict(zip(chess.PIECE_TYPES, (1, 3, 3, 5, 9, 100), strict=True))


def _lead(board: chess.Board) -> int:
    return sum(_WORTH[piece.piece_type] * (1 if piece.color else -1) for piece in board.piece_map().values())


def is_balanced(board: chess.Board, start: chess.Board) -> bool:
    """Return whether the material lead is unchanged and no attacked piece is undefended or outvalues its attacker."""
    worth = {square: _WORTH[piece.piece_type] for square, piece in board.piece_map().items()}
    for square in worth:
        colour = board.color_at(square) == chess.WHITE
        attackers = board.attackers(not colour, square)
        if attackers and (not board.attackers(colour, square) or min(worth[s] for s in attackers) < worth[square]):
            return False
    return _lead(board) == _lead(start)


def _after_random_moves(start: chess.Board, plies: int, rng: random.Random, balanced: bool) -> chess.Board:
    """Play `plies` random moves, or one more so that either side may be to move.

    The moves are drawn again while the game is over or, with `balanced`, the position is not balanced.
    """
    if not plies:
        return start
    for _ in range(ATTEMPTS):
        board = start.copy()
        for _ in range(plies + rng.randrange(2)):
            if moves := sorted(board.legal_moves, key=chess.Move.uci):
                board.push(rng.choice(moves))
        board = board.copy(stack=False)
        if not board.is_game_over() and (not balanced or is_balanced(board, start)):
            break
    return board


def _shuffled_start(number: int, count: int) -> chess.Board:
    black, white = divmod(number, 960) if count > 960 else (number, number)
    ranks = [chess.Board.from_chess960_pos(each).board_fen().split("/") for each in (black, white)]
    return chess.Board(f"{'/'.join(ranks[0][:4] + ranks[1][4:])} w KQkq - 0 1", chess960=True)


class Openings:
    """The openings depend only on the seed. Each is a book position or the start position, plus random moves."""

    def __init__(
        self, book: str | None, random_plies: int | None, seed: int, start: str = "standard", use: str = ""
    ) -> None:
        """Each `use` has openings of its own. Datagen's is the empty string, and its openings may be unbalanced."""
        within("--random-plies", random_plies, 0, 200)
        within("--seed", seed, 0)
        if book and start != "standard":
            raise ConfigError("give --book or --start; a book may hold Chess960 positions")
        self._book = Book(book) if book else [chess.Board()]
        self._order = np.random.default_rng([seed, *use.encode()] if use else seed).permutation(len(self._book))
        default_plies = 0 if book else RANDOM_PLIES
        self._random_plies = default_plies if random_plies is None else random_plies
        self._seed, self._start = f"{use}{seed}", start
        self._balanced = bool(use)
        self.digest = self._book.digest if isinstance(self._book, Book) else ""
        self.identity = [self.digest, self._random_plies, self._seed, start]

    @classmethod
    def for_matches(cls, book: str | None, random_plies: int | None, seed: int, start: str = "standard") -> "Openings":
        """Return balanced openings that are not datagen's, on which a net may have been trained."""
        return cls(book, random_plies, seed, start, "match")

    def keep_share(self, rank: int, ranks: int) -> None:
        """Leave the other ranks of a job their own openings, whatever their seeds. A short book gets random moves."""
        if ranks == 1:
            return
        self._seed += f"/rank {rank}"
        if len(self._book) >= ranks:
            self._order = self._order[self._order % ranks == rank]
        else:
            self._random_plies = max(self._random_plies, AMPLE_PLIES)

    def check(self, count: int | None = None) -> None:
        """Raise now the error of any bad book position among the first `count` openings."""
        for number in self._order[: count or CHECKED_OPENINGS]:
            self._book[number]

    def has_run_out(self, count: int) -> bool:
        """Return whether `count` is more openings than exist without added random moves."""
        return not self._random_plies and count > len(self._book) * STARTS[self._start]

    def _drawn(self, number: int) -> chess.Board:
        start = self._book[self._order[number % len(self._order)]]
        if self._start != "standard":  # A step that shares no factor with the number of starts visits each once.
            count = STARTS[self._start]
            start = _shuffled_start((random.Random(self._seed).randrange(count) + 569_579 * number) % count, count)
        return _after_random_moves(start, self._random_plies, random.Random(f"{self._seed}/{number}"), self._balanced)

    def _new(self, number: int, played: set[str]) -> chess.Board:
        """Return an opening not yet played, adding random moves if need be: a repeated game is no new trial."""
        board = drawn = self._drawn(number)
        rng = random.Random(f"{self._seed}/{number}/again")
        for attempt in range(ATTEMPTS):
            if board.epd() not in played:
                played.add(board.epd())
                return board
            board = _after_random_moves(drawn, ADDED_PLIES + attempt // 4, rng, self._balanced)
        raise DataError(f"the openings have run out, and random moves lead to no new one from {drawn.fen()}")

    def starting_at(self, first: int) -> Iterator[chess.Board]:
        """Return the openings from this number on, without end."""
        if self._random_plies >= AMPLE_PLIES:
            return map(self._drawn, itertools.count(first))
        played: set[str] = set()
        return itertools.islice((self._new(number, played) for number in itertools.count()), first, None)
