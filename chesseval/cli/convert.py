"""`chesseval convert`."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from chesseval.cli.options import DATA_HELP, add_filter, add_reading, open_corpus, parse_filter


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    text = "ends in .parquet, or in .csv, .txt (bullet's text) or .bf (bulletformat), then perhaps .gz or .zst"
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help=text)
    parser.add_argument("--shuffle", action="store_true", help="over all rows, through files beside the output")
    parser.add_argument("--dedupe", action="store_true", help="keep the first row of each position")
    add_filter(parser)
    parser.add_argument(
        "--split", type=float, default=0.0, metavar="SHARE", help="hold this share out, in NAME.val.ENDING"
    )
    parser.add_argument(
        "--shards", type=int, default=1, metavar="N", help="write N equal files, NAME-00000.ENDING and on"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fill-cp", type=float, metavar="CP", help="the score for rows that have none")
    parser.add_argument("--fill-result", type=float, metavar="RESULT", help="the result for rows that have none")
    parser.add_argument("--drop-incomplete", action="store_true", help="drop rows that lack a score or a result")
    add_reading(parser)


def run(args: Namespace) -> None:
    from chesseval.data.convert import Conversion, convert
    from chesseval.data.filters import describe_drops

    plan = Conversion(**{field.name: getattr(args, field.name) for field in fields(Conversion)})
    plan.names()  # refuses an unknown ending before the data is scanned
    written, dropped = convert(open_corpus(args, args.data, parse_filter(args.filter)), plan)
    logging.getLogger(__name__).info("dropped: %s", describe_drops(dropped))
    for path, rows in written.items():
        print(f"{path}: {rows:,} positions")
