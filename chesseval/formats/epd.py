"""EPD with opcodes. Scores are for the side to move, in `ce`, `dm`, `bm #2`, `cdb eval:` or Rebel's `sf11=35`.

The result is for White in `c9` (Texel, Zurichess), and for the side to move in Rebel's `pgn=1.0`.
Any other opcodes, and items such as `score:-31`, are like a table's named columns.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_RESULT, CUT_OFF
from chesseval.board.positions import MATE_CP
from chesseval.config.data import Reading, named_role
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.contents import fits
from chesseval.formats.tables.evidence import EVIDENCE_ROLES, add_evidence
from chesseval.formats.tables.keyed import KeySurvey
from chesseval.formats.tables.lines import drop_non_rows, read_lines
from chesseval.formats.tables.sniff import BOARD, SAMPLE_LINES, SPACED_CLOCKS, head_lines
from chesseval.storage.streams import Block
from chesseval.storage.text import read_text_head, text_blocks

_FEN = rf"^\s*(\S*/\S*(?:\s+[^\s;,|]+){{3}}(?:{SPACED_CLOCKS})?)"
_OPCODE = re.compile(rf"{_FEN}[\s;]+(?!cp\b|mate\b|score (?:cp|mate))[a-z]\w{{1,14}}\s+[^;]+(;|\"\s*$)")
_REBEL = r";\s*[a-h][1-8][a-h][1-8]\w?\s+\S{1,4}\s+"  # the move and its marks
_LABEL = re.compile(rf"[\s;](?:(?:ce|dm|c9)\s+[\"\d+-]|bm\s+#|cdb eval:)|{_REBEL}\w+=")
_BARE = re.compile(rf"{_FEN}[\s;]*$")
_SPELT_RESULT = r"1-0|0-1|1/2-1/2|1\.0+|0\.50*|0\.0+"

_VALUE = r'(?:cp |mate )?[^\s;,|"]*(?:,\d+)?'  # after a key and its colon or equals sign
_KEYED = re.compile(rf'{_FEN}(?:[\s;,|]+[A-Za-z_]\w*\s*[:=]\s*(?:"[^"]*"|(?!/){_VALUE}))+[\s;,|]*$')
_OPERATION = re.compile(rf'([A-Za-z_]\w*)(?:\s*[:=]\s*("[^"]*"|{_VALUE})|\s+((?:"[^"]*"|[^;])*))')
_KEY = r"[\s;,|][A-Za-z_]\w+(?:\s*[:=]|\s)"
_DIALECTS = re.compile(rf"cdb eval:[^;]*|{_REBEL}[^;]*")

# The standard's opcodes, which are read as it defines them or else hold no label.
_STANDARD = re.compile(r"ac[dnsm]|[abps]m|c\d|ce|dm|eco|fmvn|hmvc|id|nic|noop|pv|rc|sv|v\d")
_MARKS = {"cp": rf"[\s;]ce\s|cdb eval:|{_REBEL}", "mate": r"[\s;](?:dm\s|bm\s+#)", "result": rf"[\s;]c9\s|{_REBEL}"}


def _cdb_score(bare: pl.Expr) -> pl.Expr:
    """Extract the score after `cdb eval:`, whose mates count plies."""
    cell = bare.str.extract(r"cdb eval:\s*([^\s,;]*)")
    plies = cell.str.extract(r"^[+-]?M(\d{1,3})$").cast(pl.Int32)
    mate = pl.when(cell.str.starts_with("-")).then(plies - MATE_CP).otherwise(MATE_CP - plies).cast(pl.String)
    return pl.coalesce(mate, cell.replace({"unknown": "", "invalid": "", "checkmate": "M0", "stalemate": "0"}))


def operations(line: str) -> dict[str, str]:
    """Return a line's FEN, and its operands by opcode."""
    if not (fen := re.match(_FEN, line)):
        return {}
    found = _OPERATION.findall(_DIALECTS.sub(";", line[fen.end() :][:4000]))
    return {"fen": fen[1]} | {key: (value or operand).strip(' "') for key, value, operand in found}


def _operand(opcode: str) -> pl.Expr:
    """Extract an opcode's operand. A word inside a quoted text is not an opcode."""
    line, bare = pl.col("line"), pl.col("bare")
    start = rf"[\s;,|]{opcode}"
    is_quoted = bare.str.contains(rf"{start}\s*[:=\s]\s*_")
    quoted = pl.when(is_quoted).then(line.str.extract(rf'{start}\s*[:=\s]\s*"([^"]*)'))
    if _STANDARD.fullmatch(opcode):
        return pl.coalesce(quoted, bare.str.extract(rf"{start}\s+([^;]*)"))
    keyed = line.str.extract(rf'{start}\s*[:=]\s*"?({_VALUE})')
    return pl.coalesce(quoted, keyed, bare.str.extract(rf"{start}\s+([^;]*)"))


def _standard_cells(data: bytes, reads_c9: bool) -> dict[str, pl.Expr]:
    line, bare = pl.col("line"), pl.col("bare")
    scores, mates = [_operand("ce")], [_operand("dm")]
    results = [_operand("c9")] if reads_c9 else []
    columns = {}
    if b"#" in data:
        mates.append(bare.str.extract(r"[\s;]bm\s+#([^\s;]*)"))
    if b"cdb eval" in data:
        scores.append(_cdb_score(bare))
    if b"=" in data:
        scores.append(bare.str.replace_all("pgn=", "-").str.extract(rf"{_REBEL}[\w.]+=([^\s;]+)"))
        columns["move"] = bare.str.extract(r";\s*([a-h][1-8][a-h][1-8]\w?)\s+\S{1,4}\s+\w+=")
        columns["stm_result"] = bare.str.extract(r"\spgn=([^\s;]*)")
    results.append(line.str.extract(rf'[\s;]c[0-8]\s+"?({_SPELT_RESULT})"?\s*(?:;|$)'))
    return columns | {"cp": pl.coalesce(scores), "mate": pl.coalesce(mates), "result": pl.coalesce(results)}


