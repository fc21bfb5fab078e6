"""bullet's inputs: 768 pieces on squares, optionally mirrored, optionally once for each king bucket."""

from collections.abc import Sequence

import numpy as np

from chesseval.config.model import ModelConfig
from chesseval.errors import ConfigError


class PieceSquare:
    """With `mirror`, the board is flipped so that the side's king stands on files a to d.

    `king_buckets` gives the bucket for each square of that king, from a1: 64 entries, or 32 for files a to d.
    With `merged_kings` both kings share a plane. `square_xor` is for engines that count squares in another way.
    """

    def __init__(
        self,
        mirror: bool = False,
        king_buckets: Sequence[int] | None = None,
        merged_kings: bool = False,
        square_xor: int = 0,
    ) -> None:
        given = [0] * 32 if king_buckets is None else king_buckets
        valid = isinstance(given, Sequence) and all(isinstance(bucket, int) and 0 <= bucket < 64 for bucket in given)
        if not valid or len(given) not in (32, 64):
            raise ConfigError(f"model.king_buckets must list 32 or 64 bucket numbers from 0 to 63, not {given}")
        ranks = np.array(given).reshape(8, -1)
        ranks = np.hstack([ranks, ranks[:, ::-1]]) if len(given) == 32 else ranks
        if mirror and (ranks != ranks[:, ::-1]).any():
            raise ConfigError("with model.mirror, model.king_buckets must be 32 entries, or 64 that are symmetric")
        self.mirror, self.buckets = mirror, ranks.ravel().tolist()
        self.merged_kings, self.square_xor = merged_kings, square_xor
        self.rows = 704 if merged_kings else 768
        self.size = self.rows * (max(self.buckets) + 1)

    @classmethod
    def of(cls, config: ModelConfig) -> "PieceSquare":
        return cls(config.mirror, config.king_buckets, config.merged_kings, config.square_xor)

    def index(self, king: int, piece: int, square: int) -> int:
        flip = 7 if self.mirror and king & 4 else 0
        plane = 5 if self.merged_kings and piece == 11 else piece
        return self.rows * self.buckets[king] + 64 * plane + (square ^ flip ^ self.square_xor)

    def factor(self, index: int) -> int:
        return index % self.rows
