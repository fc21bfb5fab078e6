"""JSON objects with a table's column names as keys: one on each line, or in a list.

The list is the entire document, or stands under its key `positions`.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_OBJECT
from chesseval.config.data import Reading
from chesseval.errors import DataError, option
from chesseval.formats.base import INFERRED_LABELS, DataFile, Decoded, Format, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.evidence import EVIDENCE_ROLES, add_evidence
from chesseval.formats.tables.keyed import KeySurvey
from chesseval.formats.tables.lines import drop_non_rows, read_lines
from chesseval.formats.tables.names import id_among, role_of_name, suggested_role
from chesseval.runtime.jit import Array, kernel
from chesseval.storage.streams import Block, is_cut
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
    """Put each object of a list on its own line. Return the ends of the last complete object and of the list."""
    depth = complete = 0
    quoted = escaped = False
    for at in range(len(text)):
        byte = text[at]
        text[at] = ord(" ") if byte == ord("\n") else byte
        if quoted:
            quoted = escaped or byte != ord('"')
            escaped = not escaped and byte == ord("\\")
        elif byte == ord('"'):
            quoted = True
        elif byte | 32 == ord("{"):  # or [
            depth += 1
        elif byte | 32 == ord("}"):
            depth -= 1
            if depth < 0:
                return complete, at
        elif byte == ord(",") and not depth:
            text[at] = ord("\n")
            complete = at + 1
    return complete, -1


def _as_lines(data: bytes) -> tuple[bytes, int, int]:
    text = np.frombuffer(data, np.uint8).copy()
    complete, end = _one_a_line(text)
    return text.tobytes(), complete, end


def _decoded(lines: pl.Series, kind: pl.Struct) -> pl.Series:
    """Decode lines of JSON, with null for a bad one. polars does not say which line it refuses, so bisect."""
    with suppress(pl.exceptions.PolarsError):
        if len(records := lines.str.json_decode(kind)) == len(lines):
            return records
    if len(lines) <= 1:
        return pl.Series(lines.name, [None] * len(lines), kind)
    return pl.concat([_decoded(lines[: len(lines) // 2], kind), _decoded(lines[len(lines) // 2 :], kind)])


def parse_objects(lines: pl.Series, kind: pl.Struct) -> pl.Series:
    """Parse each line as an object of this kind, or as null if it is none. Python's NaN counts as null."""
    lines = lines.str.strip_chars().str.replace_all(r'(":\s*)NaN', "${1}null")
    unfit = ~(lines.str.starts_with("{") & lines.str.ends_with("}"))
    for row in (lines.str.count_matches(r"[\[{]") > MAX_DEPTH).arg_true():  # the parser would run out of stack
        unfit[row] |= _deepest(np.frombuffer(_STRING.sub(b"", lines[row].encode()), np.uint8)) > MAX_DEPTH
    return _decoded(lines.set(unfit, None), kind)


def _by_role(lines: pl.Series, keys: dict[str, str]) -> pl.Series:
    return parse_objects(lines, pl.Struct(dict.fromkeys(keys.values(), pl.String))).struct.rename_fields(list(keys))


def _nested_keys(value: Any, depth: int = 3) -> Iterator[str]:
    if depth and isinstance(value, dict):
        for key, inner in value.items():
            yield key
            yield from _nested_keys(inner, depth - 1)
    elif depth and value and isinstance(value, list):
        yield from _nested_keys(value[0], depth - 1)


def _check_nested(path: str, lines: pl.Series, columns: dict[str, str]) -> None:
    """Refuse a label that stands in a list or an inner object, unless the record has that label itself."""
    for record in map(_parsed, lines.head(_SAMPLED_OBJECTS)):
        for key, value in record.items():
            if not isinstance(value, dict | list):
                continue
            for name in (key, *_nested_keys(value)):
                role = role_of_name(name) or suggested_role(name)
                if role in ("cp", "result") and columns.get(role, key) == key:
                    problem = f"the key {key!r} seems to hold a label, but in lists or objects and not as single values"
                    raise DataError(f"{path}: {problem}; flatten it, or leave it out with {option('columns')}")


