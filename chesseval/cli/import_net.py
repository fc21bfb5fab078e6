"""`chesseval import`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from chesseval.cli.options import add_trust
from chesseval.cli.outputs import CHECKPOINT, Output, check_outputs
from chesseval.errors import ConfigError

if TYPE_CHECKING:
    from chesseval.netfile.stated import Stated


def arguments(parser: ArgumentParser) -> None:
    text = "an engine's net: see `chesseval engines`; or one in bullet's layout"
    parser.add_argument("file", metavar="FILE", type=Path, help=text)
    parser.add_argument("out", metavar="OUT.pt", type=Path)
    text = "the architecture, as for training, such as model=reckless, or model.hidden=1024 model.mirror=true"
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help=text)
    add_trust(parser)


def _stated(overrides: list[str]) -> "Stated":
    from chesseval.cli.hydra_config import compose_config, key_of, leaf_keys
    from chesseval.config.presets import preset
    from chesseval.netfile.stated import Stated

    config, named = compose_config(overrides).model, {key_of(text): text.partition("=")[2] for text in overrides}
    keys = {key.removeprefix("model.") for key in named if key.startswith("model.")}
    keys |= set(leaf_keys(preset("model", named.get("model", "")))) - {"hidden"}  # A preset's width is only a start.
    return Stated(config, frozenset(keys), is_preset="model" in named)


def run(args: Namespace) -> None:
    from chesseval.netfile.reading import read_engine_file

    if args.out.suffix != ".pt":
        raise ConfigError(f"{args.out}: the checkpoint needs a name of its own, ending in .pt")
    check_outputs([Output("OUT.pt", args.out, (CHECKPOINT,))], [args.file])
    checkpoint = read_engine_file(args.file, _stated(args.overrides) if args.overrides else None, args.trust_code)
    checkpoint.save(args.out)
    print(f"{args.out}: {checkpoint.architecture}")
