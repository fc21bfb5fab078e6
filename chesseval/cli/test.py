"""`chesseval test`."""

from argparse import ArgumentParser, Namespace

from chesseval.cli import options
from chesseval.config.checks import build
from chesseval.config.data import Reading
from chesseval.config.run import LossConfig
from chesseval.errors import DataError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help=options.NET_HELP)
    parser.add_argument("data", metavar="DATA", nargs="+", help=options.DATA_HELP)
    parser.add_argument("--quantised", action="store_true", help="the exact integer pass, as in an engine")
    parser.add_argument("--scale", type=float, help="loss.scale (default: the one that the net was trained with)")
    parser.add_argument("--json", action="store_true")
    options.add_trust(parser)
    options.add_filter(parser)
    options.add_reading(parser)


def run(args: Namespace) -> None:
    from chesseval.data.opening import Expectations
    from chesseval.netfile.evaluator import load

    net = load(args.net, args.trust_code)
    trained = net.checkpoint.provenance.get("loss")
    given = {} if args.scale is None else {"scale": args.scale}
    loss = LossConfig.outside_a_run(**(trained if isinstance(trained, dict) else {}) | given)
    usual_units = build(Reading, {"pawn_units": net.checkpoint.provenance.get("assumed_units", {})}).pawn_units
    expected = Expectations(net.checkpoint.architecture.config.own_units, usual_units)
    corpus = options.open_corpus(args, args.data, options.parse_filter(args.filter).labelled(), expected=expected)
    report = net.score_blocks(corpus.read_all("testing"), loss, args.quantised)
    if not report["positions"]:
        raise DataError(f"{' '.join(args.data)}: no labelled rows to test on")
    options.print_report(report | {"scale": loss.scale, "dropped": corpus.dropped.total()}, args.json)
