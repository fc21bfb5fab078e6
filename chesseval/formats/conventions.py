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

HANDFUL = 30  # so many scores within a pawn can be chance

Evidence = Mapping[str, Any]
Witnesses = dict[Any, str]  # for each convention that some files show, the first of those files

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


def likeness(file: DataFile) -> tuple[str, str, Labels]:
    """Equal for files that are read in the same way."""
    return file.format, repr(file.scan.layout), file.labels


def _shown_unit(signs: Evidence) -> str | None:
    """cp or pawns, if the file's own rows or its header leave no doubt."""
    shown = {unit for unit in _UNITS if signs.get(f"named_{unit}")}
    if signs.get("cp"):
        shown.add("cp")
    if signs.get("pawns", 0) >= HANDFUL:
        shown.add("pawns")
    return shown.pop() if len(shown) == 1 else None


def _shown_coding(signs: Evidence) -> str | None:
    best = max(TELLING_RESULT, key=lambda coding: signs.get(coding, 0))
    return best if signs.get(best) else None


def _disagreement(witnesses: Witnesses) -> str:
    return ", but ".join(f"{path} has {_IN_WORDS[convention]}" for convention, path in witnesses.items())


class _Circle:
    """Files that may be expected to share their conventions."""

    def __init__(self) -> None:
        self.pooled: Counter[str] = Counter()
        self.units: Witnesses = {}
        self.codings: Witnesses = {}

    def add(self, file: DataFile) -> None:
        signs = file.scan.evidence
        self.pooled.update({name: count for name, count in signs.items() if isinstance(count, int)})
        if (unit := _shown_unit(signs)) or signs.get("pawns"):
            self.units.setdefault(unit or "pawns", file.path)
        if coding := _shown_coding(signs):
            self.codings.setdefault(coding, file.path)


def _nearest_units(circles: Sequence[_Circle]) -> Witnesses:
    return next((circle.units for circle in circles if circle.units), {})


def _check_own_scores(path: str, signs: Evidence, circles: Sequence[_Circle]) -> None:
    """Refuse scores that are in neither unit, or in both."""
    others = _nearest_units(circles)
    in_pawns = signs.get("pawns") or signs.get("named_pawns")
    may_be_grouped = signs.get("grouped") and not in_pawns and "pawns" not in others
    if signs.get("mixed") or (may_be_grouped and (others or circles[0].pooled["grouped"] >= HANDFUL)):
        doubt = "some scores look like centipawns and some like pawns, or like numbers with a thousands separator"
        raise DataError(f"{path}: {doubt}. {_MARK_ADVICE}")

    small, pooled = signs.get("fractions", 0) + signs.get("signs", 0), circles[0].pooled
    is_explained = in_pawns or signs.get("cp") or signs.get("grouped") or (others and small < ENOUGH_ROWS)
    if small and not is_explained and pooled["fractions"] + pooled["signs"] >= HANDFUL:
        doubt = "-1 and 1, so they may be normalised, by a scale that is not known"
        if not pooled["negative"]:
            doubt = "0 and 1, so they may be win probabilities, which are not read"
        raise DataError(f"{path}: all scores lie between {doubt}. {_UNIT_ADVICE}")

    in_centipawns = signs.get("cp") or signs.get("named_cp")
    if (signs.get("unclear") and not in_pawns) or (in_centipawns and (in_pawns or signs.get("fractions"))):
        raise DataError(f"{path}: the scores could be centipawns or pawns. {_UNIT_ADVICE}")


def _settle_unit(path: str, signs: Evidence, circles: Sequence[_Circle]) -> str:
    _check_own_scores(path, signs, circles)
    if shown := _shown_unit(signs):
        return shown
    others = dict(_nearest_units(circles))
    if any(signs.get(sign) for sign in ("pawns", "fractions", "grouped")):
        if "cp" not in _nearest_units(circles[:2]):
            return "pawns"
        others.setdefault("pawns", path)
    elif signs.get("few_large", 0) > 2:
        if "pawns" not in _nearest_units(circles[:2]):
            return "cp"
        others.setdefault("cp", path)
    if len(others) > 1 and signs.get("scores"):
        cause = f"the file has too few scores to tell their unit, and {_disagreement(others)}"
        raise DataError(f"{path}: {cause}. {_UNIT_ADVICE}, or {_SPLIT_ADVICE}")
    return next(iter(others), "pawns" if circles[0].pooled["fractions"] else "cp")


