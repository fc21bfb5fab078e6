"""`chesseval engines`."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from chesseval.config.checks import one_of

UNCONFIRMED = "no engine has confirmed this preset; it follows the engine's source"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these presets")
    parser.add_argument("--json", action="store_true")


def _facts(name: str, preset: dict[str, Any]) -> dict[str, Any]:
    from chesseval.config.checks import build
    from chesseval.config.model import ModelConfig
    from chesseval.model.architecture import Architecture

    engine, shape = preset["engine"], str(Architecture.of(build(ModelConfig, preset)))
    facts = {"name": name, "engine": preset["file"]["engine"], "shape": shape}
    return facts | {key: engine.get(key) for key in ("repository", "commit", "takes_net", "note", "checked")}


def run(args: Namespace) -> None:
    from chesseval.config.presets import families

    for name in args.names:
        one_of("an engine", name, families())
    engines = [_facts(name, families()[name]) for name in args.names or families()]
    if args.json:
        print(json.dumps(engines))
        return
    for facts in engines:
        print(f"model={facts['name']}: {facts['engine']}, {facts['repository']} at {facts['commit']}")
        lines = facts["shape"], facts["takes_net"], facts["note"], f"Checked: {facts['checked'] or UNCONFIRMED}."
        print("".join(f"  {line}\n" for line in lines if line))
