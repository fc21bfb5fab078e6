"""`chesseval improve`: `datagen`, `train` and `match` in turn. Each of those knows how to go on where it stopped."""

import json
import logging
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chesseval.cli import datagen, match
from chesseval.cli.options import add_games, engine_options, limit_of
from chesseval.config.checks import within
from chesseval.errors import ConfigError, EngineError

if TYPE_CHECKING:
    from chesseval.play.lineage import Generation, Lineage

log = logging.getLogger(__name__)

TRAINING = "loss.result_weight=0.5", "train.epochs=5"
OWN_KEYS = ("run_dir", "resume", "init_from", "data.train")
SEEDS = 100_000  # of generations, for each --seed
TOTAL_GAMES = 1000
TOTAL_PLIES = 2  # after a book's openings, so that the match for the total repeats no game of an SPRT


def arguments(parser: ArgumentParser) -> None:
    text = f"for `train`, such as model.hidden=256 (default: {' '.join(TRAINING)})"
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help=text)
    text = "a UCI engine, or a net for the built-in one (default: a random net)"
    parser.add_argument("--engine", metavar="PATH_OR_NET", help=text)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="run again to go on")
    text = "a UCI engine's first net, to play with and to train on from (default: its own, and random weights)"
    parser.add_argument("--net", metavar="FILE", help=text)
    text = "the UCI option that takes a net's path (default: EvalFile)"
    parser.add_argument("--net-option", default="EvalFile", metavar="NAME", help=text)
    parser.add_argument("--generations", type=int, default=3, metavar="N", help="that DIR is to hold (default: 3)")
    parser.add_argument("--positions", type=int, default=200_000, metavar="N", help="in each (default: 200000)")
    parser.add_argument("--games", type=int, help="the most in one SPRT; a net that has not passed by then is not kept")
    text = f"that each kept net plays against the first, for the total (default: {TOTAL_GAMES}, or --games if fewer)"
    parser.add_argument("--total-games", type=int, metavar="N", help=text)
    parser.add_argument("--json", action="store_true")
    match.add_sprt(parser)
    add_games(parser, default_nodes=1000, default_seed=None)
    parser.set_defaults(sprt=[0, 10])


class _Stopped(Exception):
    """By Ctrl-C."""


def _absolute(path: str | None) -> str | None:
    return path and str(Path(path).expanduser().absolute())


def _quoted(path: Path | str) -> str:
    from chesseval.cli.hydra_config import tidy

    return tidy(f"run_dir={path}").partition("=")[2]


