"""`chesseval verify`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from chesseval.cli.options import NET_HELP, add_engine_option, add_trust, engine_options
from chesseval.config.checks import build, positive, within
from chesseval.errors import ConfigError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", type=Path, help=NET_HELP)
    text = "a UCI engine that has this net, or can load it"
    parser.add_argument("--engine", metavar="PATH", required=True, help=text)
    text = "the test vectors, and then positions from games (default: 200)"
    parser.add_argument("--positions", type=int, default=200, metavar="N", help=text)
    add_engine_option(parser)
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="for each answer (default: 60)")
    parser.add_argument("--json", action="store_true")
    add_trust(parser)
    group = parser.add_argument_group("the recipe", "each defaults to what the net's preset says")
    text = "the UCI option that loads a net; '' if it is built in (default: EvalFile, if the engine has that)"
    group.add_argument("--net-option", metavar="NAME", help=text)
    group.add_argument("--eval-command", metavar="TEXT", help="what makes the engine print its score (default: eval)")
    text = "its one group is the score (default: the first number); the last line counts"
    group.add_argument("--pattern", metavar="REGEX", help=text)
    text = "what is printed, from raw (for the side to move), white (1 or -1), P, N, B, R and Q (default: raw)"
    group.add_argument("--prints", metavar="FORMULA", help=text)
    group.add_argument("--tolerance", type=float, help="of a printed score (default: its last digit must be right)")


def _show(report: dict[str, Any]) -> None:
    print(f"{report['agree']} of {report['positions']} positions agree")
    for difference in report["differences"]:
        print(f"  the engine has {difference['engine']:g}, not {difference['expected']:g}, in {difference['fen']}")
    if report["advice"]:
        print(": ".join(filter(None, (report["mistake"], report["advice"]))))


def run(args: Namespace) -> int:
    from chesseval.inference.quantised import Quantised
    from chesseval.inference.vectors import MAX_FENS, quiet_fens
    from chesseval.netfile.reading import is_engine_file, open_net
    from chesseval.netfile.writing import default_name, export
    from chesseval.play.engine_process import find_program
    from chesseval.play.verify import VerifyRecipe, recipe_of, verify

    within("--positions", args.positions, 1, MAX_FENS)
    within("--tolerance", args.tolerance, 0)
    positive("--timeout", args.timeout)
    if not (command := find_program(args.engine)):
        raise ConfigError(f"{args.engine} is no program that can be run")
    source = open_net(args.net, args.trust_code)
    net = Quantised.of(source.architecture, source.weights)
    preset = recipe_of(source.architecture.config.family)
    given = {"option": args.net_option, "command": args.eval_command, "pattern": args.pattern}
    given |= {"prints": args.prints, "tolerance": args.tolerance}
    if (reason := preset.pop("impossible", None)) and not args.pattern:
        raise ConfigError(f"{reason}; for a build that prints this one's, give --pattern")
    recipe = build(VerifyRecipe, preset | {key: value for key, value in given.items() if value is not None})

    with TemporaryDirectory() as folder:

        def engine_file() -> Path:
            file = args.net.expanduser().absolute()
            if not is_engine_file(file):
                export(source, file := Path(folder, default_name(source.architecture)), allow_overflow=True)
            return file

        fens = quiet_fens(args.positions)
        report = verify(net, engine_file, command, recipe, fens, engine_options(args.option), args.timeout)
    if args.json:
        print(json.dumps(report))
    else:
        _show(report)
    return int(report["agree"] < report["positions"] or not report["positions"])
