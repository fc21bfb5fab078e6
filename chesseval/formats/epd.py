"""EPD with opcodes: the result in `c9` (Texel, Zurichess), and scores for the side to move in `ce` and `dm`."""

import re
from collections import Counter

import polars as pl

from chesseval.board.faults import CUT_OFF
from chesseval.config.data import Reading
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.evidence import weigh
from chesseval.formats.tables.lines import drop_non_rows, read_lines
from chesseval.formats.tables.sniff import BOARD, SAMPLE_LINES, SPACED_CLOCKS, SPACED_FEN, head_lines
from chesseval.storage.streams import Block, looks_like_text, text_blocks

_FEN = rf"^\s*({SPACED_FEN}(?:{SPACED_CLOCKS})?)"
_OPCODE = re.compile(rf"{_FEN}[\s;]+(?!cp\b|mate\b)[a-z]\w{{1,14}}\s+[^;]+(;|\"\s*$)")
_SPELT_RESULT = r"1-0|0-1|1/2-1/2|1\.0+|0\.50*|0\.0+"


def _cells(data: bytes) -> pl.DataFrame:
    line = pl.col("line")

    def operand(opcode: str) -> pl.Expr:
        return line.str.extract(rf'[\s;]{opcode}\s+"?([^";]*)')

    in_comment = line.str.extract(rf'[\s;]c[0-8]\s+"?({_SPELT_RESULT})"?\s*(?:;|$)')
    return (
        read_lines(data)
        .to_frame()
        .select(
            fen=pl.coalesce(line.str.extract(_FEN), line),
            cp=operand("ce"),
            mate=operand("dm"),
            result=pl.coalesce(operand("c9"), in_comment),
            cut=(line.str.count_matches('"') % 2 == 1) | line.str.contains(r"\s(c9?|ce)\s*$"),
        )
    )


def decode(file: DataFile, _block: Block, data: bytes) -> Decoded:
    cells = _cells(data)
    decoded = decode_cells(cells, file)
    decoded.faults[cells["cut"].to_numpy()] = CUT_OFF
    return drop_non_rows(decoded, data)


def scan(path: str, _reading: Reading) -> Scan:
    evidence: Counter[str] = Counter()
    blocks = []
    for block, data in text_blocks(path):
        blocks.append(block)
        weigh(_cells(data).select("result"), None, evidence)
    return Scan(blocks, evidence=dict(evidence), joinable=True)


def recognise(head: bytes) -> bool:
    if not looks_like_text(head) or (b";" not in head and b'"' not in head):
        return False
    lines = [line for line in head_lines(head[:8192])[:SAMPLE_LINES] if BOARD.match(line.lstrip())]
    return 2 * sum(bool(_OPCODE.match(line)) for line in lines) >= len(lines) > 0


FORMAT = Format("epd", "line", Labels("stm", result_coding=None), recognise, scan, decode, uses_polars=True)
