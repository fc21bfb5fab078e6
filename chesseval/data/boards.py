"""Packed boards as tensors, on any device. `board.positions` has their layout."""

from functools import cache

import torch
from torch import Tensor

from chesseval.board.positions import MAX_PIECES, PIECE_OF_CODE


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


def piece_counts(boards: Tensor) -> Tensor:
    """int64 [B], kings included."""
    bits = boards[:, 0]
    pairs = (bits & 0x5555555555555555) + (bits >> 1 & 0x5555555555555555)
    nibbles = (pairs & 0x3333333333333333) + (pairs >> 2 & 0x3333333333333333)
    return ((nibbles & 0x0F0F0F0F0F0F0F0F) + (nibbles >> 4 & 0x0F0F0F0F0F0F0F0F)) % 255