def _parsed(line: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            return record
    return {}


def _cells_of(line: str) -> dict[str, str]:
    """Return a record's values as a table would spell them."""
    return {key: "nested" if isinstance(x, dict | list) else str(x) for key, x in _parsed(line).items()}


def _scan(path: str, reading: Reading, parts: Iterable[tuple[Block, bytes]]) -> Scan:
    survey = KeySurvey(path, reading, _cells_of, r'"[^"\\]{1,60}"\s*:')
    blocks: list[Block] = []
    for block, data in parts:
        lines = read_lines(data)
        survey.look_at(lines)
        if not blocks and not reading.columns:
            _check_nested(path, lines, survey.roles.names)
        blocks.append(block)
        if labels := {role: key for role, key in survey.roles.names.items() if role in EVIDENCE_ROLES}:
            cells = _by_role(lines, labels).struct.unnest()
            result_key = re.escape(labels.get("result", "").encode())
            has_point = bool(re.search(rb'"%b"\s*:\s*\d\.\d' % result_key, data[:16384]))
            add_evidence(cells, reading.decimal, survey.evidence, has_point)
    roles = survey.roles
    if blocks and "fen" not in roles.names:
        problem = "found no key named like a FEN, in an object on one line or in a list under `positions`"
        raise DataError(f"{path}: {problem}")
    return roles.scan(blocks, {"columns": roles.names, "decimal": reading.decimal}, survey.evidence, roles.notes())


def _decode_lines(file: DataFile, _block: Block, data: bytes) -> Decoded:
    objects = _by_role(read_lines(data), file.scan.layout["columns"])
    decoded = decode_cells(objects.struct.unnest(), file)
    decoded.faults[objects.is_null().to_numpy()] = BAD_OBJECT
    return drop_non_rows(decoded, data)


def _ids(_file: DataFile, _block: Block, data: bytes) -> list[str | None]:
    lines = read_lines(data)
    name = id_among(key for line in lines.head(_SAMPLED_OBJECTS) for key in _parsed(line))
    return [_cells_of(line).get(name) for line in lines] if name else []


def _list_start(head: bytes) -> int | None:
    """Return the offset just after the list's opening bracket, or None if there is no list."""
    if found := re.match(rb"(?:%b)?\s*+\[(?=\s*+[{\]])" % codecs.BOM_UTF8, head):
        return found.end()
    if re.match(rb"(?:%b)?\s*+\{" % codecs.BOM_UTF8, head):
        for found in list(re.finditer(rb'"positions"\s*+:\s*+\[(?=\s*+[{\]])', head))[:_SAMPLED_OBJECTS]:
            with suppress(ValueError, RecursionError):
                json.loads(head[: found.end()] + b"]}")
                return found.end()
    return None


def _listed_blocks(path: str) -> Iterator[tuple[Block, bytes]]:
    """Yield blocks of objects, each with its text rewritten as one object on each line."""
    head = read_text_head(path)[0]
    if (start := _list_start(head)) is None:
        raise DataError(f"{path}: this is no JSON list of objects, nor a document with one under the key `positions`")
    first, rest = 1, None

    def border(data: bytes) -> int:
        _, complete, end = _as_lines(data)
        return len(data) if rest is not None or end >= 0 else complete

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
    if is_cut(path):
        return
    try:
        json.loads(head[:start] + (rest or b""))
    except (ValueError, RecursionError):
        cause = "is truncated" if rest is None else "is damaged or cut off after its list, or several are joined"
        raise DataError(f"{path}, record {max(first - 1, 1)}: the JSON document {cause}") from None


LINES = Format(
    name="jsonl",
    counts_in="line",
    labels=INFERRED_LABELS,
    recognise=lambda head: bool(re.match(rb'\s*+\{\s*+"', head)),
    scan=lambda path, reading: _scan(path, reading, text_blocks(path)),
    decode=_decode_lines,
    uses_polars=True,
    is_text=True,
    ids=_ids,
)
DOCUMENT = replace(
    LINES,
    name="json",
    counts_in="record",
    recognise=lambda head: _list_start(head) is not None,
    scan=lambda path, reading: replace(_scan(path, reading, _listed_blocks(path)), joinable=False),
    decode=lambda file, block, data: _decode_lines(file, block, _as_lines(data)[0]),
    ids=lambda file, block, data: _ids(file, block, _as_lines(data)[0]),
)
