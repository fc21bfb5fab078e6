"""Evidence of a table's conventions, counted over its rows. `formats.conventions` draws the conclusions."""

from collections import Counter

import numpy as np
import polars as pl

from chesseval.board.positions import MATE_THRESHOLD
from chesseval.formats.tables import cells
from chesseval.runtime.jit import Array

ENOUGH_ROWS = 100
TELLING_RESULT = {"unit": 0.5, "signed": -1, "points": 2}  # the value that only this coding has
EVIDENCE_ROLES = ("cp", "mate", "score_type", "result")


def _judge_unit(scores: Array) -> str | None:
    sizes = np.abs(scores[np.abs(scores) < MATE_THRESHOLD])
    fractional = sizes != np.rint(sizes)
    filled = np.count_nonzero(sizes)
    large = np.count_nonzero(~fractional & (sizes >= 25)) >= filled / 4
    if len(sizes) and np.nanmax(np.abs(scores)) <= 1 and (fractional.any() or np.ptp(scores[~np.isnan(scores)]) == 2):
        return "fractions" if fractional.any() else "signs"
    if not fractional.any():
        if not (large and filled):
            return None
        return "cp" if filled >= ENOUGH_ROWS else "few_large"
    decimals = sizes[fractional]
    typical = np.median(decimals)
    if typical >= 25:
        return "cp"
    if large:
        return "mixed"
    thousandths = np.rint(1000 * decimals.astype(np.float64))
    if decimals.min() > 1 and (thousandths % 10).any() and np.allclose(thousandths, 1000 * decimals, 1e-6):
        return "grouped"  # as 1,234 is, in pawns with a decimal comma or in centipawns with a thousands separator
    return "pawns" if typical <= 10 else "unclear"


def add_label_evidence(scores: Array, results: Array, has_point: bool, evidence: Counter[str]) -> None:
    """Add what the labels show; NaN is absent. `has_point` says that an early result is written like 1.0."""
    if unit := _judge_unit(scores):
        evidence[unit] += int(np.count_nonzero(~np.isnan(scores)))
    evidence["negative"] |= bool((scores < 0).any())

    zeros, ones = results == 0, results == 1
    masks = {coding: results == value for coding, value in TELLING_RESULT.items()}
    masks |= {"unit": (results > 0) & (results < 1), "pointed_0_or_1" if has_point else "bare_0_or_1": zeros | ones}
    scored = ~np.isnan(scores)
    masks |= {"scores": np.abs(scores) > 0, "scored_zeros": zeros & scored, "scored_ones": ones & scored}
    masks |= {"zeros_behind": zeros & (scores < 0), "ones_ahead": ones & (scores > 0)}
    evidence.update({name: int(np.count_nonzero(mask)) for name, mask in masks.items()})


def _add_mate_evidence(moves: Array, scores: Array, evidence: Counter[str]) -> None:
    evidence["mate_distances"] += int(np.count_nonzero((np.abs(moves) > 0) & (moves != 1)))
    evidence["mate_zeros"] += int(np.count_nonzero(moves == 0))
    evidence["mate_ones"] += int(np.count_nonzero(moves == 1))
    evidence["scored_mate_ones"] += int(np.count_nonzero((moves == 1) & (np.abs(scores) > 0)))


def add_evidence(table: pl.DataFrame, decimal: str | None, evidence: Counter[str], has_point: bool = False) -> None:
    """Add what a block's label columns show. `has_point` says that the results had a point that parsing dropped."""
    scores = results = np.full(len(table), np.nan, np.float32)
    if "cp" in table:
        scores, kinds = cells.parse_column(table["cp"], cells.parse_score, decimal)
        scores[kinds == cells.FOR_WHITE] = np.nan
    if "mate" in table:
        moves = cells.parse_mates(table["mate"])[0]
        _add_mate_evidence(moves, scores, evidence)
        scores = np.where(np.abs(moves) > 0, np.nan, scores)
    if "score_type" in table:
        scores = np.where(cells.parse_words(table["score_type"], cells.TYPE_WORDS)[0], np.nan, scores)
    if "result" in table:
        column = table["result"]
        results, kinds = cells.parse_column(column, cells.parse_result, None)
        results[kinds != cells.NUMBER] = np.nan
        if column.dtype.is_numeric():
            has_point = not column.dtype.is_integer()
        else:
            has_point |= column.head(ENOUGH_ROWS).cast(pl.String).str.contains(r"\d[.,]\d").any()
    add_label_evidence(scores, results, has_point, evidence)
