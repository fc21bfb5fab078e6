"""`chesseval export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.options import NET_HELP, add_trust, print_report
from chesseval.errors import ConfigError
from chesseval.storage.writing import write_bytes


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", type=Path, help=NET_HELP)
    parser.add_argument(
        "out", metavar="OUT", type=Path, help=".bin (bullet), .nnue (Stockfish 15.1) or .safetensors (floats)"
    )
    parser.add_argument("--qa", type=int, help="the first layer's scale (default: the model's)")
    parser.add_argument("--qb", type=int, help="the next layer's scale (default: the model's)")
    parser.add_argument("--c", type=Path, metavar="FILE.h", help="also generate a C header that evaluates the net")
    parser.add_argument("--rust", type=Path, metavar="FILE.rs", help="also generate a Rust module")
    parser.add_argument("--allow-overflow", action="store_true", help="write a net whose sums are not proven to fit")
    add_trust(parser)
    parser.add_argument("--json", action="store_true")


def run(args: Namespace) -> None:
    from chesseval.netfile.codegen import TEMPLATES, check_generable, generate_source
    from chesseval.netfile.evaluator import load
    from chesseval.netfile.sidecar import sidecar_path
    from chesseval.netfile.writing import export

    if args.out.exists() and args.net.exists() and args.out.samefile(args.net):
        raise ConfigError(f"{args.out} is the net itself; choose another name")
    scales = {name: value for name in ("qa", "qb") if (value := getattr(args, name)) is not None}
    source = load(args.net, args.trust_code).checkpoint
    if args.c or args.rust:
        check_generable(source.architecture)
    sidecar = export(source, args.out, args.allow_overflow, **scales)
    for language in TEMPLATES:
        if path := getattr(args, language):
            write_bytes(path, generate_source(load(args.out, args.trust_code).integer_net, sidecar, language).encode())
    report = {"net": str(args.out), "sidecar": str(sidecar_path(args.out))}
    report |= {key: sidecar[key] for key in ("format", "summary", "bytes", "sha256")}
    print_report(
        report | {f"{name}_difference_cp": cp for name, cp in sidecar.get("float_difference_cp", {}).items()}, args.json
    )
