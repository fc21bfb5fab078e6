"""Noticing which validation rows also occur in the training data, as that is read."""

from collections.abc import Mapping

import numpy as np

from chesseval.board.bits import shr, swap_bytes, times
from chesseval.board.keys import input_keys
from chesseval.board.positions import Positions, turn_of
from chesseval.runtime.jit import Array, inline, kernel

WATCHED_ROWS = 16_384  # rows watched in each set, so few that the sieve stays in the processor's cache
CHANCE_SHARE = 0.02  # Separate games hardly ever share more of their middlegame positions than this.
_SIEVE_BITS = 21


@inline
def _slot(board: Array) -> int:
    """Hash the occupied squares quickly, as the side to move sees them."""
    occupied = swap_bytes(board[0]) if turn_of(board[3]) else board[0]
    return shr(times(occupied ^ shr(occupied, 29), 0x1E3779B97F4A7C15), 64 - _SIEVE_BITS)


@kernel
def _fill_sieve(boards: Array, sieve: Array) -> None:
    for row in range(len(boards)):
        sieve[_slot(boards[row]) >> 6] |= 1 << (_slot(boards[row]) & 63)


@kernel
def _sift(boards: Array, sieve: Array, passed: Array) -> None:
    for row in range(len(boards)):
        passed[row] = shr(sieve[_slot(boards[row]) >> 6], _slot(boards[row])) & 1


class Overlap:
    """Records which rows of some sets have occurred in training. Any thread may call `look_for`."""

    def __init__(self, sets: Mapping[str, Positions]) -> None:
        """Each set must be shuffled, so that its first rows are a fair sample."""
        self._sets = {name: rows[:WATCHED_ROWS] for name, rows in sets.items()}
        watched = Positions.concat(list(self._sets.values()))
        self._keys = np.unique(input_keys(watched))
        self._seen = np.zeros(len(self._keys), bool)
        self._sieve = np.zeros(2**_SIEVE_BITS // 64, np.int64)  # a bit for each `_slot`
        self._searched: set[int] = set()
        _fill_sieve(watched.boards, self._sieve)

    def look_for(self, block: int, trained: Positions) -> None:
        if block not in self._searched and len(self._keys):
            passed = np.empty(len(trained), bool)
            _sift(trained.boards, self._sieve, passed)
            keys = input_keys(trained[passed])
            places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
            self._seen[places[self._keys[places] == keys]] = True
            self._searched.add(block)

    def _seen_in(self, name: str) -> Array:
        return self._seen[np.searchsorted(self._keys, input_keys(self._sets[name]))]

    def shares(self) -> dict[str, float]:
        """Return the share of each set's rows that has occurred in training so far."""
        return {name: float(self._seen_in(name).mean()) for name, rows in self._sets.items() if len(rows)}

    def is_beyond_chance(self, name: str) -> bool:
        """Separate games share their openings and their last few pieces, but little else."""
        seen, pieces = self._seen_in(name), self._sets[name].pieces
        middle = seen[(pieces > 6) & (pieces < 28)]
        return bool(seen.sum() > len(seen) / 2 or middle.sum() > max(CHANCE_SHARE * len(middle), 2))
