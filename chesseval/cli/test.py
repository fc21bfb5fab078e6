"""`chesseval test`."""

from argparse import ArgumentParser, Namespace

from chesseval.cli.options import (
    DATA_HELP,
    NET_HELP,
    add_filter,
    add_reading,
    add_trust,
    open_corpus,
    parse_filter,
    print_report,
)
from chesseval.config.checks import build
from chesseval.config.data import Reading
from chesseval.config.run import LossConfig
from chesseval.errors import DataError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help=NET_HELP)
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    parser.add_argument("--quantised", action="store_true", help="the exact integer pass, as in an engine")
    parser.add_argument("--scale", type=float, help="loss.scale (default: the one that the net was trained with)")
    parser.add_argument("--json", action="store_true")
    add_trust(parser)
    add_filter(parser)
    add_reading(parser)


def run(args: Namespace) -> None:
    from chesseval.data.opening import Expectations
    from chesseval.netfile.evaluator import load

    net = load(args.net, args.trust_code)
    trained = net.checkpoint.provenance.get("loss")
    given = {} if args.scale is None else {"scale": args.scale}
    loss = build(LossConfig, (trained if isinstance(trained, dict) else {}) | given)
    usual_units = build(Reading, {"pawn_units": net.checkpoint.provenance.get("assumed_units", {})}).pawn_units
    expected = Expectations(net.checkpoint.architecture.config.own_units, usual_units)
    corpus = open_corpus(args, args.data, parse_filter(args.filter).labelled(), expected=expected)
    report = net.score_blocks(corpus.read_all("testing"), loss, args.quantised)
    if not report["positions"]:
        raise DataError(f"{' '.join(args.data)}: no labelled rows to test on")
    print_report(report | {"scale": loss.scale, "dropped": corpus.dropped.total()}, args.json)
