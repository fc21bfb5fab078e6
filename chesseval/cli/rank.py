"""`chesseval rank`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.match import add_match, by_elo, in_words, settings_of
from chesseval.cli.options import engine_options, limit_of
from chesseval.errors import NetError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN_DIR", type=Path)
    parser.add_argument(
        "--opponent", help="a net or a UCI engine, which --option is for (default: the last checkpoint)"
    )
    add_match(parser)


def run(args: Namespace) -> None:
    from chesseval.netfile.evaluator import load
    from chesseval.play.match import Entrant, Pairing, play_pairings
    from chesseval.play.pool import PlayerPool
    from chesseval.runtime.signals import stop_requests
    from chesseval.training.run_folder import RunFolder

    folder, settings, limit = RunFolder(args.run), settings_of(args), limit_of(args)
    if not folder.last.exists():
        raise NetError(f"{args.run} is no run folder, or has no checkpoint yet")
    reports: dict[object, dict] = {}  # by step: the same weights can have several names
    with (
        PlayerPool(
            args.opponent or str(folder.last), engine_options(args.option), args.timeout, trust_code=args.trust_code
        ) as opponent,
        stop_requests() as stop,
    ):
        for path in filter(Path.exists, [folder.last, folder.best, *folder.numbered_checkpoints().values()]):
            net = load(path, args.trust_code)
            step = net.checkpoint.provenance.get("steps")
            if step not in reports and not stop.is_set():
                with PlayerPool(str(path), {}, args.timeout, net.integer_net) as player:
                    pairing = Pairing(Entrant(player, limit), Entrant(opponent, limit))
                    if args.opponent or path != folder.last:  # or else it is the opponent, at 0
                        play_pairings([pairing], settings, interrupted=stop.is_set)
                reports[step] = {"step": step, "checkpoints": []} | pairing.report(settings)
            reports.get(step, {}).get("checkpoints", []).append(path.name)
    ranked = sorted(reports.values(), key=by_elo)
    if args.json:
        print(json.dumps(ranked))
        return
    print(f"against {opponent.name}:")
    for report in ranked:
        result = in_words(report) if report["games"] else "no games"
        print(f"step {report['step']:>9}  {result}  {' '.join(report['checkpoints'])}")
