"""Every row is read and checked here, and its labels are converted once to centipawns and results for White."""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chesseval.board.faults import CAUSES
from chesseval.board.keys import hash_games
from chesseval.board.positions import Positions
from chesseval.config.data import Reading
from chesseval.errors import DataError, option
from chesseval.formats.base import DataFile, Decoded, Labels, Piece
from chesseval.formats.labels import LOSS_AND_WIN, convert_labels
from chesseval.formats.pawn_worth import material_evidence
from chesseval.formats.registry import FORMATS, recognise
from chesseval.formats.tables.sidelines import mark_cut_lines
from chesseval.runtime.secrets import is_uri
from chesseval.storage.cursors import Cursors
from chesseval.storage.paths import is_parquet
from chesseval.storage.remote import pages_of
from chesseval.storage.streams import Block, opened, split_member, stamp_of, stored_size
from chesseval.storage.text import line_at

FetchedBlock = tuple[DataFile, Block, bytes]


class BlockReport(NamedTuple):
    """What decoding one block produced."""

    rows: int
    skipped: int = 0
    first_fault: str = ""
    doubts: Mapping[str, str] = {}  # warnings, by topic


def scan_file(path: str, reading: Reading) -> DataFile:
    """Recognise a file and find its blocks. What its labels mean may still be open: see `formats.conventions`."""
    if is_uri(path) and (reading.format == "parquet" or is_parquet(path)):
        chosen, head, sequential = FORMATS["parquet"], b"", False
    else:
        chosen, head, sequential = recognise(path, reading.format)
    if is_uri(path):
        head += repr(stamp_of(path)).encode()
    scan = chosen.scan(path, reading)
    scan.joinable &= not any(block.is_loose for block in scan.blocks[-1:])
    given = {key: getattr(reading, key) for key in ("score_pov", "result_pov", "result_coding")}
    given["pawn_units"] = reading.units_of(chosen.name)
    labels = replace(chosen.labels, **scan.stated | {key: value for key, value in given.items() if value is not None})
    sequential &= not chosen.reads_itself
    assumes_unit = bool(chosen.unit_sample) and given["pawn_units"] is None
    file = DataFile(path, chosen.name, sequential, scan, labels, reading.skip_bad_rows, zlib.crc32(head), assumes_unit)
    if assumes_unit and scan.blocks:
        scan.evidence |= material_evidence(_first_rows(file))
    return file


def download(file: DataFile, block: Block) -> None:
    """Bring a block's bytes into the cache, if they are a range of a file that lies elsewhere."""
    uri, member = split_member(file.path)
    if is_uri(uri) and not (member or file.sequential or FORMATS[file.format].reads_itself):
        pages = pages_of(uri)
        reach = (1 + 2 * block.is_loose) * (block.end - block.start)  # A loose block looks beyond its end.
        for number in pages.numbers(block.start, min(block.start + reach, stored_size(file.path))):
            pages.fetch(number)


def fetch_block(file: DataFile, block: Block, cursors: Cursors) -> tuple[Block, bytes]:
    """Return a block's bytes, and the block as it has proved to be."""
    entry = FORMATS[file.format]
    if entry.reads_itself:
        return block, b""
    if block.is_loose and entry.read_loose:
        with opened(file.path) as stream:
            return entry.read_loose(file.path, stream, block)
    return block, cursors.read(file.path, block, entry.is_text, block == file.scan.blocks[-1])


def _first_rows(file: DataFile) -> Decoded:
    """Decode the start of a file's first block. A row that is cut off there has a fault."""
    entry, block = FORMATS[file.format], file.scan.blocks[0]
    block = block._replace(end=min(block.end, block.start + entry.unit_sample))
    with closing(Cursors()) as cursors:
        return entry.decode(file, block, cursors.read(file.path, block, entry.is_text, last=True))


def describe(file: DataFile) -> str:
    """Say in words how the file is being read."""
    labels = file.labels
    whose = {"white": "White", "stm": "the side to move"}
    loss, win = LOSS_AND_WIN[labels.result_coding or "unit"]
    scores = f"scores for {whose[labels.score_pov]}, {labels.pawn_units:g} to the pawn"
    results = f"results for {whose[labels.result_pov]}, {loss} a loss and {win} a win"
    return "; ".join([file.format, *file.scan.notes, scores, results])


def _place(file: DataFile, block: Block, offset: int, is_fatal: bool) -> str:
    """Name the record that is `offset` after a block's first. Counting the lines before a loose block takes long."""
    unit = FORMATS[file.format].counts_in
    if unit == "chunk":
        chunk = f"the chunk at byte {block.start:,}" if block.is_loose else f"chunk {block.first}"
        return f"{file.path}, {chunk}, record {offset + 1}"
    if block.is_loose and not is_fatal:
        return f"{file.path}, line {offset + 1} from byte {block.start:,}"
    return f"{file.path}, {unit} {(block.first or line_at(file.path, block.start)) + offset}"


