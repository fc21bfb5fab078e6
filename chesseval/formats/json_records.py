"""JSON objects with a table's column names as keys: one on each line, or in a list.

The list is the whole document, or stands under its key `positions`.
"""

import codecs
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_OBJECT
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.columns import role_of_name, roles_by_name, unit_in_name, views_in_names
from chesseval.formats.tables.evidence import weigh
from chesseval.formats.tables.lines import drop_non_rows, read_lines
from chesseval.runtime.jit import Array, kernel
from chesseval.storage.streams import Block
from chesseval.storage.text import MAX_LINE_BYTES, read_text_head, text_blocks

MAX_DEPTH = 64
_SAMPLED_OBJECTS = 32
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"', re.DOTALL)


@kernel
def _deepest(text: Array) -> int:
    depth = deepest = 0
    for at in range(len(text)):
        depth += (text[at] | 32 == ord("{")) - (text[at] | 32 == ord("}"))
        deepest = max(deepest, depth)
    return deepest


@kernel
def _one_a_line(text: Array) -> tuple[int, int]:
    """Give each object of a list's inside a line. Returns where the last whole one ends, and where the list does."""
    depth = whole = 0
    quoted = escaped = False
    for at in range(len(text)):
        byte = text[at]
        text[at] = ord(" ") if byte == ord("\n") else byte
        if quoted:
            quoted, escaped = escaped or byte != ord('"'), not escaped and byte == ord("\\")
        elif byte == ord('"'):
            quoted = True
        elif byte | 32 == ord("{"):  # or [
            depth += 1
        elif byte | 32 == ord("}"):
            depth -= 1
            if depth < 0:
                return whole, at
        elif byte == ord(",") and not depth:
            text[at], whole = ord("\n"), at + 1
    return whole, -1


def _as_lines(data: bytes) -> tuple[bytes, int, int]:
    text = np.frombuffer(data, np.uint8).copy()
    whole, end = _one_a_line(text)
    return text.tobytes(), whole, end


