"""Shuffling and finding duplicates in more rows than fit in memory, through piles on disk."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from chesseval.board.chains import chain_starts
from chesseval.board.keys import position_keys
from chesseval.board.positions import Positions
from chesseval.data.shuffling import permutation
from chesseval.runtime.jit import Array

PILE_ROWS = 2_000_000  # A pile is meant to hold this many rows. Half as many are gathered before a write.
BLOCK_ROWS = 1 << 16
_ROW_WORDS = 5  # a board, and both labels


class _Piles:
    """Deals rows of int64 to numbered files, each small enough to be read into memory."""

    def __init__(self, folder: Path, expected_rows: int, width: int) -> None:
        self.count = max(math.ceil(expected_rows / PILE_ROWS), 1)
        self._width = width
        self._folder = Path(mkdtemp(dir=folder))
        self._waiting: list[tuple[Array, Array]] = []

    def add(self, rows: Array, piles: Array) -> None:
        self._waiting.append((rows, piles.astype(np.uint16 if self.count < 1 << 16 else np.uint32)))
        if sum(len(part) for part, _ in self._waiting) >= PILE_ROWS // 2:
            self._deal()

    def _deal(self) -> None:
        if self._waiting:
            rows, piles = (np.concatenate(column) for column in zip(*self._waiting, strict=True))
            self._waiting = []
            parts = np.split(rows.take(piles.argsort(kind="stable"), axis=0), np.bincount(piles).cumsum()[:-1])
            for pile, part in enumerate(parts):
                with (self._folder / str(pile)).open("ab") as file:
                    file.write(part.data)

    def drain(self, rows_at_once: int = -1) -> Iterator[Array]:
        self._deal()
        for path in sorted(self._folder.iterdir()):
            with path.open("rb") as file:
                while len(words := np.fromfile(file, np.int64, max(rows_at_once * self._width, -1))):
                    yield words.reshape(-1, self._width)
            path.unlink()


def _positions(rows: Array) -> Positions:
    return Positions.of(rows[:, :4].copy(), *rows.view(np.float32)[:, 8:].T)


class DiskShuffler:
    """Takes rows, and gives them back in uniformly random order, or with no seed in the same order."""

    def __init__(self, folder: Path, expected_rows: int, seed: int | None, by_game: bool = False) -> None:
        """`by_game` keeps together the rows that follow from one another by their moves."""
        self.rows = 0
        self._seed, self._by_game = seed, by_game
        self._piles = _Piles(folder, 0 if seed is None else expected_rows, _ROW_WORDS)
        self._rng = np.random.default_rng(seed)

    def add(self, positions: Positions) -> None:
        labels = np.stack([positions.cp, positions.result], axis=1).view(np.int64)
        piles = self._rng.integers(self._piles.count, size=len(positions))
        if self._by_game:
            piles = piles[np.cumsum(chain_starts(positions)) - 1]
        self._piles.add(np.hstack([positions.boards, labels]), piles)
        self.rows += len(positions)

    def _order(self, pile: Array, number: int) -> Array:
        if self._seed is None:
            return np.arange(len(pile))
        if not self._by_game:
            return permutation(len(pile), [self._seed, number])
        games = np.cumsum(chain_starts(_positions(pile))) - 1
        return permutation(games[-1] + 1, [self._seed, number])[games].argsort(kind="stable")

    def drain(self) -> Iterator[Positions]:
        for number, pile in enumerate(self._piles.drain(BLOCK_ROWS if self._seed is None else -1)):
            order = self._order(pile, number)
            for start in range(0, len(pile), BLOCK_ROWS):
                yield _positions(pile.take(order[start : start + BLOCK_ROWS], axis=0))


def find_repeats(blocks: Iterable[Positions], folder: Path, expected_rows: int) -> Iterator[Array]:
    """Yield for each block a mask of the rows whose position has occurred before. Move counters do not count."""
    piles = _Piles(folder, expected_rows, 2)
    lengths, total = [], 0
    for positions in blocks:
        keys, first = np.unique(position_keys(positions), return_index=True)
        piles.add(np.stack([keys, total + first], axis=1), keys % piles.count)
        lengths.append(len(positions))
        total += len(positions)
    is_first = np.zeros(total // 8 + 1, np.uint8)  # a bit for each row
    for pile in piles.drain():
        rows = pile[np.unique(pile[:, 0], return_index=True)[1], 1]
        np.bitwise_or.at(is_first, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
    for length, end in zip(lengths, np.cumsum(lengths), strict=True):
        rows = np.arange(end - length, end)
        yield is_first[rows >> 3] >> (rows & 7) & 1 == 0
