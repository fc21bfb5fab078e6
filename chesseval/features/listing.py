"""From boards to the rows that each view turns on, in compiled code.

The rows of all blocks are numbered as one table: the piece-square block's first, then each other block's.
A slot is one view of one position. The first view is that of the side to move, or White's if it is the only one.
"""

from typing import NamedTuple

import numpy as np

from chesseval.board.bits import lowest, nth_bit, popcount, shr, swap_bytes, swap_wings, without_lowest
from chesseval.board.planes import planes_of
from chesseval.board.positions import KING, PIECE_OF_CODE, king_index, turn_of
from chesseval.features.block import RAISED, call_block
from chesseval.runtime.jit import Array, i64, inline, kernel, routine
from chesseval.runtime.simd import as_int32, item, load, nibbles, store

BLOCK = np.dtype([(name, np.int64) for name in ("function", "table", "first", "size", "most", "mirrored")])
SLACK = 4  # entries that listing may write beyond those that it counts

# The scratch array: 12 bitboards, a block's copy of them, the two views' flips, and what went wrong.
FLIPS = 24
FAULT, FAULTY_BLOCK, FAULTY_VALUE, SCRATCH_SIZE = range(26, 30)
EXCEPTION, BAD_COUNT, BAD_ROW = range(1, 4)
_FILES = np.array([sorted(range(8), key=lambda file: ~files >> file & 1) for files in range(256)], np.int8)


class Lookup(NamedTuple):
    """A net's inputs, as kernels take them."""

    views: int
    table: Array  # int32 [king, piece, square]
    formulas: Array  # the same, if it has that form: see `FeatureTable.formulas`
    fast: Array  # of BLOCK: those with a fast form, which lists both views at once (see `block`)
    guarded: Array  # of BLOCK: the others


@inline
def colour_of(board: Array, view: int, views: int) -> int:
    return turn_of(board[3]) & views - 1 ^ view


@inline
def king_of(board: Array, colour: int) -> int:
    """Return a side's king square, as that side sees it."""
    return nth_bit(board[0], king_index(board[1], board[2], colour)) & 63 ^ 56 * colour


@inline
def _close_gaps(rows: Array, start: int, end: int) -> int:
    """Remove each -1, and return the new end."""
    at = start
    for i in range(start, end):
        row = rows[np.uint64(at)] = item(rows, i)
        at += row >= 0
    return at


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
def list_squares(occupied: int, squares: Array, at: int) -> None:
    """Write the occupied squares to the int8 `squares` from `at`, a rank at a time. This overruns by up to eight."""
    for rank in range(8):
        files = shr(occupied, 8 * rank) & 255
        store(squares, at, load(_FILES, 8 * files, 8) + 8 * rank)
        at += popcount(files)


@inline
def compute_pieces(formula: Array, board: Array, colour: int, squares: Array, rows: Array, at: int) -> int:
    """Do as `list_pieces` in vectors, from the king's `formula` and the board's `squares`. This writes 32 entries."""
    first, flip, white, black = formula[0], formula[1] ^ 56 * colour, formula[2 + colour], formula[3 - colour]
    for word in range(2):
        codes = nibbles(board[1 + word])
        planes = ((codes >> 3) * -1 & (white ^ black) ^ white) >> (codes & 7) * 4 & 15
        store(rows, at + 16 * word, planes * 64 + (as_int32(load(squares, 16 * word, 16)) ^ flip) + first)
    return at + popcount(board[0])


@inline
def _set_bitboards(board: Array, colour: int, scratch: Array) -> None:
    """Write 12 bitboards to `scratch`: `colour`'s pieces first, seen as if it were White."""
    ones, twos, fours, black = planes_of(board)
    pawns, knights, bishops = board[0] & ~(ones | twos | fours), ones & ~(twos | fours), twos & ~(ones | fours)
    kinds = pawns, knights, bishops, twos & (ones | fours), fours & ~(ones | twos), fours & ones & ~twos
    for kind in range(6):
        squares = kinds[kind] & ~black, kinds[kind] & black
        scratch[kind] = swap_bytes(squares[1]) if colour else squares[0]
        scratch[6 + kind] = swap_bytes(squares[0]) if colour else squares[1]


@routine
def list_both_views(lookup: Lookup, board: Array, scratch: Array, pairs: Array) -> int:
    """Fill `pairs` with White's and Black's row for each feature of the fast blocks. Return how many they have."""
    _set_bitboards(board, i64(0), scratch)
    for colour in range(2):
        scratch[FLIPS + colour] = 56 * colour + 7 * (
            lookup.fast[0].mirrored and lowest(scratch[6 * colour + KING]) & 4 > 0
        )
    at = 0
    for block in lookup.fast:
        end = at + 2 * call_block(block.function, block.table, scratch, pairs, at)
        for i in range(at, end):
            pairs[np.uint64(i)] = item(pairs, i) + block.first | item(pairs, i) >> 63
        at = end
    return at // 2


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


@inline
def list_view(lookup: Lookup, board: Array, colour: int, scratch: Array, pairs: Array, rows: Array, at: int) -> int:
    """Append a view's rows of all blocks, and return the new end. `pairs` are those that `list_both_views` counted."""
    end, signs = at + len(pairs) // 2, 0
    for i in range(len(pairs) // 2):
        row = rows[np.uint64(at + i)] = item(pairs, 2 * i + colour)
        signs |= row
    if signs < 0:
        end = _close_gaps(rows, at, end)
    if len(lookup.guarded):
        _set_bitboards(board, colour, scratch)
        end = list_blocks(lookup.guarded, scratch, rows, end)
    return end


@kernel
def list_boards(
    lookup: Lookup, with_pieces: bool, boards: Array, scratch: Array, pairs: Array, rows: Array, ends: Array
) -> int:
    """Fill `rows`, and `ends` with where each slot's rows end. Return how many boards came before a fault."""
    at = 0
    for number in range(len(boards)):
        board = boards[number]
        found = pairs[: 2 * list_both_views(lookup, board, scratch, pairs) if len(lookup.fast) else 0]
        for view in range(lookup.views):
            colour = colour_of(board, view, lookup.views)
            if with_pieces:
                at = list_pieces(lookup.table, board, colour, king_of(board, colour), rows, at)
            at = ends[number * lookup.views + view] = list_view(lookup, board, colour, scratch, found, rows, at)
        if scratch[FAULT]:
            return number
    return len(boards)
