"""Packed boards as tensors, on any device. `board.positions` has their layout."""

from functools import cache

import torch
from torch import Tensor

from chesseval.board.positions import MAX_PIECES, NO_SQUARE, PIECE_OF_CODE


@cache
def piece_of_code(device: torch.device) -> Tensor:
    return torch.from_numpy(PIECE_OF_CODE).to(device)


def piece_squares(boards: Tensor) -> Tensor:
    """Return int64 [B, 32] for packed boards: 64 * piece + square for each piece, padded with -1."""
    count = torch.arange(64, device=boards.device)
    occupied = boards[:, :1] >> count & 1
    slot = torch.where(occupied == 1, occupied.cumsum(1) - 1, MAX_PIECES)
    squares = boards.new_full((len(boards), MAX_PIECES + 1), -1).scatter_(1, slot, count.expand_as(slot))[:, :-1]
    codes = (boards[:, 1:3, None] >> 4 * count[:16] & 15).flatten(1)
    return torch.where(squares < 0, -1, 64 * piece_of_code(boards.device)[codes] + squares)


def packed(x: Tensor) -> Tensor:
    """Pack dense rows, which have no castling rights and no move counters. Packed boards are returned as they are."""
    if not x.is_floating_point():
        return x
    filled, piece = (x != 0).unflatten(1, (12, 64)).max(dim=1)
    slot = (filled.cumsum(1) - 1).clamp(0, MAX_PIECES - 1)
    codes = (piece + 2 * (piece >= 6)) * filled << 4 * (slot % 16)
    words = [filled.long() << torch.arange(64, device=x.device), codes * (slot < 16), codes * (slot >= 16)]
    details = NO_SQUARE + 128 * x.signbit().any(dim=1)
    return torch.stack([*(word.sum(dim=1) for word in words), details], dim=1)


def black_to_move(boards: Tensor) -> Tensor:
    return boards[:, 3] >> 7 & 1 == 1


def piece_counts(boards: Tensor) -> Tensor:
    """Count each board's pieces, kings included, as int64 [B]."""
    bits = boards[:, 0]
    pairs = (bits & 0x5555555555555555) + (bits >> 1 & 0x5555555555555555)
    nibbles = (pairs & 0x3333333333333333) + (pairs >> 2 & 0x3333333333333333)
    return ((nibbles & 0x0F0F0F0F0F0F0F0F) + (nibbles >> 4 & 0x0F0F0F0F0F0F0F0F)) % 255
