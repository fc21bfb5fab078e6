"""`chesseval test`."""

import json
from argparse import ArgumentParser, Namespace

from chesseval.cli import options
from chesseval.config.checks import build
from chesseval.config.data import Reading
from chesseval.config.run import LossConfig
from chesseval.errors import ConfigError, DataError

SUITE_NODES = 100_000
CAPTIONS = {
    "positions": "rows with a score or a result",
    "loss": "the loss that the net was trained with; lower is better",
    "cp_loss": "mean squared error against the scores, as expected results from 0 to 1",
    "result_loss": "mean squared error against the games' results",
    "cp_positions": "rows with a score",
    "result_positions": "rows with a result",
    "cp_error": "mean error in centipawns, with scores held within 2,000",
    "correlation": "of the net's scores with the labels; 1 is a perfect fit",
    "fitted_cp_loss": "cp_loss for the best multiple of the scores; compare nets by this",
    "fitted_factor": "that multiple; 1 if the net has the labels' scale",
    "fitted_result_loss": "result_loss for its own best multiple",
    "scale": "centipawns for a logit of 1, in the first three losses",
    "dropped": "rows that were filtered out, or had no label",
}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help=f"{options.NET_HELP}; for a suite, also a UCI engine")
    parser.add_argument(
        "data", metavar="DATA", nargs="+", help=f"labelled positions or EPD suites: {options.DATA_HELP}"
    )
    parser.add_argument("--quantised", action="store_true", help="the exact integer pass, as in an engine")
    parser.add_argument("--scale", type=float, help="loss.scale (default: the one that the net was trained with)")
    parser.add_argument("--json", action="store_true")
    options.add_trust(parser)
    options.add_filter(parser)
    options.add_search(parser, f"for a suite with bm or am; with no limit given, it is --nodes {SUITE_NODES}")
    options.add_reading(parser)


def _solve_suite(args: Namespace, paths: list[str]) -> None:
    from chesseval.cli.score_tables import suite_table
    from chesseval.play.player import Limit
    from chesseval.play.pool import PlayerPool
    from chesseval.play.suite import read_suite, solve

    if args.filter != "none" or args.scale is not None:
        raise ConfigError("--filter and --scale are for losses, and a suite is searched")
    limit = options.search_limit_of(args) or Limit(nodes=SUITE_NODES)
    if not (problems := read_suite(paths, args.skip_bad_rows)):
        raise DataError(f"{' '.join(args.data)}: no EPD row has a move in bm or am, so there is nothing to search for")
    with PlayerPool(args.net, options.engine_options(args.option), limit.timeout, trust_code=args.trust_code) as pool:
        report = solve(pool, problems, limit, args.workers)
    print(json.dumps(report) if args.json else "\n".join(suite_table(report)))


def _measure_losses(args: Namespace) -> None:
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
        raise DataError(f"{' '.join(args.data)}: no labelled rows to test on; `chesseval eval` scores any positions")
    options.print_report(report | {"scale": loss.scale, "dropped": corpus.dropped.total()}, args.json, CAPTIONS)


def run(args: Namespace) -> None:
    from chesseval.formats.registry import holds_positions
    from chesseval.play.suite import is_suite
    from chesseval.storage.paths import expand

    if options.search_limit_of(args) or args.option or is_suite(expand(args.data[0], holds_positions)[0]):
        _solve_suite(args, [path for spec in args.data for path in expand(spec, holds_positions)])
    else:
        _measure_losses(args)
