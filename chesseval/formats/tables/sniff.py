"""The layout of a text table, from its first lines: separator, header, title rows and columns."""

import csv
import itertools
import re
from collections import Counter
from typing import Any

from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.tables.cells import BAD, parse_score
from chesseval.formats.tables.columns import LABEL_ROLES, Column, Roles, choose_roles
from chesseval.formats.tables.names import is_anonymous, role_of_name

SAMPLE_LINES = 64
MAX_COLUMNS = 16_384  # as in a spreadsheet
MAX_SPACED_COLUMNS = 100
SEPARATORS = "\t|;,"
BOARD = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]{1,16}(?:/[A-Za-z0-9]{0,16}){5,}")
SPACED_FEN = r"[^\s]*/[^\s]*(?:\s+[^\s;]+){3}"
SPACED_CLOCKS = r"\s+\d+\s+\d+"
SPACED_CELL = (
    r"(?:(?:\{\s*)?(?:\[%[^\]]*\]\s*)*\[%[^\]]*\](?:\s*\})?|PovScore\(\S+\s*[A-Z]+\)"
    r"|(?:(?:cp|mate)\s+)?[^\s]+(?:\s+(?:lower|upper)bound)?)"
)
_COMPLETE_FEN = re.compile(r"\s*\S+(?:\s+[\w-]+){3}(?:\s+\d+\s+\d+)?\s*")
# A usual table has the usual header or none, then lines of FEN, integer score and result. Two lines show its layout.
_USUAL_LINE = rb"(?:[1-8pnbrqkPNBRQK/]{15,71}+ [wb][\w -]{4,30}+%b[+-]?\d++%b(?:0\.5|[01](?:\.0)?)\r?\n)"
_USUAL_TABLES = [
    re.compile(rb"((?:fen,(?:cp|score|eval),result\r?\n)?%b{2})%b*+" % ((_USUAL_LINE % (mark, mark),) * 2))
    for mark in (b",", rb"\| ")
]


def head_lines(head: bytes) -> list[str]:
    """Return the complete lines among a file's first bytes, or the only line."""
    lines = head.decode("utf-8-sig", "replace").replace("\r", "").split("\n")
    return lines[:-1] if len(lines) > SAMPLE_LINES else lines


def split(line: str, separator: str, clocks: bool = False) -> list[str]:
    if separator != " " and line and '"' not in line:
        return [cell.lstrip(" ") for cell in line[:100_000].split(separator)]
    if separator != " ":
        return next(csv.reader([line.replace("\0", "?")[:100_000]], delimiter=separator, skipinitialspace=True), [])
    fen = SPACED_FEN + (SPACED_CLOCKS if clocks else "")
    return re.findall(f"(?={BOARD.pattern}){fen}|{SPACED_CELL}", line.rstrip(" \t;"))


def _fen_index(cells: list[str]) -> int:
    return next((index for index, cell in enumerate(cells) if BOARD.search(cell)), 0)


def _find_separator(sample: list[str]) -> str:
    """Return the separator that sets complete FENs apart, or else one that gives three columns, or else a space."""
    marks = [mark for mark in SEPARATORS if any(mark in line for line in sample)]
    splits = {mark: [split(line, mark) for line in sample] for mark in marks}
    for mark, rows in splits.items():
        if 2 * sum(len(row) > 1 and bool(_COMPLETE_FEN.fullmatch(row[_fen_index(row)])) for row in rows) >= len(rows):
            return mark
    return next((mark for mark, rows in splits.items() if 2 * sum(len(row) > 2 for row in rows) > len(rows)), " ")


def _has_clocks(sample: list[str]) -> bool:
    """Return whether the two numbers after a FEN's fourth field are move counters, in a table split at spaces."""
    counted = [bool(re.search(rf"{SPACED_FEN}\s+\d+\s+[1-9]\d*(?:[\s;]|$)", line)) for line in sample]
    return sum(counted) >= 0.9 * len(counted)


def _is_data(line: str, separator: str, width: int) -> bool:
    """Return whether a line above the first FEN is a damaged row rather than a title or a header."""
    cells = split(line, separator)
    numbers = [cell for cell in cells if parse_score(cell)[1] != BAD and re.search(r"\d", cell)]
    counts_from_zero = cells[-2:] == [str(width - 2), str(width - 1)] and "0" in cells[:2]
    numbered_header = counts_from_zero and len(numbers) >= width - 1 > 1
    if line.lstrip().startswith("#") or numbered_header:
        return False
    return line.count("/") >= 4 or (separator != " " and len(cells) == width and bool(numbers))


