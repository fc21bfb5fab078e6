"""The unit of a format that cannot state it, from what a lead in material is worth in the file's scores.

The evidence is a histogram of the leading side's score for each pawn of its lead, in quiet positions. Its median
is steady to within about 5% in a few thousand rows.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chesseval.board.material import material_leads
from chesseval.board.positions import MATE_THRESHOLD
from chesseval.board.quiet import checks_and_tactics
from chesseval.errors import option
from chesseval.formats.base import DataFile, Decoded
from chesseval.runtime.jit import Array

SAMPLED_ROWS = 50_000
LARGEST_LEAD = 5  # pawns; beyond that, scores level off or jump to a win
PIECE_LEAD = 3  # Small leads and large ones must both speak against a unit, since engines weigh them differently.
USUAL_WORTH = 1.1  # of a pawn of lead, in pawns of score: the embedded data has 1.07 to 1.12
LEAST_ROWS = 1000
ROWS_PER_TRIAL = 25  # the rows of one game are much alike
FAR_OFF, FILE_FAR_OFF = 1.45, 1.6  # factors between an estimate and a unit: for a source, and for one of its files
KNOWN_UNITS = (100, 208, 361)  # centipawns, Stockfish's data tools, and Stockfish 15.1
NEAR = 1.15  # an estimate within this factor of a known unit is that unit
_EDGES = 2 ** np.arange(0, 15.01, 0.125)


class Estimate(NamedTuple):
    """An estimate of a pawn's stored score, with an interval of about 95%."""

    low: float
    units: float
    high: float

    def rules_out(self, assumed: float, factor: float) -> bool:
        outside = self.low > NEAR * assumed or self.high < assumed / NEAR
        return outside and not assumed / factor < self.units < assumed * factor

    def rounded(self) -> float:
        near = (units for units in KNOWN_UNITS if units / NEAR < self.units < units * NEAR)
        return next(near, float(f"{self.units:.2g}"))


def material_evidence(decoded: Decoded) -> dict[str, list[int]]:
    """Return the histograms. The scores must still be as stored, for the side to move."""
    rows = decoded.positions[:SAMPLED_ROWS][decoded.faults[:SAMPLED_ROWS] == 0]
    lead = material_leads(rows.boards) * np.where(rows.black_to_move, -1, 1)
    usable = (lead != 0) & (np.abs(lead) <= LARGEST_LEAD) & (np.abs(rows.cp) < MATE_THRESHOLD) & (rows.marker == 0)
    usable &= ~np.logical_or(*checks_and_tactics(rows.boards))
    bins = np.searchsorted(_EDGES, rows.cp[usable] / lead[usable])
    large = bins[np.abs(lead[usable]) >= PIECE_LEAD]
    return {"worth": np.bincount(bins).tolist(), "worth_of_pieces": np.bincount(large).tolist()}


def _pooled(files: Sequence[DataFile], name: str) -> Array:
    counts = np.zeros(len(_EDGES) + 1)
    for file in files:
        counts[: len(file.scan.evidence[name])] += file.scan.evidence[name]
    return counts


def _units_at(counts: Array, shares: list[float]) -> list[float]:
    return (np.interp(shares, np.cumsum(counts[:-1]) / counts.sum(), _EDGES) / USUAL_WORTH).tolist()


def estimate(files: Sequence[DataFile]) -> Estimate | None:
    """Estimate the files' unit. Return None if there are too few rows, or if scores do not follow material."""
    counts, of_pieces = _pooled(files, "worth"), _pooled(files, "worth_of_pieces")
    if counts.sum() < LEAST_ROWS or not of_pieces.any():
        return None
    margin = (ROWS_PER_TRIAL / counts.sum()) ** 0.5
    low, units, high = _units_at(counts, [0.5 - margin, 0.5, 0.5 + margin])
    if counts[0] >= (0.5 - margin) * counts.sum() or high > 2 * low:
        return None
    (by_pieces,) = _units_at(of_pieces, [0.5])
    return Estimate(min(low, by_pieces), units, max(high, by_pieces))


def unit_note_path(path: Path) -> Path:
    """Return where `convert` records the unit of a file whose unit would otherwise be misjudged."""
    return path.with_name(f".{path.name}.unit")


def noted_unit(file: DataFile) -> float | None:
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        note = json.loads(unit_note_path(Path(file.path)).read_bytes())
        if note["head_checksum"] == file.head_checksum and 0 < note["pawn_units"] < MATE_THRESHOLD:
            return float(note["pawn_units"])
    return None


def _checked(files: Sequence[DataFile], assumed: float) -> Iterator[DataFile]:
    pooled = estimate(files)
    shared = pooled.rounded() if pooled and pooled.rules_out(assumed, FAR_OFF) else assumed
    for file in files:
        own = estimate([file]) if len(files) > 1 else None
        units = shared
        if own and own.rules_out(shared, FILE_FAR_OFF):
            units = own.rounded() if own.rules_out(assumed, FAR_OFF) else assumed
        if units != file.labels.pawn_units and not noted_unit(file):
            cause = f"by what material is worth in it, a pawn is {units:g} and not {file.labels.pawn_units:g}"
            scan = replace(file.scan, warnings=[*file.scan.warnings, f"{cause}; {option('pawn_units')} sets the unit"])
            file = replace(file, scan=scan, labels=replace(file.labels, pawn_units=units))
        yield file


def check_units(files: Sequence[DataFile], sources: Sequence[int], usual: Mapping[str, float]) -> list[DataFile]:
    """Replace each assumed unit that is far off. `usual` has, by format, a unit to assume in place of its own."""
    groups = defaultdict(list)
    for index, (file, source) in enumerate(zip(files, sources, strict=True)):
        if "worth" in file.scan.evidence and file.assumes_unit:
            groups[source, file.format].append(index)
    checked = list(files)
    for (_, name), indices in groups.items():
        members = [files[index] for index in indices]
        assumed = usual.get(name) or members[0].labels.pawn_units or 100
        for index, file in zip(indices, _checked(members, assumed), strict=True):
            checked[index] = file
    return checked
