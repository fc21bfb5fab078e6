"""`chesseval match`, and what `tournament` and `rank` share with it."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chesseval.cli.options import LIMITS, add_equal_time, add_games, engine_options, game_settings_of, limit_of
from chesseval.cli.outputs import GAMES_FILE, Output, check_outputs
from chesseval.errors import ConfigError
from chesseval.play.reports import effort_in_words, in_words, sprt_in_words

if TYPE_CHECKING:
    from chesseval.play.contest import Contestant
    from chesseval.play.elo import Sprt
    from chesseval.play.match import MatchSettings

log = logging.getLogger(__name__)

GAMES = 200


def add_match(parser: ArgumentParser) -> None:
    text = f"for each pairing, rounded up to whole pairs (default: {GAMES}, or until an SPRT is decided)"
    parser.add_argument("--games", type=int, help=text)
    parser.add_argument("--json", action="store_true")
    add_equal_time(parser)
    add_games(parser, nodes=5000)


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
    return game_settings_of(args).for_matches(GAMES if args.games is None and not sprt else args.games, args.seed, sprt)


def contestant(args: Namespace, spec: str, own_settings: list[str]) -> "Contestant":
    """A limit among a player's own settings replaces all the shared ones. The rest are UCI options."""
    from chesseval.play.contest import Contestant

    options = engine_options(own_settings)
    try:
        limits = {name: kind(options.pop(name)) for name, kind in LIMITS.items() if name in options}
    except ValueError as error:
        raise ConfigError(f"a limit for {spec} is no number: {error}") from None
    return Contestant(spec, limit_of(args, limits), engine_options(args.option) | options)


def contest(args: Namespace, players: list["Contestant"], places: list[tuple[int, int]]) -> list[dict[str, Any]]:
    from chesseval.play.contest import play_contest

    settings = settings_of(args, sprt_of(args))
    inputs = [args.book, *(name for player in players for name in (player.spec, *player.options.values()))]
    check_outputs([Output("--pgn", args.pgn, (GAMES_FILE,)), Output("--state", args.state)], inputs)
    reports, stopped = play_contest(players, places, settings, args.state, args.pgn)
    if stopped:
        log.warning("stopped; %s", "the same command goes on" if args.state else "with --state FILE, it could go on")
    return reports


def arguments(parser: ArgumentParser) -> None:
    for side in "ab":
        parser.add_argument(side, metavar=side.upper(), help="a net or a UCI engine")
        text = f"for {side.upper()} alone"
        parser.add_argument(f"--option-{side}", action="append", default=[], metavar="NAME=VALUE", help=text)
        for name in LIMITS:
            flag = f"--{name.replace('_', '-')}-{side}"
            parser.add_argument(flag, metavar=name.upper(), help=f"{text}, in place of the shared limits")
    add_contest(parser)


def run(args: Namespace) -> None:
    players = []
    for side in "ab":
        limits = [f"{name}={value}" for name in LIMITS if (value := getattr(args, f"{name}_{side}")) is not None]
        players.append(contestant(args, getattr(args, side), getattr(args, f"option_{side}") + limits))
    (report,) = contest(args, players, [(0, 1)])
    if args.json:
        print(json.dumps(report))
        return
    print(f"{report['a']} against {report['b']}: {in_words(report)}")
    pairs = ", ".join(f"{count:,}" for count in report["pairs"])
    print(f"pairs of games in which {report['a']} scored 0, 0.5, 1, 1.5 and 2 points: {pairs}")
    print(f"games forfeited: {len(report['forfeits']):,}")
    for side, name in (("A", report["a"]), ("B", report["b"])):
        print(f"{name}: {effort_in_words(report['sides'][side])}")
    if any(player.limit.equal_time for player in players) and all(side["nodes"] for side in report["sides"].values()):
        print("to play these games again: --nodes-a {A[nodes]} --nodes-b {B[nodes]}".format(**report["sides"]))
    if args.sprt:
        print(sprt_in_words(report))
