"""The door: every row is checked here, and its labels are turned once into centipawns and results for White."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chesseval.board.faults import BAD_RESULT, CAUSES
from chesseval.board.keys import name_games
from chesseval.board.positions import MATE_CP, MATE_THRESHOLD, Marker, Positions
from chesseval.config.data import Reading
from chesseval.errors import DataError
from chesseval.formats.base import DataFile, Decoded, Labels
from chesseval.formats.registry import FORMATS, format_named, recognise
from chesseval.formats.stockfish import NO_SCORE
from chesseval.formats.tables.evidence import option, settle
from chesseval.runtime.jit import Array
from chesseval.storage.objects import is_uri
from chesseval.storage.streams import Block, read_head

Part = tuple[DataFile, Block, bytes]

_LOSS_AND_WIN = {"unit": (0, 1), "signed": (-1, 1), "points": (0, 2)}


def scan_file(path: str, reading: Reading) -> DataFile:
    """Recognise a file and find its blocks. What its labels mean may still be open: see `settle_labels`."""
    head, sequential = (b"PAR1", False) if is_uri(path) else read_head(path)
    chosen = format_named(reading.format) if reading.format else recognise(path, head)
    if sequential and chosen.reads_itself:
        raise DataError(f"{path}: Parquet has its own compression; decompress the file")
    given = {key: value for key in vars(chosen.labels) if (value := getattr(reading, key)) is not None}
    labels = replace(chosen.labels, **given)
    scan = chosen.scan(path, reading)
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
    if decoded.mated is not None and decoded.mated.any():
        cp[decoded.mated] = -MATE_CP * sign[decoded.mated]


def _convert_results(decoded: Decoded, labels: Labels, sign: Array) -> None:
    result = decoded.positions.result
    loss, win = _LOSS_AND_WIN[labels.result_coding or "unit"]
    margin = (result - np.float32((loss + win) / 2)) / np.float32(win - loss)  # -0.5, 0 or 0.5
    decoded.faults[(np.abs(margin) > 0) & (np.abs(margin) != 0.5) & (decoded.faults == 0)] = BAD_RESULT
    result[:] = 0.5 + (margin * sign if labels.result_pov == "stm" else margin)
    if decoded.white_result is not None:
        np.copyto(result, decoded.white_result, casting="same_kind", where=~np.isnan(decoded.white_result))


def _first_fault(file: DataFile, block: Block, data: bytes, decoded: Decoded) -> DataError:
    row, unit = int(np.flatnonzero(decoded.faults)[0]), FORMATS[file.format].unit
    offset = row if decoded.places is None else int(decoded.places[row])
    place = f"chunk {block.first}, record {row + 1}" if unit == "chunk" else f"{unit} {block.first + offset}"
    quoted = f": {data.splitlines()[offset][:160].decode(errors='replace')!r}" if unit == "line" else ""
    hint = f"{option('skip_bad_rows')} skips and counts such rows"
    return DataError(f"{file.path}, {place}: {CAUSES[decoded.faults[row]]}{quoted}\n{hint}")


def _converted(decoded: Decoded, labels: Labels) -> Decoded:
    sign = 1 - 2 * decoded.positions.black_to_move.astype(np.float32)
    _convert_scores(decoded, labels, sign)
    _convert_results(decoded, labels, sign)
    if decoded.starts is not None:
        name_games(decoded.positions, decoded.starts)
    return decoded


def _decode_alone(file: DataFile, block: Block, data: bytes) -> tuple[Positions, int]:
    decoded = _converted(FORMATS[file.format].decode(file, block, data), file.labels)
    bad = int(np.count_nonzero(decoded.faults))
    if bad and not file.skip_bad_rows:
        raise _first_fault(file, block, data, decoded)
    return (decoded.positions[decoded.faults == 0] if bad else decoded.positions), bad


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


def decode_blocks(parts: Sequence[Part]) -> tuple[Positions, list[int], list[int]]:
    """The blocks' rows, end to end; how many each block gave; and how many bad ones it had skipped.

    Several blocks must be `joinable` and read alike. Decoding them in one call spares small files its fixed cost.
    """
    if len(parts) > 1 and (joined := _decode_joined(parts)) is not None:
        return joined, [block.rows for _, block, _ in parts], [0] * len(parts)
    blocks, bad = zip(*(_decode_alone(*part) for part in parts), strict=True)
    return Positions.concat(blocks), [len(rows) for rows in blocks], list(bad)
