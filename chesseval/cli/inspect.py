"""`chesseval inspect`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from chesseval.cli.options import DATA_HELP, add_reading, open_corpus, print_report
from chesseval.cli.outputs import Output, check_outputs
from chesseval.storage.writing import write_bytes

BAR_WIDTH = 40
CAPTIONS = {
    "with_cp": "rows with a score",
    "no_score": "rows with Stockfish's marker 32002",
    "placeholder": "rows with a zero that stands for no score",
    "sideline": "rows that are not the best line of a search",
    "bound": "rows whose score is only a lower or an upper bound",
    "in_sequence": "the share of rows that follow from the row before",
}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help=f"{DATA_HELP}; overlap is measured between these")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the histograms")
    add_reading(parser)


def _print(report: dict[str, Any]) -> None:
    print_report({key: value for key, value in report.items() if not isinstance(value, dict | list)}, False, CAPTIONS)
    for name, counts in {**report["histograms"], "filter=quiet would drop": report["quiet_filter_drops"]}.items():
        print(f"\n{name}")
        for label, count in counts.items():
            print(f"{label:>16} {count:>14,} {'#' * round(BAR_WIDTH * count / max(*counts.values(), 1))}")
    print()
    for overlap in report["overlap"]:
        print(f"{overlap['positions']:,} positions are in both {' and '.join(overlap['sources'])}")
    if report["fitted_scale"]:
        print(f"The scores predict the results best at a scale of {report['fitted_scale']:g}.")
        print("A run with a loss.result_weight fits such a scale on its own rows, and takes it as its loss.scale.")
    if report["order"] == "games":
        print("Rows are in game order. Training shuffles them; for another trainer, use `chesseval convert --shuffle`.")
    print("\n".join(f"warning: {warning}" for warning in report["warnings"]) or "No warnings.")


def run(args: Namespace) -> None:
    from chesseval.data.audit import audit

    corpus = open_corpus(args, args.data, check=False)
    check_outputs([Output("--plot", args.plot)], corpus.local_files)
    report = audit(corpus)
    if args.plot:
        from chesseval.training.dashboard.figures import histograms

        write_bytes(args.plot, histograms(report["histograms"]))
    if args.json:
        print_report(report, as_json=True)
    else:
        _print(report)
