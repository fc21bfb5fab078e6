"""`chesseval import`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from chesseval.cli.options import add_trust
from chesseval.cli.outputs import CHECKPOINT, Output, check_outputs
from chesseval.errors import ConfigError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", type=Path, help="an engine's net: see `chesseval engines`; or one in bullet's layout"
    )
    parser.add_argument("out", metavar="OUT.pt", type=Path)
    text = "the architecture, as for training, such as model=reckless, or model.hidden=1024 model.mirror=true"
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help=text)
    add_trust(parser)


def run(args: Namespace) -> None:
    from chesseval.cli.hydra_config import compose_config
    from chesseval.model.architecture import Architecture
    from chesseval.netfile.reading import family_of, read_engine_file
    from chesseval.netfile.sidecar import sidecar_path

    if args.out.suffix != ".pt":
        raise ConfigError(f"{args.out}: the checkpoint needs a name of its own, ending in .pt")
    check_outputs([Output("OUT.pt", args.out, (CHECKPOINT,))], [args.file])
    with args.file.open("rb") as file:
        describes_itself = family_of(file.read(64)) or sidecar_path(args.file).exists()
    architecture = None
    if args.overrides or not describes_itself:
        architecture = Architecture.of(compose_config(args.overrides).model)
    checkpoint = read_engine_file(args.file, architecture, args.trust_code)
    checkpoint.save(args.out)
    print(f"{args.out}: {checkpoint.architecture}")
