"""The piece-square block: any set of features that depend on one piece and the view's king, as a table."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from chesseval.board.positions import PIECE_OF_CODE
from chesseval.errors import ConfigError
from chesseval.runtime.jit import Array

MAX_FEATURES = 1 << 24  # in one block


class FeatureSet(Protocol):
    """A set may also have `factor(index) -> int`: the feature that `index` shares with others during training."""

    size: int

    def index(self, king: int, piece: int, square: int) -> int:
        """Return the feature for a piece, or -1 for none. This is called once for each of the 64 x 12 x 64 cases.

        One side sees the board, as if it were White: `king` is its king's square, and `piece` is 0 to 5 for its own
        PNBRQK and 6 to 11 for the enemy's.
        """


def factor_table(features: Any) -> Array | None:
    """Return int32 [size], the shared row of each feature, if the set or block has a `factor`."""
    if getattr(features, "factor", None) is None:
        return None
    return np.array([features.factor(index) for index in range(features.size)], np.int32)


def check_factor(factor: Array | None, size: int) -> None:
    if factor is not None and (factor.shape != (size,) or factor.min() < 0 or factor.max() >= size):
        raise ConfigError(f"a feature's factor must be at least 0 and below the size of {size}")


@dataclass(frozen=True, eq=False)
class FeatureTable:
    index: Array  # int32 [king, piece, square]
    size: int
    factor: Array | None = None  # int32 [size]

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or not 0 < self.size <= MAX_FEATURES:
            raise ConfigError(f"a feature set's size must be between 1 and {MAX_FEATURES:,}, not {self.size!r}")
        if self.index.shape != (64, 12, 64) or self.index.min() < -1 or self.index.max() >= self.size:
            raise ConfigError(f"a feature set's index must be -1, or below its size of {self.size}")
        check_factor(self.factor, self.size)

    @classmethod
    def of(cls, features: FeatureSet) -> "FeatureTable":
        if not hasattr(features, "size") or not callable(getattr(features, "index", None)):
            raise ConfigError(f"{type(features).__name__} is no feature set: it needs `size` and `index(...)`")
        cases = [features.index(king, piece, square) for king, piece, square in np.ndindex(64, 12, 64)]
        table = cls(np.array(cases, np.int32).reshape(64, 12, 64), features.size)
        return cls(table.index, table.size, factor_table(features))

    @property
    def is_mirrored(self) -> bool:
        """Return whether a position and its mirror image, left to right, have the same features."""
        other = np.arange(64) ^ 7
        return bool((self.index == self.index[other][..., other]).all())

    def formulas(self) -> Array:
        """Return int32 [king][first row, flip, own planes, enemy planes], or nothing if the table has no such form.

        A piece's row is then the first row + 64 x its plane + (its square XOR the flip). The planes are four bits for
        each of a board's codes (see `board.positions`), from the lowest.
        """
        starts, flips = self.index.min(axis=2), self.index[:, 0].argmin(axis=1)
        firsts = starts.min(axis=1)
        planes = ((starts - firsts[:, None]) // 64).clip(max=15)
        rebuilt = firsts[:, None, None] + 64 * planes[..., None] + (np.arange(64) ^ flips[:, None, None])
        words = (planes[:, PIECE_OF_CODE].reshape(64, 2, 8) << 4 * np.arange(8)).sum(axis=2)
        found = np.column_stack([firsts, flips, words]).astype(np.int32)
        return found if (rebuilt == self.index).all() else found[:0]

    def king_groups(self) -> Array:
        """Number the king squares, so that those that use the same features share a number."""
        return np.unique(self.index.max(axis=(1, 2)), return_inverse=True)[1]

    def king_frames(self) -> Array:
        """Number the king squares, so that the number changes just when a king's move changes other pieces' rows."""
        others = np.delete(self.index, 5, axis=1).reshape(64, -1)
        seen: dict[bytes, int] = {}
        return np.array([seen.setdefault(row.tobytes(), len(seen)) for row in others])
