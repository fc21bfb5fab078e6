"""`Positions`: a block of rows, as columns. Every reader makes one and everything else consumes it.

A board is 32 bytes, held as four int64:

    word 0     the occupied squares, a1 = bit 0
    words 1-2  four bits for each occupied square, from a1 upwards: kind + 8 * colour; zero after the last
    word 3     bits 0-6 en passant square, 7 side to move, 8-15 half-move clock, 16-31 move number (0: unknown),
               32-47 the move played from here (0: unknown), 48-55 marker
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from chesseval.board.bits import lowest, popcount, shr, times, without_lowest
from chesseval.runtime.arrays import Recycler
from chesseval.runtime.jit import Array, inline, kernel

PAWN, KNIGHT, BISHOP, ROOK, QUEEN, KING = range(6)
CASTLING_ROOK = 6  # a rook that still has its castling right
NO_SQUARE = 64
MAX_PIECES = 32

# The piece (PNBRQKpnbrqk = 0 to 11) of each four-bit code.
PIECE_OF_CODE = np.array([0, 1, 2, 3, 4, 5, 3, 0, 6, 7, 8, 9, 10, 11, 9, 6], np.int64)

MATE_CP = 32_000  # less the plies to mate
MATE_THRESHOLD = 30_000
NIBBLE_ONES = 0x1111111111111111

ROW_BYTES = 52
_BLOCK_MEMORY, _RECYCLED = Recycler(room=1 << 28), range(1 << 18, 1 << 25)  # for the sizes of files' blocks


class Marker(IntEnum):
    """A marker says why a row's score is not a usable label."""

    NONE = 0
    NO_SCORE = 1
    PLACEHOLDER = 2
    SIDELINE = 3
    BOUND = 4


@dataclass(frozen=True)
class Positions:
    boards: Array  # int64 [n, 4]
    cp: Array  # float32 [n], for White; NaN where absent
    result: Array  # float32 [n], for White; NaN where absent
    game: Array  # int64 [n]: equal within a game, or see `board.groups`; 0 where unknown
    source: Array  # int32 [n]: index into the list of sources

    @classmethod
    def blank(cls, rows: int) -> "Positions":
        positions = cls._unfilled(rows)
        positions.cp[:] = positions.result[:] = np.nan
        positions.game[:] = positions.source[:] = 0
        return positions

    @classmethod
    def _unfilled(cls, rows: int) -> "Positions":
        size = ROW_BYTES * int(rows)
        memory = _BLOCK_MEMORY.take(size) if size in _RECYCLED else np.empty(size, np.uint8)
        words, labels = memory[: 40 * rows].view(np.int64), memory[40 * rows :].view(np.float32).reshape(3, rows)
        return cls(
            words[: 4 * rows].reshape(rows, 4), labels[0], labels[1], words[4 * rows :], labels[2].view(np.int32)
        )

    @classmethod
    def of(cls, boards: Array, cp: Array | None = None, result: Array | None = None) -> "Positions":
        rows = len(boards)
        cp, result = (np.full(rows, np.nan, "f4") if label is None else np.array(label, "f4") for label in (cp, result))
        return cls(boards, cp, result, np.zeros(rows, np.int64), np.zeros(rows, np.int32))

    @classmethod
    def concat(cls, blocks: Sequence["Positions"]) -> "Positions":
        if len(blocks) <= 1:
            return blocks[0] if blocks else cls.blank(0)
        return cls(*(np.concatenate(column) for column in zip(*(block.columns() for block in blocks), strict=True)))

    def columns(self) -> tuple[Array, ...]:
        return self.boards, self.cp, self.result, self.game, self.source

    def __len__(self) -> int:
        return len(self.boards)

    def __getitem__(self, rows: slice | Array) -> "Positions":
        """Return the rows of a slice (a view), of a Boolean mask or of an array of indices (copies)."""
        if isinstance(rows, slice):
            return Positions(self.boards[rows], self.cp[rows], self.result[rows], self.game[rows], self.source[rows])
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"rows {rows.min()} to {rows.max()} of {len(self)}")
        taken = self._unfilled(len(rows))
        _take(rows.view(np.uint64), *self.columns(), *taken.columns())
        return taken

    def compacted(self, rows: Array) -> "Positions":
        """Move these rows, which must be in rising order, to the front in place, and return them."""
        _take(rows.view(np.uint64), *self.columns(), *self.columns())
        return self[: len(rows)]

    @property
    def black_to_move(self) -> Array:
        return self.boards.view(np.uint8)[:, 24] >= 128

    @property
    def fullmove(self) -> Array:
        return self.boards.view(np.uint16)[:, 13]

    @property
    def move(self) -> Array:
        return self.boards.view(np.uint16)[:, 14]

    @property
    def marker(self) -> Array:
        return self.boards.view(np.uint8)[:, 30]

    @property
    def ply(self) -> Array:
        """Return the half-moves since the start of the game, or a negative number where that is unknown."""
        return 2 * self.fullmove.astype(np.int32) - 2 + self.black_to_move

    @property
    def pieces(self) -> Array:
        return np.bitwise_count(self.boards[:, 0].view(np.uint64)).astype(np.int64)

    @property
    def is_mate(self) -> Array:
        return np.abs(self.cp) >= MATE_THRESHOLD

    def piece_squares(self) -> Array:
        """Return int16 [n, 32]: 64 * piece + square for each piece, then -1."""
        out = np.full((len(self), MAX_PIECES), -1, np.int16)
        _list_pieces(np.ascontiguousarray(self.boards), out)
        return out

    def dense(self) -> Array:
        """Return float32 [n, 768]: one at 64 * piece + square for each piece. With Black to move, zeros are -0.0."""
        listed = self.piece_squares()
        rows, slots = np.nonzero(listed >= 0)
        out = np.zeros((len(self), 768), np.float32)
        out[self.black_to_move] = -0.0
        out[rows, listed[rows, slots]] = 1
        return out


