"""The report of a match, in words."""

import math
from typing import Any


def by_elo(report: dict[str, Any]) -> float:
    """Return a sorting key that puts the strongest first, and those without a rating last."""
    return math.inf if report["elo"] is None else -report["elo"]


def in_words(report: dict[str, Any]) -> str:
    counts = "+{wins} ={draws} -{losses}, {score:.1%}".format(**report)
    if report["forfeits"]:
        counts += "; forfeits, which are not rated: {A[forfeits]} by A, {B[forfeits]} by B".format(**report["sides"])
    if report["elo"] is None:
        return f"no rating, since forfeits decide it  ({counts})"
    return f"Elo {report['elo']:+.1f} +- {report['elo_error']:.1f}  ({counts})"


def sprt_in_words(report: dict[str, Any]) -> str:
    sprt = report["sprt"]
    low, high = sprt["bounds"]
    undecided = f"neither yet, of about {sprt['expected_games']:,} games"
    if report["elo"] is None:
        undecided = "neither, since forfeits decide it"
    return f"SPRT: LLR {sprt['llr']:.2f} in ({low:.2f}, {high:.2f}); accepted: {sprt['accepted'] or undecided}"
