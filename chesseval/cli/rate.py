"""`chesseval rate`."""

import json
from argparse import ArgumentParser, Namespace

from chesseval.cli.options import add_games, engine_options, game_settings_of, limit_of
from chesseval.config.checks import within
from chesseval.errors import EngineError

GAMES, MOVETIME = 100, 0.05


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("player", metavar="PLAYER", help="a net or a UCI engine, which --option is for")
    parser.add_argument("--stockfish", default="stockfish", metavar="PATH", help="the opponent (default: stockfish)")
    parser.add_argument("--games", type=int, default=GAMES, help=f"rounded up to whole pairs (default: {GAMES})")
    parser.add_argument("--json", action="store_true")
    add_games(parser, movetime=MOVETIME)


def run(args: Namespace) -> None:
    from chesseval.play.contest import Contestant
    from chesseval.play.engine_process import find_program
    from chesseval.play.rating import rate

    within("--games", args.games, 1)
    opponent = find_program(args.stockfish)
    if not opponent:
        raise EngineError(f"{args.stockfish}: no such program; install Stockfish, or give its path as --stockfish")
    player = Contestant(args.player, limit_of(args), engine_options(args.option))
    # Stockfish has the player's time, but never a limit on nodes or depth, which would weaken its levels.
    its_limit = limit_of(args, {"movetime": args.movetime, "tc": args.tc} if player.limit.timed else args.default_limit)
    report = rate(player, opponent, its_limit, args.games, game_settings_of(args), args.seed)
    if args.json:
        print(json.dumps(report))
        return
    for level in report["levels"]:
        print("against UCI_Elo {elo}: {score:6.1%} of {games:,} games".format(**level))
    print(
        "{player}: {elo:.0f} Elo, between {elo_low:.0f} and {elo_high:.0f}, on the scale of {opponent}".format(**report)
    )
    least, most = report["scale"]
    if not least <= report["elo"] <= most:
        print(f"That scale runs from {least} to {most}, so this rating is extrapolated.")
