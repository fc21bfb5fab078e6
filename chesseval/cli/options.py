"""Flags that several commands share."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from chesseval.config.checks import within
from chesseval.config.data import FILTERS, POVS, RESULT_CODINGS, Filter, Reading, as_filter, as_sources
from chesseval.errors import ConfigError
from chesseval.runtime.machine import usable_cores

if TYPE_CHECKING:
    from chesseval.data.corpus import Corpus
    from chesseval.data.opening import Expectations
    from chesseval.data.relabelling import Relabelling
    from chesseval.play.contest import GameSettings
    from chesseval.play.player import Limit

LIMITS = {"nodes": int, "soft_nodes": int, "depth": int, "movetime": float, "tc": str, "equal_time": float}
NET_HELP = "a run folder, a checkpoint or an exported net"
DATA_HELP = "files, folders, archives, globs or URIs"


def add_reading(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading options", "each defaults to the format's convention, or is inferred")
    text = "such as table, pgn, parquet, binpack or bullet; an unknown name lists them all"
    group.add_argument("--format", help=text)
    group.add_argument("--score-pov", choices=POVS, help="whom the scores are for")
    group.add_argument("--result-pov", choices=POVS, help="whom the results are for")
    group.add_argument("--pawn-units", type=float, metavar="N", help="the stored score of one pawn: 100 for centipawns")
    group.add_argument("--result-coding", choices=RESULT_CODINGS, help="0/0.5/1, -1/0/1 or 0/1/2")
    group.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark; the other groups thousands")
    text = "such as skip,fen,cp,result, or cp:NAME"
    group.add_argument("--columns", type=lambda text: text.split(","), metavar="ROLES", help=text)
    group.add_argument("--max-bytes", type=float, metavar="N", help="read only the first so many bytes of each source")
    group.add_argument("--skip-bad-rows", action="store_true", help="skip and count bad rows instead of stopping")
    text = "read labels as they are, even if they look like another point of view"
    group.add_argument("--no-check", dest="check", action="store_false", help=text)


def add_engine_option(parser: Any) -> None:
    text = "a UCI option; may be repeated"
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help=text)


def add_trust(parser: ArgumentParser) -> None:
    parser.add_argument("--trust-code", action="store_true", help="allow importing the classes that a net names")


def add_filter(parser: ArgumentParser) -> None:
    text = "drop rows: quiet, none, or rules such as quiet,min_ply=16,max_cp=3000 (default: none)"
    parser.add_argument("--filter", nargs="?", const="quiet", default="none", metavar="RULES", help=text)


def parse_filter(text: str) -> Filter:
    values: dict[str, Any] = {}
    for item in text.split(","):
        key, assigned, value = item.partition("=")
        try:
            values |= {key: json.loads(value)} if assigned else vars(as_filter(key))
        except json.JSONDecodeError:
            takes = f"{', '.join(FILTERS)} and key=number, true or false"
            raise ConfigError(f"--filter takes {takes}, not {item}") from None
    return as_filter(values)


def open_corpus(
    args: Namespace,
    paths: list[str],
    rules: Filter | None = None,
    check: bool = True,
    expected: "Expectations | None" = None,
    relabelling: "Relabelling | None" = None,
) -> "Corpus":
    """Unless `check` is off, labels that look like another point of view are refused."""
    from chesseval.data.corpus import Corpus
    from chesseval.data.selection import Selection

    options = {field.name: getattr(args, field.name) for field in fields(Reading)}
    options["check"] = check and args.check
    corpus = Corpus(as_sources(paths, Reading(**options)), expected=expected)
    corpus.announce()
    corpus.check_labels()
    corpus = corpus.select(Selection(rules or Filter(), seed=getattr(args, "seed", None) or 0), relabelling)
    corpus.log_idle_rules()
    return corpus


def add_net_option(parser: ArgumentParser) -> None:
    text = "the UCI option that takes a net's path (default: EvalFile)"
    parser.add_argument("--net-option", default="EvalFile", metavar="NAME", help=text)


def add_search(parser: ArgumentParser, description: str) -> None:
    group = parser.add_argument_group("searching", description)
    group.add_argument("--nodes", type=int, help="nodes for each position")
    group.add_argument("--depth", type=int, help="plies for each position")
    group.add_argument("--movetime", type=float, metavar="SECONDS", help="time for each position")
    add_engine_option(group)
    group.add_argument("--workers", type=int, default=usable_cores(), help="searches at once (default: all cores)")


def search_limit_of(args: Namespace) -> "Limit | None":
    from chesseval.play.player import Limit

    within("--workers", args.workers, 1, 1024)
    given = {name: value for name in ("nodes", "depth", "movetime") if (value := getattr(args, name)) is not None}
    return Limit(**given) if given else None


def add_equal_time(parser: ArgumentParser) -> None:
    text = "measure each player's speed first, and give it the nodes that it searches in this time"
    parser.add_argument("--equal-time", type=float, metavar="SECONDS", help=text)


def add_games(parser: ArgumentParser, default_seed: int | None = 0, **default_limit: float) -> None:
    ((name, value),) = default_limit.items()
    group = parser.add_argument_group("games", f"with no limit given, it is --{name.replace('_', '-')} {value}")
    group.add_argument("--nodes", type=int, help="nodes a move")
    text = "for a net: start no iteration after so many nodes"
    group.add_argument("--soft-nodes", type=int, metavar="N", help=text)
    group.add_argument("--depth", type=int, help="plies a move")
    group.add_argument("--movetime", type=float, metavar="SECONDS", help="time a move")
    group.add_argument("--tc", metavar="BASE+INC", help="a clock, in seconds, such as 8+0.08")
    text = "by how much a clock may be overdrawn (default: 0.05)"
    group.add_argument("--margin", type=float, default=0.05, metavar="SECONDS", help=text)
    text = "when an engine has stalled (default: 60)"
    group.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help=text)
    group.add_argument("--book", metavar="FILE", help="openings, as EPD, FEN or PGN")
    text = "without a book: the usual start, Chess960, or another of its back ranks for each side"
    group.add_argument("--start", choices=("standard", "chess960", "double960"), default="standard", help=text)
    group.add_argument("--syzygy", metavar="DIR", help="end a game once these tables know its result")
    text = "random opening moves (default: 8; with a book, none until it runs out)"
    group.add_argument("--random-plies", type=int, metavar="N", help=text)
    text = f"adjudicate a win beyond this (default: {parser.get_default('win_cp') or 2000}; 0: never)"
    group.add_argument("--win-cp", type=int, metavar="CP", help=text)
    text = "adjudicate a draw within this (default: 10; 0: never)"
    group.add_argument("--draw-cp", type=int, metavar="CP", help=text)
    group.add_argument("--no-adjudication", action="store_true", help="play every game to its end")
    add_engine_option(group)
    group.add_argument("--workers", type=int, default=usable_cores(), help="games at once (default: all cores)")
    text = f"of the openings (default: {'a new one for each folder, which keeps it' if default_seed is None else 0})"
    group.add_argument("--seed", type=int, default=default_seed, help=text)
    add_trust(parser)
    parser.set_defaults(default_limit=default_limit)


def limit_of(args: Namespace, own: dict[str, Any] | None = None) -> "Limit":
    """A player's `own` limits replace all the shared ones."""
    from chesseval.play.player import Limit

    given = {name: value for name in LIMITS if (value := (own or vars(args)).get(name)) is not None}
    if "equal_time" in given and len(given) > 1:
        raise ConfigError("--equal-time chooses the nodes itself, and goes with no other limit")
    if (tc := given.pop("tc", None)) is not None:
        base, _, increment = tc.partition("+")
        try:
            given |= {"clock": float(base), "increment": float(increment or 0)}
        except ValueError:
            raise ConfigError(f"--tc takes seconds, such as 8+0.08, not {tc}") from None
    return Limit(**given or args.default_limit, timeout=args.timeout, margin=args.margin)


def game_settings_of(args: Namespace) -> "GameSettings":
    from chesseval.play.contest import GameSettings
    from chesseval.play.referee import Adjudication

    within("--workers", args.workers, 1, 1024)
    given = {name: value for name in ("win_cp", "draw_cp") if (value := getattr(args, name)) is not None}
    adjudication = Adjudication(**{"win_cp": 0, "draw_cp": 0} if args.no_adjudication else given, syzygy=args.syzygy)
    return GameSettings(adjudication, args.book, args.random_plies, args.start, args.workers, args.trust_code)


def engine_options(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise ConfigError(f"an engine option is NAME=VALUE, not {pair}")
    return dict(pair.split("=", 1) for pair in pairs)


def _shown(value: Any) -> str:
    if type(value) is int:
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else str(value)


def print_report(report: dict[str, Any], as_json: bool, captions: Mapping[str, str] = {}) -> None:
    lines = (f"{key:<22}{_shown(value):<14}{captions.get(key, '')}".rstrip() for key, value in report.items())
    print(json.dumps(report) if as_json else "\n".join(lines))
