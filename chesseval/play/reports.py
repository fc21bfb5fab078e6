"""The report of a match, in words."""

import math
from typing import Any

_UNEVENNESS = 0.1
LOPSIDED_ELO = 200


def by_elo(report: dict[str, Any]) -> float:
    """Return a sorting key that puts the strongest first, and those without a rating last."""
    return math.inf if report["elo"] is None else -report["elo"]


def is_even(elo: float, low: float, high: float) -> bool:
    """Return whether an interval reaches about as far on both sides."""
    return abs(high + low - 2 * elo) <= _UNEVENNESS * (high - low)


def elo_in_words(elo: float, low: float, high: float) -> str:
    if is_even(elo, low, high) and abs(elo) < LOPSIDED_ELO:
        return f"Elo {elo:+.1f} +- {(high - low) / 2:.1f}"
    if elo in (low, high):  # A clean sweep bounds the Elo on one side only.
        return f"Elo {low:+.0f} or more" if elo == high else f"Elo {high:+.0f} or less"
    return f"Elo {elo:+.0f}, between {low:+.0f} and {high:+.0f}"


def effort_in_words(side: dict[str, Any]) -> str:
    speed = (
        "no speed reported" if side["nodes_per_second"] is None else f"{side['nodes_per_second']:,.0f} nodes a second"
    )
    return f"{speed}, " + ("no depth reported" if side["depth"] is None else f"depth {side['depth']:.1f}")


def in_words(report: dict[str, Any]) -> str:
    counts = "+{wins} ={draws} -{losses}, {score:.1%}".format(**report)
    if report["forfeits"]:
        counts += "; forfeits, which are not rated: {A[forfeits]} by A, {B[forfeits]} by B".format(**report["sides"])
    if report["elo"] is None:
        return f"no rating, since forfeits decide it  ({counts})"
    return f"{elo_in_words(report['elo'], report['elo_low'], report['elo_high'])}  ({counts})"


def sprt_in_words(report: dict[str, Any]) -> str:
    sprt = report["sprt"]
    low, high = sprt["bounds"]
    undecided = f"neither yet, of about {sprt['expected_games']:,} games"
    if report["elo"] is None:
        undecided = "neither, since forfeits decide it"
    return f"SPRT: LLR {sprt['llr']:.2f} in ({low:.2f}, {high:.2f}); accepted: {sprt['accepted'] or undecided}"
