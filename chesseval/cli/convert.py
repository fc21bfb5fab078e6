"""`chesseval convert`."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from chesseval.cli.options import DATA_HELP, add_filter, add_reading, add_trust, open_corpus, parse_filter
from chesseval.cli.outputs import POSITIONS, Output, check_outputs
from chesseval.config.checks import within


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    text = "ends in .parquet, or in .csv, .txt or .bf (bullet's), .vf or .viri, or .binpack, and perhaps .gz or .zst"
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help=text)
    parser.add_argument("--shuffle", action="store_true", help="over all rows, through files beside the output")
    parser.add_argument("--dedupe", action="store_true", help="keep the first row of each position")
    add_filter(parser)
    text = "hold this share out, in NAME.val.ENDING"
    parser.add_argument("--split", type=float, default=0.0, metavar="SHARE", help=text)
    text = "write N equal files, NAME-00000.ENDING and on"
    parser.add_argument("--shards", type=int, default=1, metavar="N", help=text)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fill-cp", type=float, metavar="CP", help="the score for rows that have none")
    parser.add_argument("--fill-result", type=float, metavar="RESULT", help="the result for rows that have none")
    parser.add_argument("--drop-incomplete", action="store_true", help="drop rows that lack a score or a result")
    parser.add_argument("--teacher", metavar="NET", help="store this net's static scores; results are kept")
    text = "the teacher's share of a blend with the stored scores (default: 1)"
    parser.add_argument("--teacher-weight", type=float, default=1.0, metavar="SHARE", help=text)
    parser.add_argument("--syzygy", metavar="DIR", help="relabel endings from these tables")
    add_trust(parser)
    add_reading(parser)


def run(args: Namespace) -> None:
    from chesseval.board.tablebase import Tablebase
    from chesseval.data.convert import Conversion, convert
    from chesseval.data.filters import describe_drops
    from chesseval.data.relabelling import Relabelling

    plan = Conversion(**{field.name: getattr(args, field.name) for field in fields(Conversion)})
    plan.names()  # refuses an unknown ending before the data is scanned
    within("--teacher-weight", args.teacher_weight, 0, 1)
    relabelling = Relabelling(None, args.teacher_weight, Tablebase(args.syzygy) if args.syzygy else None)
    if args.teacher:
        from chesseval.netfile.teacher import Teacher  # it needs torch

        relabelling.teacher = Teacher(args.teacher, args.trust_code)
    corpus = open_corpus(args, args.data, parse_filter(args.filter), relabelling=relabelling)
    outputs = [Output("--out", path, (POSITIONS,)) for part in plan.names() for path in part]
    check_outputs(outputs, [args.teacher, *corpus.local_files])
    written, dropped = convert(corpus, plan)
    logging.getLogger(__name__).info("rows dropped: %s", describe_drops(dropped))
    for path, rows in written.items():
        print(f"{path}: {rows:,} positions")
