"""`chesseval uci`."""

import io
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.options import NET_HELP, add_trust
from chesseval.cli.outputs import LAUNCHER, Output, check_outputs
from chesseval.errors import NetError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help=NET_HELP)
    text = "do not play, but write a program that starts this engine and needs no arguments"
    parser.add_argument("--launcher", type=Path, metavar="PATH", help=text)
    add_trust(parser)


def run(args: Namespace) -> None:
    from chesseval.play.launcher import write_launcher
    from chesseval.play.uci import Session

    if not Path(args.net).exists():
        raise NetError(f"{args.net}: no such net")
    if not args.launcher:
        Session(args.net, sys.stdout, args.trust_code).run(sys.stdin)
        return
    check_outputs([Output("--launcher", args.launcher, (LAUNCHER,))], [args.net])
    Session(args.net, io.StringIO(), args.trust_code).run(["isready"])  # This checks the net, and compiles the search.
    write_launcher(args.launcher, Path(args.net), args.trust_code)
    print(f"give your GUI this program: {args.launcher.absolute()}")
