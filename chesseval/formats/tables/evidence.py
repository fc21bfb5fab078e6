"""Inferring the unit of the scores and the coding of the results from all the rows of a source."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from chesseval.board.positions import MATE_THRESHOLD
from chesseval.errors import DataError
from chesseval.formats.base import Labels
from chesseval.formats.tables.cells import FOR_WHITE, NUMBER, parse_column, parse_result, parse_score
from chesseval.runtime.jit import Array

ENOUGH_ROWS = 100
HANDFUL = 30  # so many scores within a pawn can be chance
_TELLING_RESULT = {"unit": 0.5, "signed": -1, "points": 2}
_DOUBTS = {
    "mixed": "some scores look like centipawns and some like pawns, or like numbers with a thousands separator",
    "probability": "all scores lie between 0 and 1, so they may be win probabilities, which are not read",
    "normalised": "all scores lie between -1 and 1, so they may be normalised, by a scale that is not known",
    "unclear": "the scores could be centipawns or pawns",
}


def option(name: str) -> str:
    return f"data.{name} (--{name.replace('_', '-')})"


def _judge_unit(scores: Array) -> str | None:
    sizes = np.abs(scores[np.abs(scores) < MATE_THRESHOLD])
    broken = sizes != np.rint(sizes)
    large = np.count_nonzero(~broken & (sizes >= 25)) >= np.count_nonzero(sizes) / 4
    if len(sizes) and np.nanmax(np.abs(scores)) <= 1 and (broken.any() or np.ptp(scores[~np.isnan(scores)]) == 2):
        return "fractions" if broken.any() else "signs"
    if not broken.any():
        return "cp" if large and np.count_nonzero(sizes) >= ENOUGH_ROWS else None
    typical = np.median(sizes[broken])
    if typical >= 25:
        return "cp"
    if large:
        return "mixed"
    return "pawns" if typical <= 10 else "unclear"


def weigh_scores(scores: Array, evidence: Counter[str]) -> None:
    if unit := _judge_unit(scores):
        evidence[unit] += int(np.count_nonzero(~np.isnan(scores)))
    evidence["negative"] |= bool((scores < 0).any())


def weigh_results(results: Array, pointed: bool, evidence: Counter[str]) -> None:
    """`pointed`: one of the first `ENOUGH_ROWS` is written with a fraction, as in 1.0."""
    for coding, value in _TELLING_RESULT.items():
        evidence[coding] += int(np.count_nonzero(results == value))
    evidence["unit"] += int(np.count_nonzero((results > 0) & (results < 1) & (results != 0.5)))
    if not pointed:
        evidence["bare_0_or_1"] += int(np.count_nonzero((results == 0) | (results == 1)))


def weigh(cells: pl.DataFrame, decimal: str | None, evidence: Counter[str], pointed: bool = False) -> None:
    """Add what a block's label columns show. `pointed`: results had a fraction that the cells have lost."""
    if "cp" in cells:
        values, kinds = parse_column(cells["cp"], parse_score, decimal)
        weigh_scores(values[kinds != FOR_WHITE], evidence)
    if "result" in cells:
        column = cells["result"]
        values, kinds = parse_column(column, parse_result, None)
        if column.dtype.is_numeric():
            pointed = not column.dtype.is_integer()
        else:
            pointed |= column.head(ENOUGH_ROWS).cast(pl.String).str.contains(r"\d[.,]\d").any()
        weigh_results(values[kinds == NUMBER], pointed, evidence)


def _evident_coding(evidence: dict[str, Any]) -> str | None:
    best = max(_TELLING_RESULT, key=lambda coding: evidence.get(coding, 0))
    return best if evidence.get(best) else None


def _settle_unit(path: str, signs: dict[str, Any], pooled: Counter[str]) -> float:
    seen = {unit for unit in ("cp", "pawns", *_DOUBTS) if signs.get(unit)}
    small = sum(signs.get(key, 0) for key in ("fractions", "signs"))
    if small and not seen and not signs.get("named_pawns"):
        others_tell = (pooled["pawns"] or pooled["cp"]) and small < ENOUGH_ROWS
        if pooled["fractions"] + pooled["signs"] >= HANDFUL and not others_tell:
            seen.add("normalised" if pooled["negative"] else "probability")
    if signs.get("fractions") and not seen & {"normalised", "probability"}:
        seen.add("pawns")
    if "pawns" in seen or signs.get("named_pawns"):
        seen.discard("unclear")
    if not seen:  # whole numbers, few or small
        seen = {unit for unit in ("cp", "pawns") if pooled[unit] or (unit == "pawns" and pooled["fractions"])}
    seen |= {unit for unit in ("cp", "pawns") if signs.get(f"named_{unit}")}
    if seen <= {"cp"} or seen == {"pawns"}:
        return 1 if "pawns" in seen else 100
    doubt = next((doubt for unit, doubt in _DOUBTS.items() if unit in seen), _DOUBTS["unclear"])
    separator = f", and {option('decimal')} to point or comma" if "mixed" in seen else ""
    raise DataError(f"{path}: {doubt}. Set {option('pawn_units')} to 100 for centipawns or 1 for pawns{separator}")


def _settle_coding(path: str, signs: dict[str, Any], pooled: Counter[str]) -> str:
    if coding := _evident_coding(signs):
        return coding
    others = [coding for coding in _TELLING_RESULT if pooled[coding]]
    if len(others) == 1 and signs.get("bare_0_or_1"):
        return others[0]
    if signs.get("bare_0_or_1") and (others or pooled["bare_0_or_1"] >= ENOUGH_ROWS):
        raise DataError(
            f"{path}: every result is 0 or 1, so a 1 could be a win or a draw. Set {option('result_coding')} "
            "to unit (0, 0.5, 1), signed (-1, 0, 1) or points (0, 1, 2)"
        )
    return "unit"


def settle(paths: Sequence[str], evidence: Sequence[dict[str, Any]], labels: Labels) -> list[Labels]:
    """Fill in what `labels` leaves open, for files of one layout. A file that shows nothing follows the others."""
    if labels.pawn_units and labels.result_coding:
        return [labels] * len(paths)
    pooled: Counter[str] = Counter()
    for signs in evidence:
        pooled.update(
            {key: signs.get(key, 0) for key in ("cp", "pawns", "fractions", "signs", "negative", "bare_0_or_1")}
        )
        pooled[_evident_coding(signs) or ""] += 1
    return [
        replace(
            labels,
            pawn_units=labels.pawn_units or _settle_unit(path, signs, pooled),
            result_coding=labels.result_coding or _settle_coding(path, signs, pooled),
        )
        for path, signs in zip(paths, evidence, strict=True)
    ]