def _cells(data: bytes, layout: Mapping[str, Any]) -> pl.DataFrame:
    line, bare = pl.col("line"), pl.col("bare")
    columns = _standard_cells(data, layout["reads_c9"]) if layout["standard"] else {}
    columns |= {role: _operand(opcode) for role, opcode in layout["columns"].items()}
    columns["fen"] = pl.coalesce(line.str.extract(_FEN), line)
    columns["cut"] = bare.str.contains(r'\s"|\s(c9?|ce|cdb|cdb eval:?)\s*$|[=:]\s*$')
    # A quote opens a text only after a space: the one in a time such as 00'58" does not.
    return read_lines(data).to_frame().with_columns(bare=line.str.replace_all(r'\s"[^"]*"', " _")).select(**columns)


def _read_stm_results(column: pl.Series, decoded: Decoded) -> None:
    results, given = column.cast(pl.Float32, strict=False).to_numpy(), column.is_not_null().to_numpy()
    decoded.fault(given & ~((results >= 0) & (results <= 1)), BAD_RESULT)
    others = np.nan if decoded.white_result is None else decoded.white_result
    decoded.white_result = np.where(given, np.where(decoded.positions.black_to_move, 1 - results, results), others)


def decode(file: DataFile, _block: Block, data: bytes) -> Decoded:
    cells = _cells(data, file.scan.layout)
    decoded = decode_cells(cells, file)
    if "stm_result" in cells:
        _read_stm_results(cells["stm_result"], decoded)
    decoded.faults[cells["cut"].to_numpy()] = CUT_OFF
    return drop_non_rows(decoded, data)


def ids(_file: DataFile, _block: Block, data: bytes) -> list[str | None]:
    return [operations(line).get("id") for line in read_lines(data)] if b"id" in data else []


def _has_results_in_c9(lines: pl.Series) -> bool:
    """Return whether c9 holds results. Test suites put lists of moves there instead."""
    sample = lines.filter(lines.str.contains(r"[\s;]c9\s")).head(SAMPLE_LINES)
    operands = [operations(line).get("c9", "") for line in sample]
    return not operands or 2 * sum(fits("result", (operand,)) for operand in operands) >= len(operands)


def scan(path: str, reading: Reading) -> Scan:
    head = head_lines(read_text_head(path)[0][:8192])
    if not reading.columns and any({"score", "eval"} <= operations(line).keys() for line in head[:SAMPLE_LINES]):
        reading = replace(reading, columns=["cp:score"])  # As in Zahak's data, `eval` is the static score.
    given = dict(map(named_role, reading.columns or ()))
    by_place = "" in given.values()

    def other_operations(line: str) -> dict[str, str]:
        found = operations(line).items()
        return {key: value for key, value in found if by_place or key in given.values() or not _STANDARD.fullmatch(key)}

    survey = KeySurvey(path, reading, other_operations, _KEY)
    blocks: list[Block] = []
    layout: dict[str, Any] = {"standard": not by_place, "reads_c9": True, "columns": {}, "decimal": reading.decimal}
    taken: list[str] = []
    for block, data in text_blocks(path):
        lines = read_lines(data)
        if not blocks:
            layout["reads_c9"] = _has_results_in_c9(lines) and given.get("skip") != "c9"
            taken = [role for role, pattern in _MARKS.items() if lines.head(1000).str.contains(pattern).any()]
            taken = [role for role in taken if role != "result" or layout["reads_c9"]]
        blocks.append(block)
        survey.look_at(lines, taken)
        layout["columns"] = {role: key for role, key in survey.roles.names.items() if role != "fen"}
        label_roles = {"result", *(role for role in layout["columns"] if role in EVIDENCE_ROLES)}
        cells = _cells(data, layout)
        labels = cells.select(role for role in cells.columns if role in label_roles)
        add_evidence(labels, reading.decimal, survey.evidence)

    notes = survey.roles.notes() if layout["columns"] or survey.roles.passed_over else []
    if not layout["reads_c9"]:
        notes.append("c9 is not read as a result")
    found = survey.roles.scan(blocks, layout, survey.evidence, notes)
    if layout["columns"].get("cp", layout["columns"].get("mate", "ce")) not in ("ce", "dm"):
        found.stated = {"score_pov": "white", "pawn_units": None} | found.stated
    return found


def _has_operations(line: str) -> bool:
    return bool(_OPCODE.match(line) or _KEYED.match(line) or (_LABEL.search(line) and re.match(rf"{_FEN}[ ;]", line)))


def recognise(head: bytes) -> bool:
    if not any(sign in head[:8192] for sign in (b";", b'"', b":", b"=", b" ce ", b" dm ", b" c9 ", b" bm #")):
        return False
    lines = [line[:1000] for line in head_lines(head[:8192])[:SAMPLE_LINES] if BOARD.match(line.lstrip())]
    filled = [line for line in lines if not _BARE.match(line)]
    return 2 * sum(map(_has_operations, filled)) >= len(filled) > 0


_LABELS = Labels("stm", result_coding=None)
FORMAT = Format("epd", "line", _LABELS, recognise, scan, decode, uses_polars=True, is_text=True, ids=ids)
