"""From packed boards to each view's rows, on the device. `features.listing` is the same on the host.

`_expand` lists the piece-square rows, and leaves each board unpacked for the other blocks' kernels, which append to the
lists. Those look at a board once, as White sees it, and turn what they find into each view.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from chesseval.board.attacks import EMPTY_BOARD_ATTACKS
from chesseval.board.positions import KNIGHT, MAX_PIECES
from chesseval.data.boards import piece_of_code
from chesseval.features.inputs import Inputs
from chesseval.features.pawn_pairs import PawnPairs
from chesseval.features.threats import Threats
from chesseval.model.first_layer import FirstLayer

_BOARDS = 8  # boards that one program expands


class Lists(NamedTuple):
    """A slot is one view of one position."""

    features: Tensor  # int32 [position][view][room]; -1 is no row
    counts: Tensor  # int32 [position][view]: how much of the room is in use

    @property
    def room(self) -> int:
        return self.features.shape[2]

    @property
    def slots(self) -> int:
        return self.counts.numel()

    def padded(self) -> Tensor:
        """Return `features` with -1 beyond each count."""
        unused = torch.arange(self.room, device=self.counts.device) >= self.counts[..., None]
        return self.features.masked_fill(unused, -1)


class _Unpacked(NamedTuple):
    mailbox: Tensor  # int8 [position][square]: the piece, or -1
    squares: Tensor  # int8 [position][32]: those that are occupied, and then anything
    flips: Tensor  # int8 [position][view]: a view sees a square XORed with this. Black's has the bits of 56


@triton.jit
def _expand(
    boards: tl.tensor, piece_of_code: tl.tensor, table: tl.tensor, features: tl.tensor, counts: tl.tensor,
    mailbox: tl.tensor, squares: tl.tensor, flips: tl.tensor, rows: int,
    VIEWS: tl.constexpr, ROOM: tl.constexpr, MIRRORED: tl.constexpr, BOARDS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * BOARDS + tl.arange(0, BOARDS)[:, None]
    square, valid = tl.arange(0, 64)[None, :], row < rows
    taken = ((tl.load(boards + 4 * row, valid, 0) >> square.to(tl.int64)) & 1).to(tl.int32)
    order, count = tl.cumsum(taken, 1) - taken, tl.sum(taken, 1)[:, None]
    present = valid & (taken == 1) & (order < 32)
    codes = tl.load(boards + 4 * row + 1 + order // 16, present, 0)
    piece = tl.load(piece_of_code + ((codes >> (4 * (order % 16)).to(tl.int64)) & 15)).to(tl.int32)
    first = ((tl.load(boards + 4 * row + 3, valid, 0) >> 7) & (VIEWS - 1)).to(tl.int32)
    if ROOM > 32:
        tl.store(mailbox + 64 * row + square, tl.where(present, piece, -1), valid)
        tl.store(squares + 32 * row + order, square + 0 * order, present)
    for view in tl.static_range(VIEWS):
        slot, colour = row * VIEWS + view, first ^ view
        seen_piece, seen_square = (piece + 6 * colour) % 12, square ^ (56 * colour)
        king = tl.max(tl.where(present & (seen_piece == 5), seen_square, 0), 1)[:, None]
        found = tl.load(table + 768 * king + 64 * seen_piece + seen_square, present, -1)
        tl.store(features + slot * ROOM + order, found, present)
        tl.store(counts + slot, tl.minimum(count, 32), valid)
        if ROOM > 32:
            tl.store(flips + slot, 56 * colour + ((king >> 2) & MIRRORED) * 7, valid)


@triton.jit
def _append(features: tl.tensor, counts: tl.tensor, slot: tl.tensor, found: tl.tensor, first: int) -> None:
    wanted, count = (found >= 0).to(tl.int32), tl.load(counts + slot)
    tl.store(features + count + tl.cumsum(wanted, 0) - wanted, first + found, found >= 0)
    tl.debug_barrier()  # every thread has read the count
    tl.store(counts + slot, count + tl.sum(wanted, 0))


@triton.jit
def _pieces(occupied: tl.tensor, mailbox: tl.tensor, squares: tl.tensor, row: tl.tensor, number: tl.tensor) -> tuple:
    """Return the square and the piece with each number, counting from a1. The piece is -1 beyond the last."""
    count = tl.sum(((occupied >> tl.arange(0, 64).to(tl.int64)) & 1).to(tl.int32), 0)
    square = tl.load(squares + 32 * row + number, number < count, 0).to(tl.int32)
    return square, tl.load(mailbox + 64 * row + square, number < count, -1).to(tl.int32)


@triton.jit
def _threats(
    boards: tl.tensor, mailbox: tl.tensor, squares: tl.tensor, flips: tl.tensor, rays: tl.tensor, table: tl.tensor,
    features: tl.tensor, counts: tl.tensor, first: int, VIEWS: tl.constexpr, ROOM: tl.constexpr,
) -> None:  # fmt: skip
    """A lane for each piece and direction finds the first piece there. The table knows whether that is a threat."""
    row, lane = tl.program_id(0).to(tl.int64), tl.arange(0, 256)
    occupied = tl.load(boards + 4 * row)
    square, attacker = _pieces(occupied, mailbox, squares, row, lane // 8)
    blockers = tl.load(rays + (64 * attacker + square) * 8 + lane % 8, attacker >= 0, 0) & occupied
    # Directions from 4 lead upwards, to the lowest blocker. A float's exponent is its highest bit.
    nearest = tl.where(lane % 8 < 4, blockers, blockers & -blockers).to(tl.uint64, bitcast=True)
    to = (nearest.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
    target = tl.load(mailbox + 64 * row + to, blockers != 0, -1).to(tl.int32)
    for view in tl.static_range(VIEWS):
        slot = row * VIEWS + view
        flip = tl.load(flips + slot).to(tl.int32)
        swap = flip // 56 * 6
        attack = (64 * ((attacker + swap) % 12) + (square ^ flip)) * 64 + (to ^ flip)
        found = tl.load(table + 12 * attack + (target + swap) % 12, target >= 0, -1)
        _append(features + slot * ROOM, counts, slot, found, first)


@triton.jit
def _pawn_pairs(
    boards: tl.tensor, mailbox: tl.tensor, squares: tl.tensor, flips: tl.tensor, rays: tl.tensor, table: tl.tensor,
    features: tl.tensor, counts: tl.tensor, first: int, VIEWS: tl.constexpr, ROOM: tl.constexpr,
) -> None:  # fmt: skip
    """A lane for each piece and the 16 squares before it on and beside its file, so that a pair is met once."""
    row, lane = tl.program_id(0).to(tl.int64), tl.arange(0, 512)
    square, piece = _pieces(tl.load(boards + 4 * row), mailbox, squares, row, lane // 16)
    step = lane % 16 + 2
    file, rank = square % 8 + 1 - step % 3, square // 8 - step // 3
    near = (piece % 6 == 0) & (square < 56) & (rank > 0) & (file >= 0) & (file < 8)
    other = tl.load(mailbox + 64 * row + 8 * rank + file, near, -1).to(tl.int32)
    for view in tl.static_range(VIEWS):
        slot = row * VIEWS + view
        flip = tl.load(flips + slot).to(tl.int32)
        a = 48 * ((piece // 6) ^ (flip // 56)) + (square ^ flip) - 8
        b = 48 * ((other // 6) ^ (flip // 56)) + ((8 * rank + file) ^ flip) - 8
        high, low = tl.maximum(a, b), tl.minimum(a, b)
        found = tl.where(other % 6 == 0, high * (high - 1) // 2 + low, -1)
        _append(features + slot * ROOM, counts, slot, found, first)


_BLOCK_KERNELS = {Threats: _threats, PawnPairs: _pawn_pairs}


@cache
def _rays(device: torch.device) -> Tensor:
    """Return int64 [piece][square][direction]: the attacks on an empty board. Directions are ordered as squares."""
    square, to = np.ogrid[:64, :64]
    ranks, files = to // 8 - square // 8, to % 8 - square % 8
    lines, jumps = 3 * np.sign(ranks) + np.sign(files), 8 * ranks + files
    directions = np.empty((12, 64, 8, 64), bool)
    directions[:] = lines[:, None] == np.array([-4, -3, -2, -1, 1, 2, 3, 4])[:, None]
    directions[KNIGHT::6] = jumps[:, None] == np.array([-17, -15, -10, -6, 6, 10, 15, 17])[:, None]
    rays = np.packbits(directions, axis=3, bitorder="little").view("<i8")[..., 0] & EMPTY_BOARD_ATTACKS[..., None]
    return torch.from_numpy(rays).to(device)


@cache
def _table(definition: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(getattr(definition, "rows", definition.table)).to(device)


def lists_on_device(inputs: Inputs) -> bool:
    return all(type(block.definition) in _BLOCK_KERNELS for block in inputs.blocks)


def list_rows(layer: FirstLayer, boards: Tensor) -> Lists:
    """List each view's rows. The host waits for the device only to list a user's block."""
    inputs, device, boards = layer.architecture.inputs, boards.device, boards.contiguous()
    room = inputs.most if lists_on_device(inputs) else MAX_PIECES
    shape = len(boards), inputs.views
    lists = Lists(boards.new_empty((*shape, room), dtype=torch.int32), boards.new_empty(shape, dtype=torch.int32))
    unpacked = _Unpacked(*(boards.new_empty((len(boards), width), dtype=torch.int8) for width in (64, 32, shape[1])))
    arrays = boards, piece_of_code(device), layer.table, *lists, *unpacked
    grid = (triton.cdiv(len(boards), _BOARDS),)
    _expand[grid](*arrays, len(boards), inputs.views, room, int(inputs.mirrored), _BOARDS)
    if not lists_on_device(inputs):
        others = torch.from_numpy(inputs.block_rows(boards.cpu().numpy())).to(device)
        return Lists(torch.cat([lists.padded(), others], dim=2), ((others >= 0).sum(dim=2) + MAX_PIECES).int())
    for block, first in zip(inputs.blocks, inputs.firsts[1:], strict=False):
        kernel = _BLOCK_KERNELS[type(block.definition)]
        tables = _rays(device), _table(block.definition, device)
        kernel[(len(boards),)](boards, *unpacked, *tables, *lists, first, inputs.views, room, num_warps=1)
    return lists
