"""`chesseval datagen`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from chesseval.cli.options import add_games, add_reading, engine_options, game_settings_of, limit_of, open_corpus
from chesseval.config.checks import within
from chesseval.config.data import FILTERS, as_filter
from chesseval.errors import ConfigError
from chesseval.runtime.machine import job_ranks


def arguments(parser: ArgumentParser) -> None:
    text = "a UCI engine, or a net for the built-in one"
    parser.add_argument("--engine", required=True, metavar="PATH_OR_NET", help=text)
    text = "a folder, which may be in an object store; run again with the same settings to go on"
    parser.add_argument("--out", required=True, metavar="DIR", help=text)
    parser.add_argument("--positions", type=int, metavar="N", help="how many the folder is to hold")
    parser.add_argument("--minutes", type=float, metavar="M", help="end this command's games after so long")
    parser.add_argument("--to", default="csv", metavar="FORMAT", help="csv (default), csv.gz, csv.zst or viri")
    text = "positions in a file (default: 50000)"
    parser.add_argument("--shard-size", type=int, default=50_000, metavar="N", help=text)
    parser.add_argument("--filter", choices=list(FILTERS), help="default: quiet for self-play to CSV, otherwise none")
    parser.add_argument("--relabel", nargs="+", metavar="DATA", help="score these positions instead of playing games")
    text = "blend each score with the later ones of its game, whose weights fade by this each ply, such as 0.8"
    parser.add_argument("--hindsight", type=float, default=0.0, metavar="DECAY", help=text)
    add_games(parser, nodes=2000, default_seed=None)
    add_reading(parser)
    parser.set_defaults(workers=job_ranks()[2])


def run(args: Namespace) -> None:
    from chesseval.play.contest import Contestant
    from chesseval.play.datagen import generate
    from chesseval.play.relabel import relabel
    from chesseval.play.shards import DatagenSettings, seed_of
    from chesseval.storage.folders import open_folder

    rank, ranks = (0, 1) if args.relabel else job_ranks()[:2]
    folder, seed = open_folder(args.out, *[f"rank-{rank:05d}"] * (ranks > 1)), args.seed
    if seed is None:
        seed = 0 if args.relabel else seed_of(folder)
    player = Contestant(args.engine, limit_of(args), engine_options(args.option))
    recipe = DatagenSettings.of(player, game_settings_of(args), seed, args.to, args.filter)
    recipe = replace(recipe, hindsight=args.hindsight, rank=rank, ranks=ranks)
    if args.relabel:
        if args.hindsight:
            raise ConfigError("--relabel plays no games, so it has no hindsight")
        if args.minutes is not None:
            raise ConfigError("--relabel plays no games; limit it with --positions")
        if args.syzygy:
            raise ConfigError("--relabel plays no games; `convert --syzygy` relabels endings")
        corpus = open_corpus(args, args.relabel, as_filter(args.filter))
        count = relabel(corpus, recipe, folder, args.positions, args.shard_size, args.workers)
    elif args.positions is None and args.minutes is None:
        raise ConfigError("say how many positions to make, with --positions or --minutes")
    else:
        within("--positions", args.positions, ranks)
        share = args.positions and len(range(rank, args.positions, ranks))
        count = generate(recipe, folder, share, args.shard_size, args.workers, args.minutes)
    print(f"{folder}: {count:,} positions")