def _is_header(line: str, cells: list[str], separator: str, width: int) -> bool:
    """Return whether a line above the rows is a header: it has a usual name, or some name for each column."""
    if len(cells) >= min(width, 2) and any(map(role_of_name, cells)):
        return len(cells) >= width - 1 or any(role_of_name(cell) in LABEL_ROLES for cell in cells)
    is_full = separator != " " and len(cells) == width > 1 and all(cell.strip() for cell in cells[1:])
    return is_full and not line.lstrip().startswith("#")


def _choose(path: str, header: list[str], rows: list[list[str]], fen: int, reading: Reading) -> Roles:
    names = [] if all(is_anonymous(name) or role_of_name(name) == "fen" for name in header) else header
    samples = list(zip(*rows, strict=True))
    columns = [Column(name or "", sample or ()) for name, sample in itertools.zip_longest(names, samples)]
    roles = choose_roles(path, columns, reading, fen)
    has_unnamed_cells = any(cell.strip() for row in rows for cell in row[len(names) :])
    if names and not reading.columns and (roles.indices["fen"] != fen or has_unnamed_cells):
        raise DataError(f"{path}: the header has {len(header)} columns, and the rows do not line up with them")
    return roles


def sniff(path: str, head: bytes, reading: Reading) -> tuple[dict[str, Any], list[str], Roles]:
    """Return the layout, notes on it for the user, and the columns' roles."""
    usual = next(filter(None, (table.fullmatch(head) for table in _USUAL_TABLES)), None)
    lines = head_lines(usual[1] if usual else head)
    with_fen = [number for number, line in enumerate(lines[: 40 * SAMPLE_LINES]) if line.count("/") >= 5]
    sample = [lines[number] for number in with_fen[:: len(with_fen) // SAMPLE_LINES + 1] if BOARD.search(lines[number])]
    if not sample:
        filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        if filled and "fen" in map(role_of_name, re.split(r"\W", filled[0][1])):
            del filled[0]
        if filled:
            raise DataError(f"{path}, line {filled[0][0]}: no FEN here or below: {filled[0][1][:120]!r}")
        return {"separator": ",", "width": 1, "roles": {"fen": 0}, "header": None, "skip": len(lines)}, [], Roles()

    for number, line in enumerate(lines[: with_fen[-1] + 1], 1):
        if len(line) > MAX_COLUMNS and max(map(line.count, SEPARATORS + " ")) >= MAX_COLUMNS:
            raise DataError(f"{path}, line {number}: the limit is {MAX_COLUMNS:,} columns")
    separator = _find_separator(sample)
    clocks = separator == " " and _has_clocks(sample)
    rows = [split(line, separator, clocks) for line in sample]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    fen = Counter(map(_fen_index, rows)).most_common(1)[0][0]

    if separator == " " and width > MAX_SPACED_COLUMNS:
        raise DataError(f"{path}, line {with_fen[0] + 1}: the limit is {MAX_SPACED_COLUMNS} columns split at spaces")
    skip = next(n for n, line in enumerate(lines) if BOARD.search(line) or _is_data(line, separator, width))
    above = [(line, split(line.lstrip("# "), separator)) for line in lines[:skip] if line.strip(" \t,;|")]
    named = [(line, cells) for line, cells in above if _is_header(line, cells, separator, width)]
    named.sort(key=lambda found: any(map(role_of_name, found[1])))  # a line with usual names wins; else the last
    header_line, header = named[-1] if named else (None, [])
    if len(header) == width - 1 and fen > 0 and role_of_name(header[fen - 1]) == "fen":
        header = ["", *header]  # R and pandas can write an index column without a name
    roles = _choose(path, header, rows, fen, reading)
    width = max(width, max(roles.indices.values()) + 1)
    by_index = {index: role for role, index in roles.indices.items()}
    notes = [f"columns {', '.join(by_index.get(index, 'skip') for index in range(width))} split at {separator!r}"]
    notes += roles.notes() if roles.passed_over else []
    if len(above) > bool(named):
        notes.append(f"{len(above) - bool(named)} title line(s) passed over")
    layout = {"separator": separator, "width": width, "roles": roles.indices, "header": header_line, "skip": skip}
    return layout | {"clocks": clocks}, notes, roles
