"""Settling what stored labels mean, over all the files of a source.

A file that shows its own convention beyond doubt keeps it. Any other follows the files around it, and is refused if
those disagree with each other or with the little that it shows.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from chesseval.errors import DataError, option
from chesseval.formats.base import DataFile, Labels
from chesseval.formats.tables.evidence import ENOUGH_ROWS, TELLING_RESULT

HANDFUL = 30  # fewer scores than this can all lie within a pawn by chance

Evidence = Mapping[str, Any]
Examples = dict[Any, str]  # for each convention that some files show, the first of those files

_UNITS = {"cp": 100, "pawns": 1}
_UNIT_ADVICE = f"Set {option('pawn_units')} to 100 for centipawns or 1 for pawns"
_MARK_ADVICE = f"{_UNIT_ADVICE}, and {option('decimal')} to point or comma"
_CODING_ADVICE = f"Set {option('result_coding')} to unit (0, 0.5, 1), signed (-1, 0, 1) or points (0, 1, 2)"
_SPLIT_ADVICE = "give them as separate sources, each with its own options"
_IN_WORDS = {
    "cp": "scores in centipawns",
    "pawns": "scores in pawns",
    "unit": "results from 0 to 1",
    "signed": "results from -1 to 1",
    "points": "results from 0 to 2",
}


def reading_key(file: DataFile) -> tuple[str, str, Labels]:
    """Return a key that is equal for files that are read in the same way."""
    return file.format, repr(file.scan.layout), file.labels


def _shown_unit(evidence: Evidence) -> str | None:
    """Return "cp" or "pawns" if the file's own rows or its header leave no doubt."""
    shown = {unit for unit in _UNITS if evidence.get(f"named_{unit}")}
    if evidence.get("cp"):
        shown.add("cp")
    if evidence.get("pawns", 0) >= HANDFUL:
        shown.add("pawns")
    return shown.pop() if len(shown) == 1 else None


def _shown_coding(evidence: Evidence) -> str | None:
    best = max(TELLING_RESULT, key=lambda coding: evidence.get(coding, 0))
    return best if evidence.get(best) else None


def _disagreement(examples: Examples) -> str:
    return ", but ".join(f"{path} has {_IN_WORDS[convention]}" for convention, path in examples.items())


class _FileGroup:
    """Files that may be expected to share their conventions."""

    def __init__(self) -> None:
        self.pooled: Counter[str] = Counter()
        self.units: Examples = {}
        self.codings: Examples = {}

    def add(self, file: DataFile) -> None:
        evidence = file.scan.evidence
        self.pooled.update({name: count for name, count in evidence.items() if isinstance(count, int)})
        if (unit := _shown_unit(evidence)) or evidence.get("pawns"):
            self.units.setdefault(unit or "pawns", file.path)
        if coding := _shown_coding(evidence):
            self.codings.setdefault(coding, file.path)


def _nearest_units(groups: Sequence[_FileGroup]) -> Examples:
    return next((group.units for group in groups if group.units), {})


def _check_own_scores(path: str, evidence: Evidence, groups: Sequence[_FileGroup]) -> None:
    """Refuse scores that are in neither unit, or in both."""
    others = _nearest_units(groups)
    in_pawns = evidence.get("pawns") or evidence.get("named_pawns")
    may_be_grouped = evidence.get("grouped") and not in_pawns and "pawns" not in others
    if evidence.get("mixed") or (may_be_grouped and (others or groups[0].pooled["grouped"] >= HANDFUL)):
        doubt = "some scores look like centipawns and some like pawns, or like numbers with a thousands separator"
        raise DataError(f"{path}: {doubt}. {_MARK_ADVICE}")

    small, pooled = evidence.get("fractions", 0) + evidence.get("signs", 0), groups[0].pooled
    is_explained = in_pawns or evidence.get("cp") or evidence.get("grouped") or (others and small < ENOUGH_ROWS)
    if small and not is_explained and pooled["fractions"] + pooled["signs"] >= HANDFUL:
        doubt = "-1 and 1, so they may be normalised, by a scale that is not known"
        if not pooled["negative"]:
            doubt = "0 and 1, so they may be win probabilities, which are not read"
        raise DataError(f"{path}: all scores lie between {doubt}. {_UNIT_ADVICE}")

    in_centipawns = evidence.get("cp") or evidence.get("named_cp")
    if (evidence.get("unclear") and not in_pawns) or (in_centipawns and (in_pawns or evidence.get("fractions"))):
        raise DataError(f"{path}: the scores could be centipawns or pawns. {_UNIT_ADVICE}")


