"""`chesseval match`."""

import json
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chesseval.cli.options import add_games, adjudication_of, engine_options, limit_of

if TYPE_CHECKING:
    from chesseval.play.elo import Sprt
    from chesseval.play.match import MatchSettings


def add_match(parser: ArgumentParser) -> None:
    parser.add_argument("--games", type=int, default=200, help="rounded up to whole pairs (default: 200)")
    parser.add_argument("--json", action="store_true")
    add_games(parser, default_nodes=5000)


def settings_of(args: Namespace, sprt: "Sprt | None" = None) -> "MatchSettings":
    from chesseval.play.match import MatchSettings
    from chesseval.play.openings import Openings

    openings = Openings(args.book, args.random_plies, args.seed)
    return MatchSettings(args.games, limit_of(args), openings, args.workers, adjudication_of(args), sprt)


def in_words(report: dict[str, Any]) -> str:
    return "Elo {elo:+.1f} +- {elo_error:.1f}  (+{wins} ={draws} -{losses}, {score:.1%})".format(**report)


def arguments(parser: ArgumentParser) -> None:
    for side in "ab":
        parser.add_argument(side, metavar=side.upper(), help="a net or a UCI engine")
        parser.add_argument(
            f"--option-{side}", action="append", default=[], metavar="NAME=VALUE", help=f"for {side.upper()} alone"
        )
    parser.add_argument("--pgn", type=Path, metavar="FILE", help="append the games to this file")
    parser.add_argument(
        "--sprt", type=float, nargs=2, metavar=("ELO0", "ELO1"), help="stop when one of these is accepted"
    )
    parser.add_argument(
        "--sprt-model", choices=("normalized", "logistic"), default="normalized", help="the unit of --sprt"
    )
    parser.add_argument("--alpha", type=float, default=0.05, help="the SPRT's chance of a false H1")
    parser.add_argument("--beta", type=float, default=0.05, help="the SPRT's chance of a false H0")
    add_match(parser)


def run(args: Namespace) -> None:
    from chesseval.play.elo import Sprt
    from chesseval.play.match import play_match
    from chesseval.play.pool import PlayerPool
    from chesseval.runtime.signals import stop_requests

    settings = settings_of(
        args, Sprt(args.sprt[0], args.sprt[1], args.alpha, args.beta, args.sprt_model) if args.sprt else None
    )
    with ExitStack() as stack:
        a, b = (
            stack.enter_context(
                PlayerPool(spec, engine_options(args.option + options), args.timeout, trust_code=args.trust_code)
            )
            for spec, options in ((args.a, args.option_a), (args.b, args.option_b))
        )
        if a.name == b.name:
            a.name, b.name = f"{a.name} (A)", f"{b.name} (B)"
        pgn = stack.enter_context(args.pgn.open("a", encoding="utf-8")) if args.pgn else None
        report = play_match(a, b, settings, pgn, stack.enter_context(stop_requests()).is_set)
    if args.json:
        print(json.dumps(report))
        return
    print(f"{a.name} against {b.name}: {in_words(report)}")
    print(f"pairs by points for A, 0 to 2: {report['pairs']}; games forfeited: {len(report['forfeits'])}")
    if sprt := report.get("sprt"):
        (low, high), accepted = sprt["bounds"], sprt["accepted"] or "neither yet"
        print(f"SPRT: LLR {sprt['llr']:.2f} in ({low:.2f}, {high:.2f}); accepted: {accepted}")
