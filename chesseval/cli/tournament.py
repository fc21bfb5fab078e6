"""`chesseval tournament`."""

import itertools
import json
import statistics
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from chesseval.cli.match import add_contest, contest, contestant
from chesseval.cli.options import LIMITS
from chesseval.errors import ConfigError
from chesseval.play.reports import by_elo, effort_in_words, sprt_in_words


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("players", metavar="PLAYER", nargs="+", help="a net, a UCI engine, or a sweep's folder")
    text = f"for the Nth PLAYER alone: one of {', '.join(LIMITS)}, or a UCI option; may be repeated"
    parser.add_argument("--player", action="append", nargs=2, default=[], metavar=("N", "NAME=VALUE"), help=text)
    add_contest(parser)


def _runs_in(spec: str) -> list[str]:
    """List a sweep's runs. Any other player stands for itself."""
    runs = sorted(path.parents[1].name for path in Path(spec).expanduser().glob("*/checkpoints/last.pt"))
    return [str(Path(spec, run)) for run in runs] if runs and not Path(spec, "checkpoints").exists() else [spec]


def _totals(place: int, reports: dict[tuple[int, int], dict[str, Any]]) -> dict[str, Any]:
    """Add up one player's games over all pairings, and average its speed and depth."""
    games = points = 0
    sides = []
    for places, report in reports.items():
        if place in places:
            is_a = places[0] == place
            games += report["games"]
            points += report["games"] * (report["score"] if is_a else 1 - report["score"])
            sides.append(report["sides"]["A" if is_a else "B"])
    totals = {"games": games, "forfeits": sum(side["forfeits"] for side in sides), "score": points / max(games, 1)}
    for key in ("nodes_per_second", "depth"):
        known = [side[key] for side in sides if side[key] is not None]
        totals[key] = statistics.fmean(known) if known else None
    return totals | {"nodes": sides[0]["nodes"]}


def run(args: Namespace) -> None:
    from chesseval.play.elo import ratings

    numbers = [str(number) for number in range(1, len(args.players) + 1)]
    if wrong := [number for number, _ in args.player if number not in numbers]:
        raise ConfigError(f"--player takes a player's number, from 1 to {len(numbers)}, not {wrong[0]}")
    players = [
        (spec, [setting for whose, setting in args.player if whose == number])
        for number, given in zip(numbers, args.players, strict=True)
        for spec in _runs_in(given)
    ]
    if len(players) < 2:
        raise ConfigError("a tournament needs two players or more")
    places = list(itertools.combinations(range(len(players)), 2))
    contestants = [contestant(args, spec, settings) for spec, settings in players]
    reports = dict(zip(places, contest(args, contestants, places), strict=True))

    rated = {key: report["rated_pairs"] for key, report in reports.items() if report["elo"] is not None}
    rows = []
    for place, rating in enumerate(ratings(len(players), rated)):
        elo, error = rating or (None, None)
        name, settings = players[place]
        rows.append({"name": name, "elo": elo, "elo_error": error, **_totals(place, reports), "settings": settings})
    rows.sort(key=by_elo)
    if args.json:
        print(json.dumps({"players": rows, "pairings": list(reports.values())}))
        return
    print("Elo with its 95% interval, share of the points, games, player")
    for row in rows:
        shown = "no rating".rjust(16) if row["elo"] is None else "{elo:+7.1f} +- {elo_error:5.1f}".format(**row)
        forfeits = [f"({row['forfeits']} forfeited, which are not rated)"] if row["forfeits"] else []
        print(shown, " {score:6.1%} of {games:,}  {name}".format(**row), *row["settings"], *forfeits)
    for row in rows:
        nodes = f", {row['nodes']:,} nodes a move" if row["nodes"] else ""
        print(f"{row['name']}: {effort_in_words(row)}{nodes}")
    if args.sprt:
        for report in reports.values():
            print(f"{report['a']} against {report['b']}: {sprt_in_words(report)}")
