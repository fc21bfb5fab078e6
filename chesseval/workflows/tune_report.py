"""What `tune` leaves for its user: the table, the plot and the experiment file."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import yaml

from chesseval.config.run import Config
from chesseval.play.elo import Z_95
from chesseval.play.reports import elo_in_words
from chesseval.training.dashboard.figures import elo_intervals

USUAL_SEED_SPREAD = 15  # Elo, as engines' authors report it

Row = dict[str, Any]


def seed_spread(twins: Sequence[Row]) -> float:
    """Estimate the Elo by which two seeds differ: what is left of the twins' differences beyond their games' noise."""
    played = [row for row in twins if row["games"]]
    excess = sum(row["elo"] ** 2 - ((row["elo_high"] - row["elo_low"]) / 2 / Z_95) ** 2 for row in played)
    return max(math.sqrt(max(excess, 0) / max(len(played), 1)), USUAL_SEED_SPREAD)


def mark_seed_spread(report: dict[str, Any]) -> None:
    """Say of each row whether another seed could have made its difference. A twin's row has no verdict."""
    spread = report["seed_spread_elo"] = seed_spread([row for row in report["trials"] if not row["verdict"]])
    for row in (*report["trials"], *report["confirmed"]):
        row["within_seed_spread"] = bool(row["games"]) and abs(row["elo"]) <= spread


def plot(report: dict[str, Any]) -> bytes | None:
    rows = [(f"{row['round']}: {row['change']}", row, row["verdict"] == "kept") for row in report["trials"]]
    rows += [(f"the best net against {row['against']}", row, True) for row in report["confirmed"]]
    shown = [(text, row["elo"], row["elo_low"], row["elo_high"], kept) for text, row, kept in rows if row["games"]]
    return elo_intervals(shown, report["seed_spread_elo"]) if shown else None


def _elo(row: Row) -> str:
    if not row["games"]:
        return "no games"
    return f"{elo_in_words(row['elo'], row['elo_low'], row['elo_high'])} in {row['games']:,} games"


def _remarks(row: Row) -> str:
    remarks = [row.get("verdict"), "within the spread of seeds" if row["within_seed_spread"] else None]
    return "; ".join(filter(None, remarks))


def in_lines(report: dict[str, Any]) -> Iterator[str]:
    shown = None
    width = max((len(row["change"]) for row in report["trials"]), default=0)
    for row in report["trials"]:
        if shown != row["round"]:
            shown = row["round"]
            title = "the final" if str(shown).endswith("-final") else f"round {shown}"
            yield f"{title}, against {row['against']}:"
        loss = "-" if row["loss"] is None else f"{row['loss']:.6f}"
        yield f"  {row['change']:<{width}}  loss {loss:<8}  {_elo(row):<44}{_remarks(row)}".rstrip()
    yield f"Intervals are at 95%. Two seeds differ by about {report['seed_spread_elo']:.0f} Elo."
    if report["net"]:
        changes = " ".join(f"{key}={value}" for key, value in report["changes"].items()) or "no change"
        yield f"the best net: {report['net']}, {report['architecture']}, with {changes}"
    for row in report["confirmed"]:
        yield f"in fresh games against {row['against']}: {'; '.join(filter(None, [_elo(row), _remarks(row)]))}"


def _changed(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    changed = {key: value for key, value in values.items() if value != defaults[key]}
    groups = {
        key: _changed(value, defaults[key])
        for key, value in changed.items()
        if isinstance(value, dict) and defaults[key]
    }
    return changed | groups


def _uninterpolated(value: Any) -> Any:
    """Hydra would read ${...} in a path as a reference."""
    if isinstance(value, dict):
        return {key: _uninterpolated(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_uninterpolated, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def experiment_file(config: Config) -> str:
    """Return the keys that differ from the defaults, as one of Hydra's experiments."""
    values = asdict(config) | {"model": config.model.stored(), "trust_code": False}
    changed = _changed(values, asdict(Config()))
    changed["model"] = changed.get("model", {}) | {"hidden": config.model.hidden}
    lines = [
        "# @package _global_",
        "# The run that `chesseval tune` chose. Give --config-dir FOLDER +experiment=tuned.",
    ]
    lines += ["# Add init_from=null to train from random weights."] if config.init_from else []
    return "\n".join([*lines, yaml.safe_dump(_uninterpolated(changed), sort_keys=False)])
