"""The door: every row is checked here, and its labels are turned once into centipawns and results for White."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from chesseval.board.faults import BAD_RESULT, CAUSES
from chesseval.board.keys import name_games
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD, Marker, Positions
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import DataFile, Decoded, Labels
from chesseval.formats.registry import FORMATS, recognise
from chesseval.formats.stockfish import NO_SCORE
from chesseval.formats.tables.evidence import option, settle
from chesseval.runtime.jit import Array
from chesseval.storage.objects import is_uri
from chesseval.storage.streams import Block, stamp_of

Part = tuple[DataFile, Block, bytes]

_LOSS_AND_WIN = {"unit": (0, 1), "signed": (-1, 1), "points": (0, 2)}


class Yield(NamedTuple):
    """What a block gave."""

    rows: int
    skipped: int = 0
    first_fault: str = ""
    doubts: Mapping[str, str] = {}  # warnings, by topic


def scan_file(path: str, reading: Reading) -> DataFile:
    """Recognise a file and find its blocks. What its labels mean may still be open: see `settle_labels`."""
    if is_uri(path) and (reading.format == "parquet" or path.endswith(".parquet")):
        chosen, head, sequential = FORMATS["parquet"], b"", False
    else:
        chosen, head, sequential = recognise(path, reading.format)
    if is_uri(path):
        head += repr(stamp_of(path)).encode()
    scan = chosen.scan(path, reading)
    given = {key: value for key in vars(chosen.labels) if (value := getattr(reading, key)) is not None}
    labels = replace(chosen.labels, **dict[str, Any](scan.views) | given)
    sequential &= not chosen.reads_itself
    return DataFile(path, chosen.name, sequential, scan, labels, reading.skip_bad_rows, zlib.crc32(head))


def likeness(file: DataFile) -> tuple[str, str, Labels]:
    """Equal for files that are read in the same way."""
    return file.format, repr(file.scan.layout), file.labels


def settle_labels(files: Sequence[DataFile]) -> list[DataFile]:
    """Infer units and result codings, with all the files of one layout taken as one source."""
    alike = defaultdict(list)
    for index, file in enumerate(files):
        alike[likeness(file)].append(index)
    settled = list(files)
    for (_, _, labels), indices in alike.items():
        found = settle([files[i].path for i in indices], [files[i].scan.evidence for i in indices], labels)
        for index, meaning in zip(indices, found, strict=True):
            settled[index] = replace(files[index], labels=meaning)
    return settled


def describe(file: DataFile) -> str:
    """How the file is being read, in words."""
    labels, whose = file.labels, {"white": "White", "stm": "the side to move"}
    loss, win = _LOSS_AND_WIN[labels.result_coding or "unit"]
    scores = f"scores for {whose[labels.score_pov]}, {labels.pawn_units:g} to the pawn"
    results = f"results for {whose[labels.result_pov]}, {loss} a loss and {win} a win"
    return "; ".join([file.format, *file.scan.notes, scores, results])


def _convert_scores(decoded: Decoded, labels: Labels, sign: Array) -> None:
    positions = decoded.positions
    cp = positions.cp
    extreme = np.flatnonzero(np.abs(cp) >= MATE_THRESHOLD)
    stored = cp[extreme]
    if labels.pawn_units and labels.pawn_units != 100:
        cp[:] = cp * np.float64(100) / labels.pawn_units
    cp[extreme] = np.where(np.abs(stored) == NO_SCORE, np.nan, stored)
    positions.marker[extreme[np.abs(stored) == NO_SCORE]] = Marker.NO_SCORE
    np.clip(cp, -32767, 32767, out=cp)
    if labels.score_pov == "stm":
        cp *= sign
    if decoded.white_cp is not None:
        np.copyto(cp, decoded.white_cp.clip(-32767, 32767), casting="same_kind", where=~np.isnan(decoded.white_cp))
    if decoded.mated is not None and decoded.mated.any():
        cp[decoded.mated] = -MATE_CP * sign[decoded.mated]


def _convert_results(decoded: Decoded, labels: Labels, sign: Array) -> None:
    result = decoded.positions.result
    loss, win = _LOSS_AND_WIN[labels.result_coding or "unit"]
    margin = (result - np.float32((loss + win) / 2)) / np.float32(win - loss)  # from -0.5 to 0.5
    soft = (np.abs(margin) > 0) & (np.abs(margin) != 0.5)
    decoded.faults[soft & ((np.abs(margin) > 0.5) | (win - loss > 1)) & (decoded.faults == 0)] = BAD_RESULT
    turned = sign if labels.result_pov == "stm" else np.float32(1)
    result[:] = np.where(soft & (turned > 0), result, 0.5 + margin * turned)
    if decoded.white_result is not None:
        np.copyto(result, decoded.white_result, casting="same_kind", where=~np.isnan(decoded.white_result))


def _first_fault(file: DataFile, block: Block, data: bytes, decoded: Decoded) -> str:
    row, unit = int(np.flatnonzero(decoded.faults)[0]), FORMATS[file.format].unit
    offset = row if decoded.places is None else int(decoded.places[row])
    place = f"chunk {block.first}, record {row + 1}" if unit == "chunk" else f"{unit} {block.first + offset}"
    line = data.split(b"\n", offset + 1)[offset][:160].rstrip(b"\r") if unit == "line" else b""
    quoted = f": {line.decode(errors='replace')!r}" if unit == "line" else ""
    return f"{file.path}, {place}: {CAUSES[decoded.faults[row]]}{quoted}"


def _converted(decoded: Decoded, labels: Labels) -> Decoded:
    sign = 1 - 2 * decoded.positions.black_to_move.astype(np.float32)
    _convert_scores(decoded, labels, sign)
    _convert_results(decoded, labels, sign)
    if decoded.starts is not None:
        name_games(decoded.positions, decoded.starts)
    return decoded


def _decode_alone(file: DataFile, block: Block, data: bytes) -> tuple[Positions, Yield]:
    entry = FORMATS[file.format]
    decoded = _converted(entry.decode(file, block, data), file.labels)
    doubts = {
        topic: f"{file.path}, {entry.unit} {block.first + place}: {text}"
        for topic, (place, text) in decoded.doubts.items()
    }
    if not (bad := int(np.count_nonzero(decoded.faults))):
        return decoded.positions, Yield(len(decoded.positions), doubts=doubts)
    fault = _first_fault(file, block, data, decoded)
    if not file.skip_bad_rows:
        raise DataError(f"{fault}\n{option('skip_bad_rows')} skips and counts such rows")
    return decoded.positions[decoded.faults == 0], Yield(len(decoded.positions) - bad, bad, fault, doubts)


def _decode_joined(parts: Sequence[Part]) -> Positions | None:
    """None unless each block gives just its `rows`, all sound: only then is it known whose each row is."""
    files, blocks, contents = zip(*parts, strict=True)
    entry, whole = FORMATS[files[0].format], blocks[0]._replace(rows=sum(block.rows for block in blocks))
    if entry.unit == "line":
        contents = tuple(data if data.endswith(b"\n") else data + b"\n" for data in contents)
    try:
        decoded = entry.decode_files(files) if entry.decode_files else entry.decode(files[0], whole, b"".join(contents))
    except DataError:
        return None
    sound = not _converted(decoded, files[0].labels).faults.any() and len(decoded.positions) == whole.rows
    return decoded.positions if sound else None


def decode_blocks(parts: Sequence[Part]) -> tuple[Positions, list[Yield]]:
    """The blocks' rows, end to end.

    Several blocks must be `joinable` and read alike. Decoding them in one call spares small files its fixed cost.
    """
    if len(parts) > 1 and (joined := _decode_joined(parts)) is not None:
        return joined, [Yield(block.rows) for _, block, _ in parts]
    blocks, yields = zip(*(_decode_alone(*part) for part in parts), strict=True)
    return Positions.concat(blocks), list(yields)