def mate_cp(moves: Array) -> Array:
    """Return the score for mate in so many moves. Both are negative for being mated."""
    return np.copysign(MATE_CP - np.minimum(np.abs(2 * moves - (moves > 0)), 1000), moves)


@inline
def code_at(low: int, high: int, index: int) -> int:
    """Return the four-bit code of the `index`-th occupied square, from words 1 and 2."""
    return shr(low if index < 16 else high, 4 * index) & 15


@inline
def turn_of(details: int) -> int:
    return details >> 7 & 1


@inline
def move_of(details: int) -> int:
    return details >> 32 & 0xFFFF


@inline
def details_word(turn: int, en_passant: int, halfmove: int, fullmove: int) -> int:
    return en_passant | turn << 7 | min(halfmove, 255) << 8 | min(fullmove, 0xFFFF) << 16


@inline
def matching(word: int, code: int) -> int:
    """Return the lowest bit of each nibble of `word` that equals `code`."""
    other = word ^ times(NIBBLE_ONES, code)
    return ~(other | shr(other, 1) | shr(other, 2) | shr(other, 3)) & NIBBLE_ONES


@inline
def king_index(low: int, high: int, colour: int) -> int:
    """Return which of the occupied squares holds this side's king."""
    found = matching(low, KING + 8 * colour)
    return lowest(found) >> 2 if found else 16 + (lowest(matching(high, KING + 8 * colour)) >> 2)


@kernel
def _take(
    rows: Array, boards: Array, cp: Array, result: Array, game: Array, source: Array,
    to_boards: Array, to_cp: Array, to_result: Array, to_game: Array, to_source: Array,
) -> None:  # fmt: skip
    """Copy the rows of all columns in one loop, so that a shuffle's cache misses overlap."""
    for i in range(len(rows)):
        row = rows[i]
        for word in range(4):
            to_boards[i, word] = boards[row, word]
        to_cp[i], to_result[i], to_game[i], to_source[i] = cp[row], result[row], game[row], source[row]


@kernel
def _list_pieces(boards: Array, out: Array) -> None:
    for row in range(len(boards)):
        occupied = boards[row, 0]
        for i in range(min(popcount(occupied), MAX_PIECES)):
            out[row, i] = 64 * PIECE_OF_CODE[code_at(boards[row, 1], boards[row, 2], i)] + lowest(occupied)
            occupied = without_lowest(occupied)
