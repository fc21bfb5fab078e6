"""`chesseval export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.options import NET_HELP, add_engine_option, add_trust, engine_options, print_report
from chesseval.cli.outputs import NET, SIDECAR, VECTORS, Output, check_outputs
from chesseval.errors import ConfigError
from chesseval.storage.writing import Staging, write_bytes

REORDER_ROWS = 4096


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", type=Path, help=NET_HELP)
    text = "the engine's file, such as net.bin; or the float net, as .safetensors or .onnx"
    parser.add_argument("out", metavar="OUT", type=Path, help=text)
    parser.add_argument("--qa", type=int, help="the first layer's scale (default: the model's)")
    parser.add_argument("--qb", type=int, help="the next layer's scale (default: the model's)")
    text = "multiply the scores, in the weights, to the size of this evaluation's"
    parser.add_argument("--scale-like", metavar="ENGINE_OR_NET", help=text)
    add_engine_option(parser)
    parser.add_argument("--c", type=Path, metavar="FILE.h", help="also generate a C header that evaluates the net")
    parser.add_argument("--rust", type=Path, metavar="FILE.rs", help="also generate a Rust module")
    text = "also generate a short evaluator in plain Python, to port to another language"
    parser.add_argument("--python", type=Path, metavar="FILE.py", help=text)
    text = "also write the test vectors with the values of each step"
    parser.add_argument("--vectors", type=Path, metavar="FILE.json", help=text)
    parser.add_argument("--embed", action="store_true", help="put the weights into the generated C or Rust")
    text = "start the C header's names with this in place of nnue, so that two nets fit in one program"
    parser.add_argument("--prefix", metavar="NAME", help=text)
    text = "bunch the zeros that engines skip; scores stay the same"
    parser.add_argument("--reorder", action="store_true", help=text)
    parser.add_argument("--allow-overflow", action="store_true", help="write a net whose sums are not proven to fit")
    add_trust(parser)
    parser.add_argument("--json", action="store_true")


def run(args: Namespace) -> None:
    from chesseval.inference.quantised import Quantised
    from chesseval.inference.reordering import reordered
    from chesseval.inference.vectors import game_boards
    from chesseval.netfile.codegen import TEMPLATES, check_prefix, generate_source, require_templates
    from chesseval.netfile.evaluator import load
    from chesseval.netfile.reference import vectors_by_step
    from chesseval.netfile.sidecar import sidecar_path
    from chesseval.netfile.writing import FLOAT_ENDINGS, stage_export

    wanted = {language: path for language in TEMPLATES if (path := getattr(args, language))}
    outputs = [Output("OUT", args.out, (NET,)), Output("OUT", sidecar_path(args.out), (SIDECAR,))]
    outputs.append(Output("--vectors", args.vectors, (VECTORS,)))
    check_outputs(
        [*outputs, *(Output(f"--{language}", path) for language, path in wanted.items())], [args.net, args.scale_like]
    )
    if args.option and not args.scale_like:
        raise ConfigError("--option is for the engine of --scale-like")
    if args.embed and not (args.c or args.rust):
        raise ConfigError("--embed is for generated source; add --c or --rust")
    if args.prefix is not None and not args.c:
        raise ConfigError("--prefix is for the C header; add --c. In Rust, each net is a module of its own")
    check_prefix(prefix := "nnue" if args.prefix is None else args.prefix)
    if (wanted or args.vectors) and args.out.suffix.lower() in FLOAT_ENDINGS:
        raise ConfigError(f"source and vectors are for an engine's file, not for the float weights in {args.out}")
    scales = {name: value for name in ("qa", "qb") if (value := getattr(args, name)) is not None}
    source = load(args.net, args.trust_code).checkpoint
    if wanted:
        require_templates(source.architecture)
    changes = {}
    if args.scale_like:
        from chesseval.workflows.scale_like import ScaleTarget, scaled_like

        family, options = source.architecture.config.family, engine_options(args.option)
        source = scaled_like(source, ScaleTarget.of(args.scale_like, family, options, args.trust_code))
        scaled = source.provenance["scaled"]
        changes = {"scale_factor": scaled["factor"], "scale_error_cp": scaled["mean_error_cp"]}
    if args.reorder:
        net = Quantised.of(source.architecture, source.weights)
        source.weights, before, after = reordered(net, source.weights, game_boards(REORDER_ROWS))
        changes |= {"zero_runs_before": before, "zero_runs": after}
    with Staging() as staging:
        facts = stage_export(staging, source, args.out, args.allow_overflow, **scales)
        if wanted or args.vectors:
            written = load(staging.path_for(args.out), args.trust_code).integer_net
        for language, path in wanted.items():
            write_bytes(staging.path_for(path), generate_source(written, facts, language, args.embed, prefix).encode())
        if args.vectors:
            write_bytes(staging.path_for(args.vectors), vectors_by_step(written, facts).encode())
    report = {"net": str(args.out)} | ({"sidecar": str(sidecar_path(args.out))} if "layout" in facts else {})
    report |= {key: facts[key] for key in ("format", "summary", "bytes", "sha256")}
    report |= {f"{name}_difference_cp": cp for name, cp in facts.get("float_difference_cp", {}).items()}
    print_report(report | changes, args.json)
