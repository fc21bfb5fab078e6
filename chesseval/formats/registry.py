"""The formats, and telling them apart by content."""

import codecs

from chesseval.config.checks import one_of
from chesseval.errors import DataError
from chesseval.formats import binpack, bullet, epd, lichess, marlin, parquet, pgn, plain, table, viri
from chesseval.formats.base import Format
from chesseval.formats.records import RECORD_BYTES
from chesseval.formats.tables.evidence import option

# In the order of trying: the plainer a format's sign, the earlier.
_HEADERLESS = [bullet.FORMAT, marlin.FORMAT, viri.FORMAT]
_SIGNED = [parquet.FORMAT, binpack.FORMAT, lichess.FORMAT, pgn.FORMAT, plain.FORMAT, epd.FORMAT, table.FORMAT]
FORMATS = {entry.name: entry for entry in _SIGNED + _HEADERLESS}
_ALIASES = {
    **dict.fromkeys(["csv", "tsv", "text", "txt"], "table"),
    "bulletformat": "bullet",
    "marlinformat": "marlin",
    "viriformat": "viri",
    "jsonl": "lichess",
}


def format_named(name: str) -> Format:
    name = _ALIASES.get(name, name)
    one_of("format", name, FORMATS)
    return FORMATS[name]


def recognise(path: str, head: bytes) -> Format:
    if head.startswith(b"PK\x03\x04"):
        raise DataError(f"{path}: this is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    for entry in _SIGNED:
        if entry.recognise(head.removeprefix(codecs.BOM_UTF8)):
            return entry
    fitting = []
    for entry in _HEADERLESS:
        if entry.recognise(head):
            fitting.append(entry)
            if len(head) > 8 * RECORD_BYTES:  # only a few records can pass for two formats
                break
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise DataError(f"{path}: this could be {' or '.join(entry.name for entry in fitting)}; set {option('format')}")
    raise DataError(f"{path}: damaged, or in none of the known formats ({', '.join(FORMATS)}); see {option('format')}")
