"""`chesseval datagen`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.options import add_games, add_reading, adjudication_of, engine_options, limit_of, open_corpus
from chesseval.config.data import FILTERS, as_filter
from chesseval.errors import ConfigError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--engine", required=True, metavar="PATH_OR_NET", help="a UCI engine, or a net for the built-in one"
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="run again with the same settings to go on"
    )
    parser.add_argument("--positions", type=int, metavar="N", help="how many the folder is to hold")
    parser.add_argument("--to", default="csv", metavar="FORMAT", help="csv (default), csv.gz, csv.zst or viri")
    parser.add_argument(
        "--shard-size", type=int, default=50_000, metavar="N", help="positions in a file (default: 50000)"
    )
    parser.add_argument("--filter", choices=list(FILTERS), help="default: quiet for self-play to CSV, otherwise none")
    parser.add_argument("--relabel", nargs="+", metavar="DATA", help="score these positions instead of playing games")
    add_games(parser, default_nodes=2000, default_seed=None)
    add_reading(parser)


def fill(args: Namespace) -> int:
    """Returns how many positions the folder holds."""
    from chesseval.play.datagen import generate
    from chesseval.play.relabel import relabel
    from chesseval.play.shards import Recipe, seed_of

    seed = args.seed if args.seed is not None else 0 if args.relabel else seed_of(args.out)
    games = adjudication_of(args), args.book, args.random_plies, seed
    recipe = Recipe(
        args.engine,
        limit_of(args),
        engine_options(args.option),
        *games,
        args.to,
        args.filter,
        trust_code=args.trust_code,
        start=args.start,
    )
    if args.relabel:
        if args.syzygy:
            raise ConfigError("--relabel plays no games; `convert --syzygy` relabels endings")
        corpus = open_corpus(args, args.relabel, as_filter(args.filter))
        return relabel(corpus, recipe, args.out, args.positions, args.shard_size, args.workers)
    if args.positions is None:
        raise ConfigError("say how many positions to make, with --positions")
    return generate(recipe, args.out, args.positions, args.shard_size, args.workers)


def run(args: Namespace) -> None:
    print(f"{args.out}: {fill(args):,} positions")
