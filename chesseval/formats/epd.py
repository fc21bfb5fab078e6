"""EPD with opcodes. Scores are for the side to move, in `ce`, `dm`, `bm #2`, `cdb eval:` or Rebel's `sf11=35`.

The result is White's in `c9` (Texel, Zurichess), and the mover's in Rebel's `pgn=1.0`.
"""

import re
from collections import Counter

import numpy as np
import polars as pl

from chesseval.board.faults import BAD_RESULT, CUT_OFF
from chesseval.board.positions import MATE_CP
from chesseval.config.data import Reading
from chesseval.formats.base import DataFile, Decoded, Format, Labels, Scan
from chesseval.formats.tables.cells import decode_cells
from chesseval.formats.tables.evidence import weigh
from chesseval.formats.tables.lines import drop_non_rows, read_lines
from chesseval.formats.tables.sniff import BOARD, SAMPLE_LINES, SPACED_CLOCKS, SPACED_FEN, head_lines
from chesseval.storage.streams import Block
from chesseval.storage.text import text_blocks

_FEN = rf"^\s*({SPACED_FEN}(?:{SPACED_CLOCKS})?)"
_OPCODE = re.compile(rf"{_FEN}[\s;]+(?!cp\b|mate\b|score (?:cp|mate))[a-z]\w{{1,14}}\s+[^;]+(;|\"\s*$)")
_REBEL = r";\s*[a-h][1-8][a-h][1-8]\w?\s+\S{1,4}\s+"  # the move and its marks
_LABEL = re.compile(rf"[\s;](?:(?:ce|dm|c9)\s+[\"\d+-]|bm\s+#|cdb eval:)|{_REBEL}\w+=")
_BARE = re.compile(rf"{_FEN}[\s;]*$")
_SPELT_RESULT = r"1-0|0-1|1/2-1/2|1\.0+|0\.50*|0\.0+"


def _cdb_score(bare: pl.Expr) -> pl.Expr:
    """Its mates are in plies."""
    cell = bare.str.extract(r"cdb eval:\s*([^\s,;]*)")
    plies = cell.str.extract(r"^[+-]?M(\d{1,3})$").cast(pl.Int32)
    mate = pl.when(cell.str.starts_with("-")).then(plies - MATE_CP).otherwise(MATE_CP - plies).cast(pl.String)
    return pl.coalesce(mate, cell.replace({"unknown": "", "invalid": "", "checkmate": "M0", "stalemate": "0"}))


def _cells(data: bytes) -> pl.DataFrame:
    line, bare = pl.col("line"), pl.col("bare")

    def operand(opcode: str) -> pl.Expr:
        """What a quoted text holds is no opcode."""
        quoted = pl.when(bare.str.contains(rf"[\s;]{opcode}\s+_")).then(line.str.extract(rf'[\s;]{opcode}\s+"([^"]*)'))
        return pl.coalesce(quoted, bare.str.extract(rf"[\s;]{opcode}\s+([^;]*)"))

    scores, mates = [operand("ce")], [operand("dm")]
    columns = {"cut": bare.str.contains(r'\s"|\s(c9?|ce|cdb|cdb eval:?)\s*$|=\s*$')}
    if b"#" in data:
        mates.append(bare.str.extract(r"[\s;]bm\s+#([^\s;]*)"))
    if b"cdb eval" in data:
        scores.append(_cdb_score(bare))
    if b"=" in data:
        scores.append(bare.str.replace_all("pgn=", "-").str.extract(rf"{_REBEL}[\w.]+=([^\s;]+)"))
        columns["move"] = bare.str.extract(r";\s*([a-h][1-8][a-h][1-8]\w?)\s+\S{1,4}\s+\w+=")
        columns["movers_result"] = bare.str.extract(r"\spgn=([^\s;]*)")
    in_comment = line.str.extract(rf'[\s;]c[0-8]\s+"?({_SPELT_RESULT})"?\s*(?:;|$)')
    # A quote opens a text only after a space: the one in a time such as 00'58" does not.
    lines = read_lines(data).to_frame().with_columns(bare=line.str.replace_all(r'\s"[^"]*"', " _"))
    return lines.select(
        fen=pl.coalesce(line.str.extract(_FEN), line),
        cp=pl.coalesce(scores),
        mate=pl.coalesce(mates),
        result=pl.coalesce(operand("c9"), in_comment),
        **columns,
    )


def _read_movers_results(column: pl.Series, decoded: Decoded) -> None:
    results, given = column.cast(pl.Float32, strict=False).to_numpy(), column.is_not_null().to_numpy()
    decoded.faults[given & ~((results >= 0) & (results <= 1)) & (decoded.faults == 0)] = BAD_RESULT
    others = np.nan if decoded.white_result is None else decoded.white_result
    decoded.white_result = np.where(given, np.where(decoded.positions.black_to_move, 1 - results, results), others)


def decode(file: DataFile, _block: Block, data: bytes) -> Decoded:
    cells = _cells(data)
    decoded = decode_cells(cells, file)
    if "movers_result" in cells:
        _read_movers_results(cells["movers_result"], decoded)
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
    if not any(sign in head[:8192] for sign in (b";", b'"', b" ce ", b" dm ", b" bm #")):
        return False
    lines = [line[:1000] for line in head_lines(head[:8192])[:SAMPLE_LINES] if BOARD.match(line.lstrip())]
    filled = [line for line in lines if not _BARE.match(line)]
    labelled = (_OPCODE.match(line) or (_LABEL.search(line) and re.match(rf"{_FEN}[ ;]", line)) for line in filled)
    return 2 * sum(map(bool, labelled)) >= len(filled) > 0


FORMAT = Format(
    "epd", "line", Labels("stm", result_coding=None), recognise, scan, decode, uses_polars=True, is_text=True
)
