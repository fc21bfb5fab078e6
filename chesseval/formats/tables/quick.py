"""The quick way through a table whose labels are plain numbers and whose lines are all alike.

It gives what polars and `cells` give, at a fraction of the cost for each row and each call. It reports no faults:
a block with anything else in it goes the general way.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.board.fen import SPACE, ZERO
from chesseval.runtime.jit import Array, inline, kernel

_NEWLINE, _POINT, _PLUS, _MINUS = b"\n.+-"
_MAX_DIGITS = 15  # exact in float64


class QuickCells(NamedTuple):
    fen_starts: Array
    fen_ends: Array
    cp: Array  # float32; NaN for an empty cell, or where there is no such column
    result: Array
    pointed: Array  # bool: the result is written with a fraction, as in 1.0


@inline
def _number(text: Array, at: int, end: int) -> tuple[float, bool]:
    """A cell's value, infinite if it is no plain number, and whether it has digits on both sides of a point."""
    while at < end and text[at] == SPACE:
        at += 1
    while at < end and (text[end - 1] == SPACE or text[end - 1] == ord("\r")):
        end -= 1
    if at == end:
        return np.nan, False
    sign = -1.0 if text[at] == _MINUS else 1.0
    first = at + ((text[at] == _MINUS) | (text[at] == _PLUS))
    digits, divisor, point = 0, 1, False
    if not 0 < end - first <= _MAX_DIGITS:
        return np.inf, False
    for at in range(first, end):
        if ZERO <= text[at] <= ZERO + 9:
            digits, divisor = 10 * digits + text[at] - ZERO, divisor * 10 if point else 1
        elif text[at] == _POINT and not point and first < at < end - 1:
            point = True
        else:
            return np.inf, False
    return sign * digits / divisor, point


@kernel
def _read_labels(text: Array, marks: Array, column: int, values: Array, pointed: Array) -> bool:
    """`marks` is [line][column + 1]: where each cell ends, after where the line before ends."""
    for line in range(len(values)):
        values[line], pointed[line] = _number(text, marks[line, column] + 1, marks[line, column + 1])
        if np.isinf(values[line]):
            return False
    return True


def split_quickly(data: bytes, lines: int, layout: dict[str, Any]) -> QuickCells | None:
    separator, width, roles = layout["separator"], layout["width"], layout["roles"]
    if separator == " " or layout.get("decimal") or roles.keys() - {"fen", "cp", "result"}:
        return None
    if b'"' in data or not data.endswith(b"\n"):
        return None
    text = np.frombuffer(data, np.uint8)
    ends = np.append(-1, np.flatnonzero((text == ord(separator)) | (text == _NEWLINE)))
    if len(ends) != 1 + lines * width or (text[ends[width::width]] != _NEWLINE).any():
        return None
    marks = np.lib.stride_tricks.sliding_window_view(ends, width + 1)[::width].copy()
    labels, pointed = {}, np.zeros(lines, bool)
    for role in ("cp", "result"):
        labels[role] = np.full(lines, np.nan, np.float32)
        if role in roles and not _read_labels(text, marks, roles[role], labels[role], pointed):
            return None
    return QuickCells(marks[:, roles["fen"]] + 1, marks[:, roles["fen"] + 1].copy(), **labels, pointed=pointed)
