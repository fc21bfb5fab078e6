"""`chesseval improve`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.match import add_sprt, sprt_of
from chesseval.cli.options import add_games, add_net_option, engine_options, game_settings_of, limit_of
from chesseval.config.run import Config
from chesseval.errors import ConfigError

OWN_KEYS = ("run_dir", "resume", "init_from", "data.train", "train.dry_run")
GENERATIONS = 3


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help="for `train`, such as model.hidden=256")
    text = "a UCI engine, or a net for the built-in one (default: a random net)"
    parser.add_argument("--engine", metavar="PATH_OR_NET", help=text)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="run again to go on")
    text = "a UCI engine's first net, to play with and to train on from (default: its own, and random weights)"
    parser.add_argument("--net", metavar="FILE", help=text)
    add_net_option(parser)
    text = f"that DIR is to hold (default: {GENERATIONS}, or as many as --minutes allows)"
    parser.add_argument("--generations", type=int, metavar="N", help=text)
    parser.add_argument("--minutes", type=float, metavar="M", help="end after about so long")
    text = "in each generation (default: a quarter of all those before it, and at least 100000)"
    parser.add_argument("--positions", type=int, metavar="N", help=text)
    parser.add_argument("--games", type=int, help="the most in one SPRT; a net that has not passed by then is not kept")
    text = "that each kept net plays against the first (default: 100 to 1000, by its positions, or --games if fewer)"
    parser.add_argument("--total-games", type=int, metavar="N", help=text)
    parser.add_argument("--json", action="store_true")
    add_sprt(parser)
    add_games(parser, nodes=1000, default_seed=None)
    parser.set_defaults(sprt=[-10, 20])


def run(args: Namespace) -> None:
    from chesseval.cli.hydra_config import compose_values, key_of
    from chesseval.play.pool import program_of
    from chesseval.training.inherit import inherited
    from chesseval.workflows.arena import Arena
    from chesseval.workflows.improve import ImproveSettings, Overrides, improve
    from chesseval.workflows.improve_state import generation_in_words

    def configure(defaults: list[str]) -> Config:
        trust = ["trust_code=true"] if args.trust_code else []
        return inherited(*compose_values([*defaults, *args.overrides, *trust]))

    if taken := [key for key in map(key_of, args.overrides) if key in OWN_KEYS]:
        raise ConfigError(f"improve sets {taken[0]} itself")
    program = args.engine and program_of(args.engine)
    settings = ImproveSettings(
        folder=args.out.expanduser().absolute(),
        engine=args.engine,
        net=args.net,
        arena=Arena(program, args.net_option, engine_options(args.option), limit_of(args), game_settings_of(args)),
        # A weak net scores every position as a draw, and it is from results that it learns.
        self_play_draw_cp=0 if args.no_adjudication else args.draw_cp or 0,
        generations=GENERATIONS if args.generations is None and args.minutes is None else args.generations,
        minutes=args.minutes,
        positions=args.positions,
        sprt=sprt_of(args),
        sprt_games=args.games,
        total_games=args.total_games,
        seed=args.seed,
    )
    report = improve(settings, Overrides(configure, compose_values(args.overrides)[1]))
    lines = [*map(generation_in_words, report["generations"]), f"the best net: {report['best'] or 'still the first'}"]
    print(json.dumps(report) if args.json else "\n".join(lines))
