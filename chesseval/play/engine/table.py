"""The transposition table, which threads share without locks.

A slot has two words: the entry, and the entry XOR its key, so that a slot which two threads wrote at once matches no
key. From the lowest bit, an entry holds the move (16 bits), its bounds (2), whether it was on a principal variation
(1), the depth (7), the age (6), the static score (16) and the score (16).
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.board.bits import shr
from chesseval.board.positions import MATE_THRESHOLD
from chesseval.runtime.jit import inline
from chesseval.runtime.pointers import int64s
from chesseval.runtime.simd import prefetch

TABLE = np.dtype([(name, np.int64) for name in ("address", "slots", "age")])
SLOT_BYTES = 16
LOWER, UPPER, EXACT = 1, 2, 3  # what a score is a bound of; 0 if there is only a static score
_MAX_DEPTH = 127
_KEPT_LEAD = 4  # An entry of this search gives way only to one that is at most so much shallower.


class Entry(NamedTuple):
    found: bool
    move: int
    bounds: int
    was_pv: bool
    depth: int
    static: int
    score: int


@inline
def _slot(table: Any, key: int) -> Any:
    return int64s(table.address, 2 * (shr(key, 32) * table.slots >> 32))


@inline
def prefetch_entry(table: Any, key: int) -> None:
    prefetch(_slot(table, key), 0)


@inline
def _from_here(value: int, ply: int) -> int:
    """Count a mate score from this ply instead of from the root. `-ply` converts it back."""
    if value >= MATE_THRESHOLD:
        return value + ply
    return value - ply if value <= -MATE_THRESHOLD else value


@inline
def look_up(table: Any, key: int, ply: int) -> Entry:
    slot = _slot(table, key)
    word = slot[0]
    found = word ^ slot[1] == key
    word = word if found else 0
    static = (word >> 32 & 0xFFFF) - 0x8000
    score = _from_here(word >> 48, -ply)
    return Entry(found, word & 0xFFFF, word >> 16 & 3, word >> 18 & 1 != 0, word >> 19 & _MAX_DEPTH, static, score)


@inline
def proves(entry: Entry, bound: int) -> bool:
    """Return whether the true score is known to lie on the same side of `bound` as the entry's score."""
    return entry.bounds & (LOWER if entry.score >= bound else UPPER) != 0


@inline
def save(table: Any, key: int, ply: int, entry: Entry) -> None:
    slot = _slot(table, key)
    old = slot[0]
    is_same = old ^ slot[1] == key
    is_deeper = (old >> 26 & 63) == table.age and (old >> 19 & _MAX_DEPTH) > entry.depth + _KEPT_LEAD
    if is_deeper and entry.bounds != EXACT:
        return
    move = old & 0xFFFF if is_same and not entry.move else entry.move
    word = move | entry.bounds << 16 | entry.was_pv << 18 | min(entry.depth, _MAX_DEPTH) << 19 | table.age << 26
    word |= entry.static + 0x8000 << 32 | _from_here(entry.score, ply) << 48
    slot[0], slot[1] = word, word ^ key
