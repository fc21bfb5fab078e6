"""From packed boards to each view's rows, on the device. `features.listing` is the same on the host.

`expand` lists the piece-square rows in `features` [slot][ROOM], of which the first `counts[slot]` are in use; -1 among
them is no row. It also leaves each view's board in `mailbox` [slot][64], from which each block's kernel appends more.
"""

import numpy as np
import triton
import triton.language as tl

from chesseval.runtime.jit import Array


def rays() -> Array:
    """int8 [square][16][8]: the squares along 8 lines and 8 knight's moves, nearest first, and then -1."""
    table = np.full((64, 16, 8), -1, np.int8)
    steps = [(f, r) for f in range(-2, 3) for r in range(-2, 3) if f * f + r * r in (1, 2, 5)]
    for square, direction in np.ndindex(64, 16):
        file_step, rank_step = steps[direction]
        for n in range(1 if abs(file_step * rank_step) == 2 else 7):
            file, rank = square % 8 + (n + 1) * file_step, square // 8 + (n + 1) * rank_step
            if 0 <= file < 8 and 0 <= rank < 8:
                table[square, direction, n] = 8 * rank + file
    return table


@triton.jit
def expand(
    boards: tl.tensor, piece_of_code: tl.tensor, table: tl.tensor, features: tl.tensor, counts: tl.tensor,
    mailbox: tl.tensor, rows: int,
    VIEWS: tl.constexpr, ROOM: tl.constexpr, MIRRORED: tl.constexpr, BOARDS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * BOARDS + tl.arange(0, BOARDS)[:, None]
    square, real = tl.arange(0, 64)[None, :], row < rows
    taken = ((tl.load(boards + 4 * row, real, 0) >> square.to(tl.int64)) & 1).to(tl.int32)
    order, count = tl.cumsum(taken, 1) - taken, tl.sum(taken, 1)[:, None]
    present = real & (taken == 1)
    codes = tl.load(boards + 4 * row + 1 + order // 16, present, 0)
    piece = tl.load(piece_of_code + ((codes >> (4 * (order % 16)).to(tl.int64)) & 15)).to(tl.int32)
    first = ((tl.load(boards + 4 * row + 3, real, 0) >> 7) & (VIEWS - 1)).to(tl.int32)
    for view in tl.static_range(VIEWS):
        slot, colour = row * VIEWS + view, first ^ view
        seen_piece, seen_square = (piece + 6 * colour) % 12, square ^ (56 * colour)
        king = tl.sum(tl.where(present & (seen_piece == 5), seen_square, 0), 1)[:, None]
        found = tl.load(table + 768 * king + 64 * seen_piece + seen_square, present, -1)
        tl.store(features + slot * ROOM + order, found, present)
        tl.store(counts + slot, count, real)
        if ROOM > 32:
            flip = ((king >> 2) & MIRRORED) * 7
            tl.store(mailbox + slot * 64 + (seen_square ^ flip), tl.where(present, seen_piece, -1).to(tl.int8), real)


@triton.jit
def _append(features: tl.tensor, counts: tl.tensor, slot: tl.tensor, found: tl.tensor, first: int) -> None:
    wanted, count = (found >= 0).to(tl.int32), tl.load(counts + slot)
    tl.store(features + count + tl.cumsum(wanted, 0) - wanted, first + found, found >= 0)
    tl.debug_barrier()  # every thread has read the count
    tl.store(counts + slot, count + tl.sum(wanted, 0))


@triton.jit
def threats(
    mailbox: tl.tensor, rays: tl.tensor, table: tl.tensor, features: tl.tensor, counts: tl.tensor, first: int,
    ROOM: tl.constexpr,
) -> None:  # fmt: skip
    """A lane for each square and direction finds the first piece there. The table knows whether that is a threat."""
    slot, lane = tl.program_id(0).to(tl.int64), tl.arange(0, 1024)
    board, square = mailbox + slot * 64, lane // 16
    attacker = tl.load(board + square).to(tl.int32)
    target, to = tl.full((1024,), -1, tl.int32), tl.zeros((1024,), tl.int32)
    for step in tl.static_range(7):
        reached = tl.load(rays + 8 * lane + step, (attacker >= 0) & (target < 0), -1).to(tl.int32)
        target = tl.where(reached >= 0, tl.load(board + reached, reached >= 0, -1).to(tl.int32), target)
        to = tl.where(reached >= 0, reached, to)
    found = tl.load(table + ((64 * attacker + square) * 64 + to) * 12 + target, target >= 0, -1)
    _append(features + slot * ROOM, counts, slot, found, first)


@triton.jit
def _pawn_number(board: tl.tensor, square: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    piece = tl.load(board + square, wanted & (square >= 8) & (square < 56), -1).to(tl.int32)
    return tl.where((piece == 0) | (piece == 6), 8 * piece + square - 8, -1)


@triton.jit
def pawn_pairs(
    mailbox: tl.tensor, rays: tl.tensor, table: tl.tensor, features: tl.tensor, counts: tl.tensor, first: int,
    ROOM: tl.constexpr,
) -> None:  # fmt: skip
    """A lane for each of a pawn's 48 squares and the 18 squares on and beside its file."""
    slot, lane = tl.program_id(0).to(tl.int64), tl.arange(0, 1024)
    board, square = mailbox + slot * 64, 8 + lane // 18
    file, rank = square % 8 + lane % 3 - 1, 1 + lane % 18 // 3
    high = _pawn_number(board, square, lane < 48 * 18)
    low = _pawn_number(board, 8 * rank + file, (file >= 0) & (file < 8))
    found = tl.where((low >= 0) & (high > low), high * (high - 1) // 2 + low, -1)
    _append(features + slot * ROOM, counts, slot, found, first)