def _settle_unit(path: str, evidence: Evidence, groups: Sequence[_FileGroup]) -> str:
    _check_own_scores(path, evidence, groups)
    if shown := _shown_unit(evidence):
        return shown
    others = dict(_nearest_units(groups))
    if any(evidence.get(key) for key in ("pawns", "fractions", "grouped")):
        if "cp" not in _nearest_units(groups[:2]):
            return "pawns"
        others.setdefault("pawns", path)
    elif evidence.get("few_large", 0) > 2:
        if "pawns" not in _nearest_units(groups[:2]):
            return "cp"
        others.setdefault("cp", path)
    if len(others) > 1 and evidence.get("scores"):
        cause = f"the file has too few scores to tell their unit, and {_disagreement(others)}"
        raise DataError(f"{path}: {cause}. {_UNIT_ADVICE}, or {_SPLIT_ADVICE}")
    return next(iter(others), "pawns" if groups[0].pooled["fractions"] else "cp")


def _zeros_look_drawn(evidence: Counter[str]) -> bool:
    """Return whether scores favour the winner where the result is 1, but are about level where it is 0."""
    if min(evidence["scored_zeros"], evidence["scored_ones"]) < 2 * ENOUGH_ROWS:
        return False
    ones_are_ahead = evidence["ones_ahead"] > 0.7 * evidence["scored_ones"]
    return ones_are_ahead and evidence["zeros_behind"] < 0.55 * evidence["scored_zeros"]


def _settle_coding(path: str, evidence: Evidence, groups: Sequence[_FileGroup]) -> str:
    if shown := _shown_coding(evidence):
        return shown
    if not (evidence.get("bare_0_or_1") or evidence.get("pointed_0_or_1")):
        return "unit"
    others = next((group.codings for group in groups if group.codings), {})
    doubt = f"{path}: every result is 0 or 1, so a 0 could be a loss or a draw, and a 1 a win or a draw"
    if len(others) > 1:
        raise DataError(f"{doubt}; {_disagreement(others)}. {_CODING_ADVICE}, or {_SPLIT_ADVICE}")
    if others:
        return next(iter(others))
    if groups[0].pooled["bare_0_or_1"] >= ENOUGH_ROWS or _zeros_look_drawn(groups[0].pooled):
        raise DataError(f"{doubt}. {_CODING_ADVICE}")
    return "unit"


def _mates_are_flags(path: str, groups: Sequence[_FileGroup]) -> bool:
    """Return whether the mate column holds only 0 and 1, and so flags the score beside it as a mate score."""
    pooled = groups[0].pooled
    if any(group.pooled["mate_distances"] for group in groups) or not pooled["mate_ones"]:
        return False
    if pooled["mate_zeros"] and not pooled["scored_mate_ones"]:
        cause = "the mate column holds only 0 and 1, so it may be a flag that does not say who mates"
        raise DataError(f"{path}: {cause}. Leave it out with {option('columns')}")
    return bool(pooled["scored_mate_ones"])


def settle_tables(files: Sequence[DataFile], sources: Sequence[int], peers: Sequence[DataFile]) -> list[DataFile]:
    """Infer the units and codings that are open. `sources` has each file's source; `peers` only add evidence."""

    def group_keys(file: DataFile, source: int) -> list[Hashable]:
        """Return the groups, closest first: the source's files of this layout, the source, and the layout anywhere."""
        layout = file.format, repr(file.scan.layout)
        return [(source, layout), source, layout]

    groups: defaultdict[Hashable, _FileGroup] = defaultdict(_FileGroup)
    numbered = [*zip(files, sources, strict=True), *((peer, -1) for peer in peers)]
    keys = [group_keys(file, source) if file.scan.evidence else [] for file, source in numbered]
    for (file, _), own_keys in zip(numbered, keys, strict=True):
        for key in own_keys:
            groups[key].add(file)

    settled = []
    for file, own_keys in zip(files, keys, strict=False):
        labels, evidence = file.labels, file.scan.evidence
        around = [groups[key] for key in own_keys] or [_FileGroup()]
        labels = replace(
            labels,
            pawn_units=labels.pawn_units or _UNITS[_settle_unit(file.path, evidence, around)],
            result_coding=labels.result_coding or _settle_coding(file.path, evidence, around),
            mates_are_flags=_mates_are_flags(file.path, around),
        )
        settled.append(file if labels == file.labels else replace(file, labels=labels))
    return settled


def disagreements(files: Sequence[DataFile], sources: Sequence[int]) -> Iterator[str]:
    """Name the files of one source that each show a convention of their own. The labels must still be open."""
    found: defaultdict[tuple[int, str], Examples] = defaultdict(dict)
    for file, source in zip(files, sources, strict=True):
        for name, shown_by in (("pawn_units", _shown_unit), ("result_coding", _shown_coding)):
            if not getattr(file.labels, name) and (shown := shown_by(file.scan.evidence)):
                found[source, name].setdefault(shown, file.path)
    for examples in found.values():
        if len(examples) > 1:
            yield f"{_disagreement(examples)}; each file shows its own beyond doubt, and is read by it"
