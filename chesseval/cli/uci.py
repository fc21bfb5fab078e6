"""`chesseval uci`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.options import NET_HELP, add_trust
from chesseval.errors import NetError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help=NET_HELP)
    add_trust(parser)


def run(args: Namespace) -> None:
    from chesseval.play.uci import Session

    if not Path(args.net).exists():
        raise NetError(f"{args.net}: no such net")
    Session(args.net, sys.stdout, args.trust_code).run(sys.stdin)
