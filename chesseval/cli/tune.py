"""`chesseval tune`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.options import add_equal_time, add_games, add_net_option, engine_options, game_settings_of, limit_of
from chesseval.errors import ConfigError

OWN_KEYS = ("run_dir", "resume", "train.dry_run")


def arguments(parser: ArgumentParser) -> None:
    text = "for `train`, such as data.train=games; every key that is given stays as it is"
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help=text)
    text = "in all, with those of an earlier command on DIR (default: 10)"
    parser.add_argument("--minutes", type=float, default=10, metavar="M", help=text)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="run again to go on")
    text = "a UCI engine to play the games in; only what it can load is tried (default: the built-in one)"
    parser.add_argument("--engine", metavar="PATH", help=text)
    add_net_option(parser)
    parser.add_argument("--json", action="store_true")
    add_equal_time(parser)
    parser.set_defaults(win_cp=1000)
    add_games(parser, equal_time=0.0006)


def run(args: Namespace) -> None:
    from chesseval.cli.hydra_config import compose_values, key_of
    from chesseval.config.resolve import with_embedded_width
    from chesseval.play.engine_process import find_program
    from chesseval.training.inherit import inherited
    from chesseval.workflows.arena import Arena
    from chesseval.workflows.tune import TuneSettings, tune
    from chesseval.workflows.tune_report import in_lines

    if taken := [key for key in map(key_of, args.overrides) if key in OWN_KEYS]:
        raise ConfigError(f"tune sets {taken[0]} itself")
    if not (program := args.engine and find_program(args.engine)) and args.engine:
        raise ConfigError(f"{args.engine} is no program that can be run")
    trust = ["trust_code=true"] if args.trust_code else []
    values, keys = compose_values([f"seed={args.seed}", *args.overrides, *trust])
    config = inherited(values if program else with_embedded_width(values, keys), keys)
    arena = Arena(program, args.net_option, engine_options(args.option), limit_of(args), game_settings_of(args))
    named = [key for key in keys if key not in ("seed", "threads", "device", "trust_code")]
    report = tune(TuneSettings(args.out.expanduser().absolute(), args.minutes, arena), config, named)
    print(json.dumps(report) if args.json else "\n".join(in_lines(report)))
