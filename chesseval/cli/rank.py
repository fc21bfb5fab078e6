"""`chesseval rank`."""

import json
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from pathlib import Path

from chesseval.cli.match import add_match, contestant, settings_of
from chesseval.errors import NetError
from chesseval.play.reports import by_elo, in_words


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN_DIR", type=Path)
    text = "a net or a UCI engine, which --option is for (default: the last checkpoint)"
    parser.add_argument("--opponent", help=text)
    add_match(parser)


def run(args: Namespace) -> None:
    from chesseval.netfile.evaluator import load
    from chesseval.play.contest import play_contest
    from chesseval.play.tally import Tally
    from chesseval.training.run_folder import RunFolder

    folder, settings = RunFolder(args.run), settings_of(args)
    if not folder.last.exists():
        raise NetError(f"{args.run} is no run folder, or has no checkpoint yet")
    by_step = defaultdict(list)  # The same weights can have several names.
    for path in filter(Path.exists, [folder.last, folder.best, *folder.numbered_checkpoints().values()]):
        by_step[load(path, args.trust_code).checkpoint.provenance.get("steps")].append(path)

    opponent, ranked = contestant(args, args.opponent or str(folder.last), []), []
    for step, paths in by_step.items():
        if paths[0] == folder.last and not args.opponent:  # It is the opponent, and stands at 0.
            report, stopped = {"a": opponent.spec, "b": opponent.spec} | Tally().report(None), False
        else:
            player = opponent._replace(spec=str(paths[0]), options={})
            (report,), stopped = play_contest([player, opponent], [(0, 1)], settings)
        ranked.append({"step": step, "checkpoints": [path.name for path in paths]} | report)
        if stopped:
            break
    ranked.sort(key=by_elo)
    if args.json:
        print(json.dumps(ranked))
        return
    print(f"against {ranked[0]['b']}:")
    for report in ranked:
        result = in_words(report) if report["games"] else "no games"
        print(f"step {report['step']:>9}  {result}  {' '.join(report['checkpoints'])}")
