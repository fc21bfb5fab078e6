"""`Batch`: positions and labels as tensors."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from chesseval.board.fen_writer import to_fens
from chesseval.board.positions import Positions
from chesseval.data.boards import black_to_move, packed, piece_squares


@dataclass(frozen=True)
class Batch:
    """Labels are float32 [B, 1], for White, and NaN where absent.

    `x` is dense (float32 [B, 768], as from `fen_to_vec`) or sparse (int64 [B, 4]: the 32-byte boards of
    `board.positions`). Both know the side to move, and every net takes either.
    """

    x: Tensor
    cp: Tensor
    result: Tensor
    source: Tensor | None = None  # int32 [B]: each row's index in the list of sources

    @classmethod
    def of(cls, positions: Positions) -> "Batch":
        """Make a sparse batch that shares the positions' memory."""
        columns = positions.boards, positions.cp[:, None], positions.result[:, None], positions.source
        return cls(*map(torch.from_numpy, columns))

    def __getitem__(self, rows: slice | Tensor) -> "Batch":
        return self._map(lambda tensor: tensor[rows])

    def __len__(self) -> int:
        return len(self.x)

    @property
    def cp_mask(self) -> Tensor:
        return ~self.cp.isnan()

    @property
    def result_mask(self) -> Tensor:
        return ~self.result.isnan()

    @property
    def white_to_move(self) -> Tensor:
        """The mask has the labels' shape, [B, 1]."""
        return ~black_to_move(packed(self.x))[:, None]

    def fens(self) -> list[str]:
        return to_fens(Positions.of(packed(self.x).cpu().numpy()))

    def indices(self) -> Tensor:
        """Return int64 [B, 32]: the indices at which each row's dense form is 1, padded with -1."""
        return piece_squares(packed(self.x))

    def dense(self) -> Tensor:
        if self.x.is_floating_point():
            return self.x
        zeros = torch.where(self.white_to_move, 0.0, -0.0).repeat(1, 769)
        return zeros.scatter_(1, self.indices() + 1, 1.0)[:, 1:]

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        source = None if self.source is None else change(self.source)
        return Batch(change(self.x), change(self.cp), change(self.result), source)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """Return the batch in page-locked memory, if there is an accelerator to copy to."""
        return self._map(Tensor.pin_memory) if torch.cuda.is_available() else self
