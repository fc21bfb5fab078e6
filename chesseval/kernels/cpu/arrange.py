"""Ordering a batch, and turning its boards into lists of features and back."""

from typing import Any

from chesseval.board.bits import lowest, nth_bit, popcount, shr, without_lowest
from chesseval.board.positions import PIECE_OF_CODE, king_index, turn_of
from chesseval.kernels.cpu.layout import ROW, SPAN
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import item


@kernel
def find_kings(shape: Any, boards: Array, kings: Array) -> None:
    """Each view's king square, as that view sees it. The first view is the mover's, or White's if it is alone."""
    for row in range(len(boards)):
        first = turn_of(boards[row, 3]) & shape.views - 1
        for view in range(shape.views):
            square = nth_bit(boards[row, 0], king_index(boards[row, 1], boards[row, 2], first ^ view))
            kings[row, view] = square & 63 ^ 56 * (first ^ view)


@inline
def list_features(board: Array, colour: int, table: Array, king: int, bias: int, listed: Array) -> None:
    """Fill `listed` with a length, and that many features of `colour`'s view."""
    occupied, codes, length = board[0], board[1], 1
    listed[1] = bias
    for i in range(popcount(occupied)):
        codes = board[2] if i == 16 else codes
        piece = PIECE_OF_CODE[codes & 15 ^ 8 * colour]
        feature = item(table, 768 * king + 64 * piece + (lowest(occupied) ^ 56 * colour))
        listed[length + 1 & 63] = feature
        length += feature >= 0
        occupied, codes = without_lowest(occupied), shr(codes, 4)
    listed[0] = length


@inline
def _invert_span(lists: Array, span: int, cursor: Array, users: Array, groups: Array, touched: Array) -> None:
    """For one span of slots: `users` gets the slots (from the span's first), grouped by feature.

    `groups` gets the number of groups, then each one's feature and where it ends in `users`.
    """
    first, last = span * SPAN, min(span * SPAN + SPAN, len(lists))
    for slot in range(first, last):
        for at in range(slot * ROW + 1, slot * ROW + 1 + item(lists, slot * ROW)):
            cursor[item(lists, at) & 0xFFFF] += 1
    end = count = 0
    for feature in range(len(cursor)):
        if cursor[feature]:
            cursor[feature], end, count = end, end + cursor[feature], count + 1
            groups[count, 0], groups[count, 1], touched[feature] = feature, end, 1
    groups[0, 0] = count
    for slot in range(first, last):
        for at in range(slot * ROW + 1, slot * ROW + 1 + item(lists, slot * ROW)):
            feature = item(lists, at) & 0xFFFF
            users[cursor[feature] & 0xFFFFF] = slot - first
            cursor[feature] += 1
    for group in range(1, count + 1):
        cursor[groups[group, 0]] = 0


@kernel
def invert(lists: Array, first: int, last: int, cursor: Array, users: Array, groups: Array, touched: Array) -> None:
    """Phase 2, for spans `first` to `last`. `cursor` is scratch, all zeros before and after."""
    for span in range(first, last):
        _invert_span(lists, span, cursor, users[span], groups[span], touched)
