"""From boards to the rows that each view turns on, in compiled code.

The rows of all blocks are numbered as one table: the piece-square block's first, then each other block's.
A slot is one view of one position. The first view is that of the side to move, or White's if it is the only one.
"""

from typing import NamedTuple

import numpy as np

from chesseval.board.bits import lowest, nth_bit, popcount, shr, swap_wings, without_lowest
from chesseval.board.positions import KING, PIECE_OF_CODE, king_index, turn_of
from chesseval.features.block import RAISED, call_block
from chesseval.runtime.jit import Array, inline, kernel, routine
from chesseval.runtime.simd import item

BLOCK = np.dtype([(name, np.int64) for name in ("function", "table", "first", "size", "most", "mirrored")])
SLACK = 4  # entries that listing may write beyond those that it counts

# The scratch array: a view's 12 bitboards, a block's copy of them, and what went wrong.
FAULT, FAULTY_BLOCK, FAULTY_VALUE, SCRATCH_SIZE = range(24, 28)
EXCEPTION, BAD_COUNT, BAD_ROW = range(1, 4)


class Lookup(NamedTuple):
    """A net's inputs, as kernels take them."""

    views: int
    table: Array  # int32 [king, piece, square]
    blocks: Array  # of BLOCK


@inline
def colour_of(board: Array, view: int, views: int) -> int:
    return turn_of(board[3]) & views - 1 ^ view


@inline
def king_of(board: Array, colour: int) -> int:
    """Return a side's king square, as that side sees it."""
    return nth_bit(board[0], king_index(board[1], board[2], colour)) & 63 ^ 56 * colour


@inline
def list_pieces(table: Array, board: Array, colour: int, king: int, rows: Array, at: int) -> int:
    """Append a view's piece-square rows to `rows`, which are used up to `at`. Return the new end."""
    occupied, codes = board[0], board[1]
    for i in range(popcount(occupied)):
        codes = board[2] if i == 16 else codes
        piece = PIECE_OF_CODE[codes & 15 ^ 8 * colour]
        row = rows[np.uint64(at)] = item(table, 768 * king + 64 * piece + (lowest(occupied) ^ 56 * colour))
        at += row >= 0
        occupied, codes = without_lowest(occupied), shr(codes, 4)
    return at


@inline
def set_bitboards(board: Array, colour: int, scratch: Array) -> None:
    """Write the bitboards for `list_blocks` to `scratch`: `colour`'s pieces first, seen as if it were White."""
    for piece in range(12):
        scratch[piece] = 0
    occupied, codes = board[0], board[1]
    for i in range(popcount(occupied)):
        codes = board[2] if i == 16 else codes
        scratch[PIECE_OF_CODE[codes & 15 ^ 8 * colour] & 15] |= 1 << (lowest(occupied) ^ 56 * colour)
        occupied, codes = without_lowest(occupied), shr(codes, 4)


@inline
def _fault(scratch: Array, kind: int, block: int, value: int) -> None:
    scratch[FAULT], scratch[FAULTY_BLOCK], scratch[FAULTY_VALUE] = kind, block, value


@routine
def list_blocks(blocks: Array, scratch: Array, rows: Array, at: int) -> int:
    """Append the blocks' rows at `at`, and return the new end. A faulty block adds none, and `scratch` says so."""
    if blocks[0].mirrored and lowest(scratch[KING]) & 4:  # the view's king stands on files e to h
        for piece in range(12):
            scratch[piece] = swap_wings(scratch[piece])
    for number in range(len(blocks)):
        block = blocks[number]
        count = call_block(block.function, block.table, scratch, rows, at)
        if not 0 <= count <= block.most:
            _fault(scratch, EXCEPTION if count == RAISED else BAD_COUNT, number, count)
            continue
        first, size = block.first, block.size
        for i in range(at, at + count):
            row = item(rows, i)
            if not 0 <= row < size:
                _fault(scratch, BAD_ROW, number, row)
                count = 0
            rows[np.uint64(i)] = first + row
        at += count
    return at


@kernel
def list_boards(lookup: Lookup, with_pieces: bool, boards: Array, scratch: Array, rows: Array, ends: Array) -> int:
    """Fill `rows`, and `ends` with where each slot's rows end. Return how many boards came before a fault."""
    at = 0
    for number in range(len(boards)):
        board = boards[number]
        for view in range(lookup.views):
            colour = colour_of(board, view, lookup.views)
            if with_pieces:
                at = list_pieces(lookup.table, board, colour, king_of(board, colour), rows, at)
            if len(lookup.blocks):
                set_bitboards(board, colour, scratch)
                at = list_blocks(lookup.blocks, scratch, rows, at)
            ends[number * lookup.views + view] = at
        if scratch[FAULT]:
            return number
    return len(boards)