def _zeros_look_drawn(signs: Counter[str]) -> bool:
    """Whether the scores go with a result of 1, but are about level beside a result of 0."""
    if min(signs["scored_zeros"], signs["scored_ones"]) < 2 * ENOUGH_ROWS:
        return False
    return signs["ones_ahead"] > 0.7 * signs["scored_ones"] and signs["zeros_behind"] < 0.55 * signs["scored_zeros"]


def _settle_coding(path: str, signs: Evidence, circles: Sequence[_Circle]) -> str:
    if shown := _shown_coding(signs):
        return shown
    if not (signs.get("bare_0_or_1") or signs.get("pointed_0_or_1")):
        return "unit"
    others = next((circle.codings for circle in circles if circle.codings), {})
    doubt = f"{path}: every result is 0 or 1, so a 0 could be a loss or a draw, and a 1 a win or a draw"
    if len(others) > 1:
        raise DataError(f"{doubt}; {_disagreement(others)}. {_CODING_ADVICE}, or {_SPLIT_ADVICE}")
    if others:
        return next(iter(others))
    if circles[0].pooled["bare_0_or_1"] >= ENOUGH_ROWS or _zeros_look_drawn(circles[0].pooled):
        raise DataError(f"{doubt}. {_CODING_ADVICE}")
    return "unit"


def _mates_are_flags(path: str, circles: Sequence[_Circle]) -> bool:
    """Whether a mate column that holds only 0 and 1 says that the score beside it is a mate's."""
    pooled = circles[0].pooled
    if any(circle.pooled["mate_distances"] for circle in circles) or not pooled["mate_ones"]:
        return False
    if pooled["mate_zeros"] and not pooled["scored_mate_ones"]:
        cause = "the mate column holds only 0 and 1, so it may be a flag that does not say who mates"
        raise DataError(f"{path}: {cause}. Leave it out with {option('columns')}")
    return bool(pooled["scored_mate_ones"])


def settle_tables(files: Sequence[DataFile], sources: Sequence[int], peers: Sequence[DataFile]) -> list[DataFile]:
    """Fill in the labels' open units and codings. `sources` has each file's number; `peers` are only consulted."""

    def circle_keys(file: DataFile, source: int) -> list[Hashable]:
        """From the closest to the widest: the source's files of this layout, the source, and that layout anywhere."""
        layout = file.format, repr(file.scan.layout)
        return [(source, layout), source, layout]

    circles: defaultdict[Hashable, _Circle] = defaultdict(_Circle)
    numbered = [*zip(files, sources, strict=True), *((peer, -1) for peer in peers)]
    keys = [circle_keys(file, source) if file.scan.evidence else [] for file, source in numbered]
    for (file, _), own_keys in zip(numbered, keys, strict=True):
        for key in own_keys:
            circles[key].add(file)

    settled = []
    for file, own_keys in zip(files, keys, strict=False):
        labels, signs, around = file.labels, file.scan.evidence, [circles[key] for key in own_keys] or [_Circle()]
        labels = replace(
            labels,
            pawn_units=labels.pawn_units or _UNITS[_settle_unit(file.path, signs, around)],
            result_coding=labels.result_coding or _settle_coding(file.path, signs, around),
            mates_are_flags=_mates_are_flags(file.path, around),
        )
        settled.append(file if labels == file.labels else replace(file, labels=labels))
    return settled


def disagreements(files: Sequence[DataFile], sources: Sequence[int]) -> Iterator[str]:
    """Name the files of one source that each show a convention of their own. The labels must still be open."""
    found: defaultdict[tuple[int, str], Witnesses] = defaultdict(dict)
    for file, source in zip(files, sources, strict=True):
        for name, shown_by in (("pawn_units", _shown_unit), ("result_coding", _shown_coding)):
            if not getattr(file.labels, name) and (shown := shown_by(file.scan.evidence)):
                found[source, name].setdefault(shown, file.path)
    for witnesses in found.values():
        if len(witnesses) > 1:
            yield f"{_disagreement(witnesses)}; each file shows its own beyond doubt, and is read by it"