class _Improvement:
    def __init__(self, args: Namespace, lineage: "Lineage", program: str | None) -> None:
        self._args, self._lineage, self._program = args, lineage, program

    def _train(self, run: Path, *overrides: str) -> None:
        from chesseval.cli.hydra_config import compose_values
        from chesseval.training.inherit import inherited
        from chesseval.training.run import train
        from chesseval.training.run_folder import RunFolder

        folder = RunFolder(run)
        if folder.summary.exists() and json.loads(folder.summary.read_bytes())["ending"] != "interrupted":
            return
        given = [f"resume={run}"] if folder.config.exists() else [*overrides, f"run_dir={run}"]
        given += ["trust_code=true"] * self._args.trust_code
        if (summary := train(inherited(*compose_values(given)))) and summary["ending"] == "interrupted":
            raise _Stopped

    def _net(self, number: int) -> str | None:
        """The engine's file of a generation. None stands for a UCI engine's own net."""
        args, run = self._args, self._lineage.home(number) / "run"
        if not number and args.engine:
            return _absolute(args.net if self._program else args.engine)
        summary = json.loads((run / "summary.json").read_bytes())
        if not summary["net"]:
            raise ConfigError(f"{run} has no file for an engine: {summary.get('export_error', 'it has a class')}")
        return str(run / summary["net"])

    def _player(self, number: int) -> tuple[str, list[str]]:
        net = self._net(number)
        return (self._program, [f"{self._args.net_option}={net}"] * bool(net)) if self._program else (str(net), [])

    def _with(self, number: int, **changes: Any) -> Namespace:
        return Namespace(**vars(self._args) | {"seed": self._lineage.seed * SEEDS + number} | changes)

    def _generate(self, number: int) -> None:
        args, (engine, options) = self._args, self._player(self._lineage.best)
        fixed = {"to": "viri", "filter": None, "relabel": None, "shard_size": 20_000}
        # A weak net scores every position as a draw, and it is from results that it learns.
        chosen = {"engine": engine, "option": args.option + options, "draw_cp": args.draw_cp or 0}
        if (
            datagen.fill(self._with(number, out=self._lineage.home(number) / "games", **fixed, **chosen))
            < args.positions
        ):
            raise _Stopped

    def _learn(self, number: int) -> None:
        """From all the games that the best net has played, starting with its weights."""
        lineage, best = self._lineage, self._lineage.best
        games = ",".join(_quoted(lineage.home(each) / "games") for each in range(best + 1, number + 1))
        start = lineage.home(best) / "run" if best or not self._args.engine else self._net(0)
        # These labels' point of view is known, and a weak net's can look like the other one.
        given = [f"seed={self._with(number).seed}", "data.check=false", *TRAINING, *self._args.overrides]
        given.append(f"data.train=[{games}]")
        self._train(lineage.home(number) / "run", *given, *[f"init_from={start}"] * bool(start))

    def _test(self, number: int) -> "Generation":
        from chesseval.play.lineage import Generation

        args = self._with(number, pgn=None, state=self._lineage.home(number) / "match.json")
        report = self._play(args, number, self._lineage.best)
        return Generation(report["sprt"]["accepted"] == "H1", report["games"], report["elo"], report["elo_error"])

    def _play(self, args: Namespace, first: int, second: int) -> dict[str, Any]:
        (report,) = match.contest(args, [self._player(first), self._player(second)], [(0, 1)])
        if report["elo"] is None:
            advice = f"mend the engine or lengthen its limit, remove {args.state}, and run the command again"
            raise EngineError(f"generation {first}: {match.in_words(report)}; {advice}")
        if not (args.sprt and report["sprt"]["accepted"]) and report["games"] < (args.games or float("inf")):
            raise _Stopped
        return report

    def _measure_total(self) -> None:
        args, lineage = self._args, self._lineage
        if lineage.lacks_total:
            log.info("generation %s: playing against the first net", lineage.best)
            games = args.total_games or min(args.games or TOTAL_GAMES, TOTAL_GAMES)
            plies = args.random_plies or (TOTAL_PLIES if args.book else None)
            fixed = {"sprt": None, "games": games, "random_plies": plies, "pgn": None}
            total = self._with(lineage.best + SEEDS // 2, state=lineage.home(lineage.best) / "total.json", **fixed)
            report = self._play(total, lineage.best, 0)
            lineage.set_total(report["elo"], report["elo_error"])

    def run(self) -> None:
        args, lineage = self._args, self._lineage
        if not args.engine:
            blank = "train.steps=0", "stages=[]", "train.dashboard=false"
            self._train(lineage.home(0) / "run", f"seed={lineage.seed}", *args.overrides, *blank)
        self._measure_total()
        while (number := len(lineage.generations) + 1) <= args.generations:
            log.info("generation %s: playing", number)
            self._generate(number)
            log.info("generation %s: training", number)
            self._learn(number)
            log.info("generation %s: testing", number)
            lineage.add(self._test(number))
            self._measure_total()
            log.info("%s", _in_words(lineage.table()[-1]))

    def report(self) -> dict[str, Any]:
        best = self._lineage.best
        return {"generations": self._lineage.table(), "best": self._net(best) if best else None}


def _in_words(row: dict[str, Any]) -> str:
    text = f"generation {row['generation']}: {'kept' if row['kept'] else 'not kept'} after {row['games']:,} games"
    if row["total_elo"] is None:
        return text
    return text + "; the best net so far is {total_elo:+.0f} +- {total_error:.0f} Elo over the first".format(**row)


def _check(args: Namespace, program: str | None) -> None:
    """All that would otherwise fail only after the first games."""
    from chesseval.cli.hydra_config import compose_values, key_of
    from chesseval.play.uci_player import UciPlayer
    from chesseval.training.inherit import inherited
    from chesseval.training.resume import first_weights

    within("--generations", args.generations, 1, SEEDS // 2 - 1)
    within("--total-games", args.total_games, 1)
    within("--positions", args.positions, 1)
    limit_of(args)
    match.settings_of(Namespace(**vars(args) | {"seed": args.seed or 0}), match.sprt_of(args))
    if taken := [key for key in map(key_of, args.overrides) if key in OWN_KEYS]:
        raise ConfigError(f"improve sets {taken[0]} itself")
    if args.net and not program:
        raise ConfigError("--net is for a UCI engine; give a net for the built-in one as --engine")
    start = args.net if program else args.engine
    given = [*TRAINING, *args.overrides, *[f"init_from={start}"] * bool(start), *["trust_code=true"] * args.trust_code]
    first_weights(inherited(*compose_values(given)))[0].require_description()
    if program:
        with closing(UciPlayer(program, engine_options(args.option), args.timeout)) as player:
            player.require_option(args.net_option)


def run(args: Namespace) -> None:
    from chesseval.play.lineage import Lineage
    from chesseval.play.pool import program_of
    from chesseval.storage.writing import claimed

    program, folder = args.engine and program_of(args.engine), args.out.expanduser().absolute()
    _check(args, program)
    with claimed(folder):
        lineage = Lineage(folder, {"engine": program or _absolute(args.engine), "net": _absolute(args.net)}, args.seed)
        improvement = _Improvement(args, lineage, program)
        try:
            improvement.run()
        except _Stopped:
            log.warning("stopped; the same improve command goes on")
        report = improvement.report()
    lines = [*map(_in_words, report["generations"]), f"the best net: {report['best'] or 'still the first'}"]
    print(json.dumps(report) if args.json else "\n".join(lines))