def _first_fault(file: DataFile, block: Block, data: bytes, decoded: Decoded) -> str:
    row = int(np.flatnonzero(decoded.faults)[0])
    unit = FORMATS[file.format].counts_in
    offset = row if decoded.places is None else int(decoded.places[row])
    line = data.split(b"\n", offset + 1)[offset][:160].rstrip(b"\r") if unit == "line" else b""
    quoted = f": {line.decode(errors='replace')!r}" if unit == "line" else ""
    return f"{_place(file, block, offset, not file.skip_bad_rows)}: {CAUSES[decoded.faults[row]]}{quoted}"


def _converted(decoded: Decoded, labels: Labels, games: bool) -> Decoded:
    convert_labels(decoded, labels)
    if games and decoded.starts is not None:
        hash_games(decoded.positions, decoded.starts)
    return decoded


def _decode_alone(file: DataFile, block: Block, data: bytes, games: bool) -> tuple[Positions, BlockReport]:
    entry = FORMATS[file.format]
    if block.is_loose and not data:
        return Positions.blank(0), BlockReport(0)
    decoded = _converted(entry.decode(file, block, data), file.labels, games)
    if file.scan.layout.get("has_lines") and block != file.scan.blocks[0]:
        mark_cut_lines(decoded.positions)
    doubts = {topic: f"{_place(file, block, at, False)}: {text}" for topic, (at, text) in decoded.doubts.items()}
    if not (bad := int(np.count_nonzero(decoded.faults))):
        return decoded.positions, BlockReport(len(decoded.positions), doubts=doubts)
    fault = _first_fault(file, block, data, decoded)
    if not file.skip_bad_rows:
        raise DataError(f"{fault}\n{option('skip_bad_rows')} skips and counts such rows")
    return decoded.positions[decoded.faults == 0], BlockReport(len(decoded.positions) - bad, bad, fault, doubts)


def row_ids(file: DataFile, block: Block, data: bytes) -> list[str | None]:
    """Return the `id` of each sound row of a block, or an empty list if the file has none."""
    entry = FORMATS[file.format]
    if not (entry.ids and (data or entry.reads_itself) and (ids := entry.ids(file, block, data))):
        return []
    decoded = _converted(entry.decode(file, block, data), file.labels, games=False)
    places = np.arange(len(ids)) if decoded.places is None else decoded.places
    return [ids[place] or None for place in places[decoded.faults == 0]]


def _decode_joined(parts: Sequence[FetchedBlock], games: bool) -> Positions | None:
    """Decode blocks in one call. Return None unless each gives exactly its `rows`, all valid, to tell them apart."""
    files, blocks, contents = zip(*parts, strict=True)
    entry = FORMATS[files[0].format]
    total = blocks[0]._replace(rows=sum(block.rows for block in blocks))
    if entry.counts_in == "line":
        contents = tuple(data if data.endswith(b"\n") else data + b"\n" for data in contents)
    try:
        decoded = entry.decode_files(files) if entry.decode_files else entry.decode(files[0], total, b"".join(contents))
    except DataError:
        return None
    valid = not _converted(decoded, files[0].labels, games).faults.any() and len(decoded.positions) == total.rows
    return decoded.positions if valid else None


def decode_blocks(parts: Sequence[FetchedBlock], games: bool = True) -> tuple[Positions, list[BlockReport]]:
    """Return the blocks' rows, end to end. Without `games`, the column `game` is left at 0.

    Several blocks must be `joinable` and read alike. Decoding them in one call spares small files its fixed cost.
    """
    if len(parts) > 1 and (joined := _decode_joined(parts, games)) is not None:
        return joined, [BlockReport(block.rows) for _, block, _ in parts]
    blocks, yields = zip(*(_decode_alone(*part, games) for part in parts), strict=True)
    return Positions.concat(blocks), list(yields)


def decode_pieces(file: DataFile, pieces: Sequence[Piece], games: bool) -> tuple[Positions, list[int], list[int]]:
    """Decode pieces of files that are read like this one. Returns the good rows, and each piece's good and bad ones."""
    decode = FORMATS[file.format].decode_pieces
    assert decode
    decoded, lengths = decode(pieces)
    bad_rows = np.flatnonzero(_converted(decoded, file.labels, games).faults)
    bad = np.bincount(np.searchsorted(np.cumsum(lengths), bad_rows, "right"), minlength=len(pieces))
    positions = decoded.positions[decoded.faults == 0] if len(bad_rows) else decoded.positions
    return positions, (lengths - bad).tolist(), bad.tolist()
