"""The sparse first layer in plain PyTorch, on any device."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from chesseval.board.positions import KING, MAX_PIECES, PIECE_OF_CODE


@cache
def piece_of_code(device: torch.device) -> Tensor:
    return torch.from_numpy(PIECE_OF_CODE).to(device)


def piece_squares(boards: Tensor) -> Tensor:
    """int64 [B, 32] from packed boards: 64 * piece + square for each piece, then -1."""
    count = torch.arange(64, device=boards.device)
    occupied = boards[:, :1] >> count & 1
    slot = torch.where(occupied == 1, occupied.cumsum(1) - 1, MAX_PIECES)
    squares = boards.new_full((len(boards), MAX_PIECES + 1), -1).scatter_(1, slot, count.expand_as(slot))[:, :-1]
    codes = (boards[:, 1:3, None] >> 4 * count[:16] & 15).flatten(1)
    return torch.where(squares < 0, -1, 64 * piece_of_code(boards.device)[codes] + squares)


def dense_piece_squares(x: Tensor) -> Tensor:
    """The same from dense rows."""
    values, indices = x.topk(MAX_PIECES, dim=1)
    return indices.masked_fill(values == 0, -1)


def black_to_move(boards: Tensor) -> Tensor:
    return boards[:, 3] >> 7 & 1 == 1


def view_features(pieces: Tensor, first_view_black: Tensor, table: Tensor, views: int) -> Tensor:
    """[B, views, 32] feature indices, padded with -1, from `piece_squares` and a table [king, piece, square]."""
    black = torch.stack([first_view_black, ~first_view_black][:views], dim=1)[..., None]
    real = pieces[:, None] >= 0
    seen = torch.where(black, (pieces[:, None] + 384) % 768 ^ 56, pieces[:, None]) * real
    king = (seen % 64 * (seen // 64 == KING)).amax(dim=2, keepdim=True)
    return torch.where(real, table.flatten()[768 * king + seen], -1)


def sum_rows(weight: Tensor, features: Tensor) -> Tensor:
    """[..., N]: the sum of the rows of `weight` that `features` [..., 32] lists, padding aside."""
    real = features >= 0
    counts = real.sum(dim=-1).flatten()
    sums = functional.embedding_bag(features[real].long(), weight, counts.cumsum(0) - counts, mode="sum")
    return sums.unflatten(0, features.shape[:-1])
