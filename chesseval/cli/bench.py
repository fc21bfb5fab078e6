"""`chesseval bench`."""

import json
import platform
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from chesseval.config.checks import positive, within
from chesseval.runtime.machine import usable_cores

# A name, the overrides, and whether the reference backend is measured beside it.
ARCHITECTURES = [
    ("simple 256", ["model.hidden=256"], True),
    ("simple 1024", ["model.hidden=1024"], False),
    ("buckets 1024", ["model=buckets", "model.hidden=1024"], False),
    ("threats 256", ["model=threats", "model.hidden=256"], False),
    ("multilayer", ["model=multilayer"], True),
    ("stockfish15", ["model=stockfish15"], True),
]
PARTS = ("formats", "training", "engine")


def arguments(parser: ArgumentParser) -> None:
    text = "measure this config instead of the usual ones, such as model.hidden=512 device=cuda"
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help=text)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--only", choices=PARTS, action="append", help="may be repeated")
    text = "compare each backend here with the reference, and measure them and the loader alone; a report to send in"
    what.add_argument("--check", action="store_true", help=text)
    text = "the length of each training run (default: 15); with --check, each measurement takes a tenth of it"
    parser.add_argument("--seconds", type=float, default=15, help=text)
    parser.add_argument("--rows", type=int, default=1_400_000, help="in each sample file (default: 1400000)")
    parser.add_argument("--json", action="store_true")


def _show(args: Namespace, line: str) -> None:
    if not args.json:
        print(line, flush=True)


def _train(args: Namespace, data: Path, folder: str) -> list[dict[str, Any]]:
    from chesseval.cli.hydra_config import compose_config
    from chesseval.training.bench import training_speed
    from chesseval.training.check import BATCH_SIZE

    _show(args, f"\ntraining from CSV, batch {BATCH_SIZE:,}: positions a second, and where the time goes")
    results = []
    nets = [(" ".join(args.overrides), args.overrides, True)] if args.overrides else ARCHITECTURES

    def measure(overrides: list[str], backend: str) -> dict[str, Any]:
        config = compose_config([*overrides, f"train.backend={backend}"])
        return training_speed(config, data, Path(mkdtemp(dir=folder)), args.seconds)

    for name, overrides, compared in nets:
        tuned = measure(overrides, "auto")
        line = f"  {name:<14}{tuned['positions_per_second']:>12,.0f}  {tuned['backend']}: "
        line += ", ".join(f"{phase} {share:.0%}" for phase, share in tuned["time_shares"].items())
        if compared:
            speed = tuned["reference_positions_per_second"] = measure(overrides, "reference")["positions_per_second"]
            tuned["times_reference"] = tuned["positions_per_second"] / speed
            line += f"; {tuned['times_reference']:.1f} times the reference's {speed:,.0f}"
        _show(args, line)
        results.append({"name": name} | tuned)
    return results


def run(args: Namespace) -> int:
    from chesseval.cli.bench_check import check
    from chesseval.training.bench import engine_speed, reading_speed, write_samples

    positive("--seconds", args.seconds)
    within("--rows", args.rows, 1)
    parts = [] if args.check else args.only or (["training"] if args.overrides else PARTS)
    report: dict[str, Any] = {"machine": f"{platform.machine()}, {usable_cores()} cores"}
    _show(args, report["machine"])
    with TemporaryDirectory() as folder:
        paths = write_samples(Path(folder), args.rows, args.check or "formats" in parts) if parts != ["engine"] else {}
        if args.check:
            report |= check(args, paths, args.seconds / 10, partial(_show, args))
        if "formats" in parts:
            _show(args, "\nfrom file to shuffled batch: positions a second per core")
            report["formats"] = {}
            for name, path in paths.items():
                report["formats"][name] = reading_speed(path)
                _show(args, f"  {name:<14}{report['formats'][name]:>12,.0f}")
        if "training" in parts:
            report["training"] = _train(args, paths["csv"], folder)
        if "engine" in parts:
            speed = report["engine_nodes_per_second"] = engine_speed(Path(folder))
            _show(args, f"\nbuilt-in engine, width 256, one core: {speed:,.0f} nodes a second")
    if args.json:
        print(json.dumps(report))
    return 0 if report.get("passed", True) else 1