def _decoded(lines: pl.Series, kind: pl.Struct) -> pl.Series:
    """polars does not say which line it refuses, so halve until it shows."""
    with suppress(pl.exceptions.PolarsError):
        if len(records := lines.str.json_decode(kind)) == len(lines):
            return records
    if len(lines) <= 1:
        return pl.Series(lines.name, [None] * len(lines), kind)
    return pl.concat([_decoded(lines[: len(lines) // 2], kind), _decoded(lines[len(lines) // 2 :], kind)])


def parse_objects(lines: pl.Series, kind: pl.Struct) -> pl.Series:
    """Null for a line that is no such object. Python's NaN counts as null."""
    lines = lines.str.strip_chars().str.replace_all(r'(":\s*)NaN', "${1}null")
    unfit = ~(lines.str.starts_with("{") & lines.str.ends_with("}"))
    for row in (lines.str.count_matches(r"[\[{]") > MAX_DEPTH).arg_true():  # the parser would run out of stack
        unfit[row] |= _deepest(np.frombuffer(_STRING.sub(b"", lines[row].encode()), np.uint8)) > MAX_DEPTH
    return _decoded(lines.set(unfit, None), kind)


def _columns(lines: pl.Series, keys: Iterable[str]) -> pl.Series:
    return parse_objects(lines, pl.Struct(dict.fromkeys(keys, pl.String)))


def _new_keys(path: str, lines: pl.Series, known: list[str]) -> Iterator[str]:
    """Those that name a column, and belong to the objects themselves."""
    names = lines.str.extract_all(r'"[^"\\]{1,60}"\s*:').explode().drop_nulls().unique(maintain_order=True)
    for key in dict.fromkeys(name.split('"')[1] for name in names):
        if key not in known and (role := role_of_name(key)):
            values = []
            for line in lines.filter(lines.str.contains(f'"{key}"', literal=True)).head(_SAMPLED_OBJECTS):
                with suppress(ValueError, KeyError, TypeError, RecursionError):
                    values.append(json.loads(line)[key])
            if values and not all(isinstance(value, dict | list) for value in values):
                yield key
            elif values and role in ("cp", "result"):
                raise DataError(f"{path}: the key {key!r} holds lists or objects, not single values")


def _scan(path: str, reading: Reading, parts: Iterable[tuple[Block, bytes]]) -> Scan:
    """Objects may differ in their keys, so all are looked at."""
    keys: list[str] = []
    blocks, weighed = [], defaultdict[str, Counter[str]](Counter)
    for block, data in parts:
        blocks.append(block)
        lines = read_lines(data)
        keys += list(_new_keys(path, lines, keys))
        if labels := {key: role for key in keys if (role := role_of_name(key)) in ("cp", "result")}:
            cells = _columns(lines, labels).struct.unnest()
            for key, role in labels.items():
                pointed = bool(re.search(rb'"%b"\s*:\s*\d\.\d' % re.escape(key.encode()), data[:16384]))
                weigh(
                    cells.select(pl.nth(cells.columns.index(key)).alias(role)), reading.decimal, weighed[key], pointed
                )
    columns = {role: keys[index] for role, index in roles_by_name(path, keys).items()}
    if blocks and "fen" not in columns:
        raise DataError(
            f"{path}: found no key named like a FEN, in an object on one line or in a list under `positions`"
        )
    evidence = sum((weighed[key] for key in columns.values()), unit_in_name(columns.get("cp", "")))
    note = "keys " + ", ".join(f"{role} = {key!r}" for role, key in columns.items())
    layout, views = {"columns": columns, "decimal": reading.decimal}, views_in_names(path, columns, reading)
    return Scan(blocks, layout, dict(evidence), [note], views=views)


def _decode_lines(file: DataFile, _block: Block, data: bytes) -> Decoded:
    columns = file.scan.layout["columns"]
    objects = _columns(read_lines(data), columns.values())
    decoded = decode_cells(objects.struct.rename_fields(list(columns)).struct.unnest(), file)
    decoded.faults[objects.is_null().to_numpy()] = BAD_OBJECT
    return drop_non_rows(decoded, data)


def _list_start(head: bytes) -> int | None:
    """Where the list's inside starts."""
    if found := re.match(rb"(?:%b)?\s*+\[(?=\s*+[{\]])" % codecs.BOM_UTF8, head):
        return found.end()
    if re.match(rb"(?:%b)?\s*+\{" % codecs.BOM_UTF8, head):
        for found in list(re.finditer(rb'"positions"\s*+:\s*+\[(?=\s*+[{\]])', head))[:_SAMPLED_OBJECTS]:
            with suppress(ValueError, RecursionError):
                json.loads(head[: found.end()] + b"]}")
                return found.end()
    return None


def _listed_blocks(path: str) -> Iterator[tuple[Block, bytes]]:
    """Blocks of objects, each with its text as an object on each line."""
    head = read_text_head(path)[0]
    if (start := _list_start(head)) is None:
        raise DataError(f"{path}: this is no JSON list of objects, nor a document with one under the key `positions`")
    first, rest = 1, None

    def border(data: bytes) -> int:
        _, whole, end = _as_lines(data)
        return len(data) if rest is not None or end >= 0 else whole

    for block, data in text_blocks(path, border, skip_bytes=start):
        if rest is not None:
            rest += data
            if len(rest) > MAX_LINE_BYTES:
                raise DataError(f"{path}: the limit is {MAX_LINE_BYTES >> 20} MiB after the list of positions")
            continue
        lines, _, end = _as_lines(data)
        if end >= 0:
            lines, rest = lines[:end], data[end:]
        if lines.strip():
            rows = lines.count(b"\n") + (not lines.endswith(b"\n"))
            yield Block(block.start, block.start + len(lines), first, rows), lines
            first += rows
    try:
        json.loads(head[:start] + (rest or b""))
    except (ValueError, RecursionError):
        cause = "is truncated" if rest is None else "is damaged or cut off after its list, or several are joined"
        raise DataError(f"{path}, record {max(first - 1, 1)}: the JSON document {cause}") from None


LINES = Format(
    name="jsonl",
    unit="line",
    labels=Labels(pawn_units=None, result_coding=None),
    recognise=lambda head: bool(re.match(rb'\s*+\{\s*+"', head)),
    scan=lambda path, reading: replace(_scan(path, reading, text_blocks(path)), joinable=True),
    decode=_decode_lines,
    uses_polars=True,
    is_text=True,
)
DOCUMENT = replace(
    LINES,
    name="json",
    unit="record",
    recognise=lambda head: _list_start(head) is not None,
    scan=lambda path, reading: _scan(path, reading, _listed_blocks(path)),
    decode=lambda file, block, data: _decode_lines(file, block, _as_lines(data)[0]),
)
