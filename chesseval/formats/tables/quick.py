"""The fast path for a table whose labels are plain numbers and whose lines are all alike.

It gives what polars and `cells` give, at a fraction of the cost for each row and each call. It reports no faults:
a block with anything else in it goes the general way.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.board.bits import lowest, popcount, without_lowest
from chesseval.board.fen import SPACE, ZERO
from chesseval.runtime.jit import Array, inline, kernel
from chesseval.runtime.simd import item, lanes_equal, load

_NEWLINE, _QUOTE, _POINT, _PLUS, _MINUS = b'\n".+-'
_ROLES = {"fen", "cp", "result"}
_MAX_DIGITS = 15  # exact in float64


class QuickCells(NamedTuple):
    fen_starts: Array
    fen_ends: Array
    cp: Array  # float32; NaN for an empty cell, or where there is no such column
    result: Array
    has_point: Array  # bool: the result is written with a fraction, as in 1.0


@inline
def _number(text: Array, at: int, end: int) -> tuple[float, bool]:
    """Return a cell's value (infinite if it is no plain number), and whether it has digits around a point."""
    while at < end and item(text, at) == SPACE:
        at += 1
    while at < end and (item(text, end - 1) == SPACE or item(text, end - 1) == ord("\r")):
        end -= 1
    if at == end:
        return np.nan, False
    sign = -1.0 if item(text, at) == _MINUS else 1.0
    first = at + ((item(text, at) == _MINUS) | (item(text, at) == _PLUS))
    digits, divisor, point = 0, 1, False
    if not 0 < end - first <= _MAX_DIGITS:
        return np.inf, False
    for at in range(first, end):
        if ZERO <= item(text, at) <= ZERO + 9:
            digits = 10 * digits + item(text, at) - ZERO
            divisor = divisor * 10 if point else 1
        elif item(text, at) == _POINT and not point and first < at < end - 1:
            point = True
        else:
            return np.inf, False
    return sign * digits / divisor if point else sign * digits, point


@kernel
def _find_ends(text: Array, tail: Array, separator: int, ends: Array) -> bool:
    """Fill `ends` with -1 and each cell's end. Return whether they fill it exactly, and there are no quotes.

    `tail` is the last bytes of `text`, padded to 64.
    """
    ends[0] = -1
    found = 1
    for start in range(0, len(text), 64):
        part = load(text, start, 64) if start + 64 <= len(text) else load(tail, 0, 64)
        marks = lanes_equal(part, separator) | lanes_equal(part, _NEWLINE)
        if lanes_equal(part, _QUOTE) or found + popcount(marks) > len(ends):
            return False
        while marks:
            ends[found] = start + lowest(marks)
            found += 1
            marks = without_lowest(marks)
    return found == len(ends)


@kernel
def _read_cells(text: Array, ends: Array, width: int, columns: tuple[int, int, int], cells: QuickCells) -> bool:
    """Return whether all lines could be read. `columns` has the indices of FEN, score and result, or -1."""
    fen, cp, result = columns
    for line in range(len(cells.cp)):
        at = line * width
        score, outcome, has_point = np.nan, np.nan, False
        if cp >= 0:
            score = _number(text, ends[at + cp] + 1, ends[at + cp + 1])[0]
        if result >= 0:
            outcome, has_point = _number(text, ends[at + result] + 1, ends[at + result + 1])
        if text[ends[at + width]] != _NEWLINE or np.isinf(score) or np.isinf(outcome):
            return False
        cells.fen_starts[line], cells.fen_ends[line] = ends[at + fen] + 1, ends[at + fen + 1]
        cells.cp[line], cells.result[line], cells.has_point[line] = score, outcome, has_point
    return True


def split_quickly(data: bytes, lines: int, layout: dict[str, Any]) -> QuickCells | None:
    separator, width, roles = layout["separator"], layout["width"], layout["roles"]
    if separator == " " or layout.get("decimal") or roles.keys() - _ROLES or not data.endswith(b"\n"):
        return None
    if lines * width > len(data):
        return None
    text, ends = np.frombuffer(data, np.uint8), np.empty(1 + lines * width, np.int64)
    tail = np.frombuffer(data[len(data) & -64 :].ljust(64), np.uint8)
    cells = QuickCells(*(np.empty(lines, kind) for kind in ("i8", "i8", "f4", "f4", "?")))
    columns = roles["fen"], roles.get("cp", -1), roles.get("result", -1)
    valid = _find_ends(text, tail, ord(separator), ends) and _read_cells(text, ends, width, columns, cells)
    return cells if valid else None
