"""`chesseval match`, and what `tournament` and `rank` share with it."""

import json
import logging
import math
from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chesseval.cli.options import add_games, adjudication_of, engine_options, limit_of
from chesseval.cli.outputs import GAMES_FILE, Output, check_outputs
from chesseval.errors import ConfigError

if TYPE_CHECKING:
    from chesseval.play.elo import Sprt
    from chesseval.play.match import Entrant, MatchSettings

log = logging.getLogger(__name__)

GAMES = 200
LIMITS = {"nodes": int, "depth": int, "movetime": float, "tc": str}


def add_match(parser: ArgumentParser) -> None:
    text = f"for each pairing, rounded up to whole pairs (default: {GAMES}, or until an SPRT is decided)"
    parser.add_argument("--games", type=int, help=text)
    parser.add_argument("--json", action="store_true")
    add_games(parser, default_nodes=5000)


def add_sprt(parser: ArgumentParser) -> None:
    parser.add_argument("--sprt", type=float, nargs=2, metavar=("ELO0", "ELO1"), help="stop when one is accepted")
    models = ("normalized", "logistic")
    parser.add_argument("--sprt-model", choices=models, default="normalized", help="the unit of --sprt")
    parser.add_argument("--alpha", type=float, default=0.05, help="the SPRT's chance of a false H1")
    parser.add_argument("--beta", type=float, default=0.05, help="the SPRT's chance of a false H0")


def sprt_of(args: Namespace) -> "Sprt | None":
    from chesseval.play.elo import Sprt

    return Sprt(args.sprt[0], args.sprt[1], args.alpha, args.beta, args.sprt_model) if args.sprt else None


def add_contest(parser: ArgumentParser) -> None:
    parser.add_argument("--pgn", type=Path, metavar="FILE", help="append the games to this file")
    parser.add_argument("--state", type=Path, metavar="FILE", help="keep the counts here; the same command goes on")
    add_sprt(parser)
    add_match(parser)


def settings_of(args: Namespace, sprt: "Sprt | None" = None) -> "MatchSettings":
    from chesseval.play.match import MatchSettings
    from chesseval.play.openings import Openings

    openings = Openings.for_matches(args.book, args.random_plies, args.seed, args.start)
    games = GAMES if args.games is None and not sprt else args.games
    return MatchSettings(games, openings, args.workers, adjudication_of(args), sprt)


def _entrant(args: Namespace, spec: str, settings: list[str], stack: ExitStack) -> "Entrant":
    """A limit among a player's own `settings` replaces all the shared ones. The rest are UCI options."""
    from chesseval.play.match import Entrant
    from chesseval.play.pool import PlayerPool

    options = engine_options(settings)
    try:
        own = {name: kind(options.pop(name)) for name, kind in LIMITS.items() if name in options}
    except ValueError as error:
        raise ConfigError(f"a limit for {spec} is no number: {error}") from None
    limit = limit_of(Namespace(**vars(args) | dict.fromkeys(LIMITS) | own) if own else args)
    pool = PlayerPool(spec, engine_options(args.option) | options, args.timeout, trust_code=args.trust_code)
    return Entrant(stack.enter_context(pool), limit)


def contest(args: Namespace, players: list[tuple[str, list[str]]], places: list[tuple[int, int]]) -> list[dict]:
    """A report for each two `places` among the players, who come with their own settings."""
    from chesseval.play.ledger import open_ledger
    from chesseval.play.match import Pairing, play_pairings
    from chesseval.runtime.signals import stop_requests

    settings = settings_of(args, sprt := sprt_of(args))
    named = engine_options(args.option).values(), *(engine_options(own).values() for _, own in players)
    inputs = [args.book, *(spec for spec, _ in players), *(value for values in named for value in values)]
    check_outputs([Output("--pgn", args.pgn, (GAMES_FILE,)), Output("--state", args.state)], inputs)
    with ExitStack() as stack:
        entrants = [_entrant(args, spec, own, stack) for spec, own in players]
        names = Counter(entrant.pool.name for entrant in entrants)
        for place, entrant in enumerate(entrants):
            entrant.pool.name += f" ({'AB'[place] if len(entrants) == 2 else place + 1})" * (
                names[entrant.pool.name] > 1
            )
        pairings = [Pairing(entrants[a], entrants[b]) for a, b in places]
        ledger = stack.enter_context(open_ledger(args.state, args.pgn, pairings, settings))
        if sprt:
            log.info(
                "the SPRT expects to need about %s games", f"{sum(x.expected_games(settings) for x in pairings):,}"
            )
        stop = stack.enter_context(stop_requests())
        play_pairings(pairings, settings, stop.is_set, ledger.record)
        if stop.is_set():
            log.warning(
                "stopped; %s", "the same command goes on" if args.state else "with --state FILE, it could go on"
            )
    return [pairing.report(settings) for pairing in pairings]


def by_elo(report: dict[str, Any]) -> float:
    """A sorting key that puts the strongest first, and those without a rating last."""
    return math.inf if report["elo"] is None else -report["elo"]


def elo_in_words(elo: float | None, error: float | None) -> str:
    return "no rating, since forfeits decide it" if elo is None else f"Elo {elo:+.1f} +- {error:.1f}"


def in_words(report: dict[str, Any]) -> str:
    counts = "+{wins} ={draws} -{losses}, {score:.1%}".format(**report)
    if report["forfeits"]:
        counts += "; forfeits, which are not rated: {A[forfeits]} by A, {B[forfeits]} by B".format(**report["sides"])
    return f"{elo_in_words(report['elo'], report['elo_error'])}  ({counts})"


def sprt_in_words(report: dict[str, Any]) -> str:
    sprt = report["sprt"]
    (low, high), undecided = sprt["bounds"], f"neither yet, of about {sprt['expected_games']:,} games"
    if report["elo"] is None:
        undecided = "neither, since forfeits decide it"
    return f"SPRT: LLR {sprt['llr']:.2f} in ({low:.2f}, {high:.2f}); accepted: {sprt['accepted'] or undecided}"


def arguments(parser: ArgumentParser) -> None:
    for side in "ab":
        parser.add_argument(side, metavar=side.upper(), help="a net or a UCI engine")
        text = f"for {side.upper()} alone"
        parser.add_argument(f"--option-{side}", action="append", default=[], metavar="NAME=VALUE", help=text)
        for name in LIMITS:
            parser.add_argument(f"--{name}-{side}", metavar=name.upper(), help=f"{text}, in place of the shared limits")
    add_contest(parser)


def run(args: Namespace) -> None:
    players = []
    for side in "ab":
        limits = [f"{name}={value}" for name in LIMITS if (value := getattr(args, f"{name}_{side}")) is not None]
        players.append((getattr(args, side), getattr(args, f"option_{side}") + limits))
    (report,) = contest(args, players, [(0, 1)])
    if args.json:
        print(json.dumps(report))
        return
    print(f"{report['a']} against {report['b']}: {in_words(report)}")
    print(f"pairs by points for A, 0 to 2: {report['pairs']}; games forfeited: {len(report['forfeits'])}")
    if args.sprt:
        print(sprt_in_words(report))
