"""Dropping rows, with a count for each reason."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from chesseval.board.positions import Marker, Positions
from chesseval.board.quiet import checks_and_tactics
from chesseval.config.data import Filter
from chesseval.runtime.jit import Array

DISAGREEMENT_SCALE = 400


def broken_rules(positions: Positions, rules: Filter) -> Iterator[tuple[str, Array]]:
    """Yield each active rule with a mask of the rows that break it. A row that lacks what a rule tests passes."""
    if rules.drop_unlabelled:
        yield "unlabelled", np.isnan(positions.cp) & np.isnan(positions.result)
    if rules.drop_markers:
        markers = positions.marker.copy()  # a contiguous copy compares faster
        for marker in (Marker.NO_SCORE, Marker.PLACEHOLDER, Marker.SIDELINE, Marker.BOUND):
            yield marker.name.lower(), markers == marker.value
    if rules.drop_mates:
        yield "mate", positions.is_mate
    if rules.drop_in_check or rules.drop_tactical:
        checks, tactical = checks_and_tactics(positions.boards)
        if rules.drop_in_check:
            yield "in_check", checks
        if rules.drop_tactical:
            yield "tactical", tactical
    for name in ("ply", "cp", "pieces"):
        low, high = getattr(rules, f"min_{name}"), getattr(rules, f"max_{name}")
        if low is not None or high is not None:
            values = getattr(positions, name)
            outside = (values < (-np.inf if low is None else low)) | (values > (np.inf if high is None else high))
            yield f"{name}_range", outside & (values >= 0) if name == "ply" else outside
    if rules.max_abs_cp is not None:
        yield "abs_cp", np.abs(positions.cp) > rules.max_abs_cp
    if rules.max_disagreement is not None:
        expected = 0.5 + np.tanh(positions.cp / (2 * DISAGREEMENT_SCALE)) / 2
        yield "disagreement", np.abs(expected - positions.result) > rules.max_disagreement


def idle_rules(positions: Positions, rules: Filter) -> dict[str, str]:
    """Map each active rule that tests something that none of these rows has to the name of what is lacking."""
    present = {
        "move numbers": (positions.fullmove > 0, ("min_ply", "max_ply")),
        "moves": (positions.move > 0, ("drop_tactical",)),
        "scores": (~np.isnan(positions.cp), ("min_cp", "max_cp", "max_abs_cp")),
        "scores with results": (~np.isnan(positions.cp + positions.result), ("max_disagreement", "skip_disagreeing")),
    }
    in_force = {name for name, value in vars(rules).items() if value != getattr(Filter(), name)}
    lacking = ((what, names) for what, (has, names) in present.items() if len(has) and not has.any())
    return {name: what for what, names in lacking for name in names if name in in_force}


def kept_rows(positions: Positions, rules: Filter, dropped: Counter[str]) -> Array:
    """Return a mask of the rows that pass, random skipping aside. `dropped` counts each row's first failure."""
    keep = np.ones(len(positions), bool)
    for reason, broken in broken_rules(positions, rules):
        dropped[reason] += int(np.count_nonzero(keep & broken))
        keep &= ~broken
    return keep


def describe_drops(dropped: Counter[str]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in dropped.items() if count) or "none"
