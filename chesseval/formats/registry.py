"""The formats, and telling them apart by content."""

import codecs
import pkgutil
import re

from chesseval.config.checks import one_of
from chesseval.errors import DataError, option
from chesseval.formats import lichess, pgn, table
from chesseval.formats.base import Format
from chesseval.formats.json_records import LINES
from chesseval.formats.tables.sniff import BOARD, head_lines
from chesseval.storage.streams import packing_of, read_head
from chesseval.storage.text import looks_like_text, read_text_head


def _formats(*names: str) -> list[Format]:
    """Import formats. Each name is a module of this folder with a `FORMAT`, or `module:NAME`."""
    return [pkgutil.resolve_name(f"{__package__}.{name}" + ("" if ":" in name else ":FORMAT")) for name in names]


# Formats are tried in this order, the most distinctive first.
_WITH_MAGIC = _formats("parquet", "binpack")
_HEADERLESS = _formats("bullet", "marlin", "viri", "grapheus", "sfbin", "monty")
_TEXTS = _formats("lichess", "json_records:DOCUMENT", "json_records:LINES", "pgn", "plain", "epd", "table")
_AMBIGUOUS_BYTES = 256  # only a file this short can pass for two formats
FORMATS = {entry.name: entry for entry in _WITH_MAGIC + _TEXTS + _HEADERLESS}
_ALIASES = {
    **dict.fromkeys(["csv", "tsv", "text", "txt"], "table"),
    "bulletformat": "bullet",
    "marlinformat": "marlin",
    "viriformat": "viri",
}


def _binary_format(path: str, head: bytes) -> Format | None:
    for entry in _WITH_MAGIC:
        if entry.recognise(head):
            return entry
    if looks_like_text(head):
        return None
    fitting = []
    for entry in _HEADERLESS:
        if entry.recognise(head):
            fitting.append(entry)
            if len(head) > _AMBIGUOUS_BYTES:
                break
    if len(fitting) > 1:
        raise DataError(f"{path}: this could be {' or '.join(entry.name for entry in fitting)}; set {option('format')}")
    return fitting[0] if fitting else None


def recognise(path: str, name: str | None = None) -> tuple[Format, bytes, bool]:
    """Return the format, the first bytes as it reads them, and whether the file is cheap to read only forwards."""
    name = _ALIASES.get(name or "", name)
    one_of("format", name, FORMATS)
    head, sequential = read_head(path)
    if packing_of(head) in ("zip", "tar"):
        raise DataError(f"{path}: this is an archive or a spreadsheet; unpack it, or save it as CSV")
    chosen = FORMATS[name] if name else _binary_format(path, head)
    if chosen and not chosen.is_text:
        return chosen, head, sequential
    is_plain = looks_like_text(head)
    head, sequential = read_text_head(path)
    text = head.removeprefix(codecs.BOM_UTF8)
    if chosen is LINES and lichess.recognise(text):
        chosen = lichess.FORMAT
    if not chosen and looks_like_text(text) and (is_plain or b"/" in text[:4096] or text.isascii()):
        chosen = next(entry for entry in _TEXTS if entry.recognise(text))
        if chosen is table.FORMAT and (key := re.search(rb'(?m)^[ \t{]*"fen"\s*:', text[:4096])):
            line = text.count(b"\n", 0, key.start()) + 1
            raise DataError(f"{path}, line {line}: this looks like JSON, but the file does not begin as JSON does")
    if chosen:
        return chosen, head, sequential
    raise DataError(f"{path}: damaged, or in none of the known formats ({', '.join(FORMATS)}); see {option('format')}")


def holds_positions(path: str) -> bool:
    """Return whether a file is data, and not merely something that mentions a FEN."""
    try:
        chosen, head, _ = recognise(path)
    except DataError:
        return False
    if chosen in (table.FORMAT, LINES):
        lines = [line for line in head_lines(head)[:100] if line.strip()]
        return 2 * sum(bool(BOARD.search(line)) for line in lines) >= len(lines) > 0
    if not chosen.is_text or chosen is pgn.FORMAT:
        return True
    return bool(BOARD.search(head.decode(errors="replace").replace("\\", "")))
