"""What the manual shows stays. After adding to that, run `python -m tests.cli.test_interface` to list the addition."""

import inspect
import re
from argparse import ArgumentParser
from dataclasses import asdict
from importlib import import_module

import chesseval
from chesseval.cli.main import COMMANDS
from chesseval.config.checks import keys_in
from chesseval.config.data import Reading
from chesseval.config.run import Config
from chesseval.netfile.evaluator import Evaluator
from tests.support import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "interface.txt"


def arguments_of(name, function):
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        by_place = argument.kind == argument.POSITIONAL_OR_KEYWORD
        yield f"python {name} {argument.name}" + f" at {place}" * by_place


def offered():
    keys = list(keys_in(asdict(Config())))
    yield from (f"key {key}" for key in keys if not any(other.startswith(f"{key}.") for other in keys))
    yield from (f"preset {path.parent.name}={path.stem}" for path in (ROOT / "conf").glob("*/*.yaml"))
    for command, (module, _) in COMMANDS.items():
        if command != "train":
            import_module(f"chesseval.cli.{module}").arguments(parser := ArgumentParser(add_help=False))
            yield from (f"flag {command} {flag}" for action in parser._actions for flag in action.option_strings)
    yield from (f"python reading {name}" for name in asdict(Reading()))
    yield from arguments_of("Evaluator.evaluate", Evaluator.evaluate)
    for name in chesseval.__all__:
        yield f"python {name}"
        item = getattr(chesseval, name)
        if name != "ChessevalError":
            yield from arguments_of(name, item)
            yield from (f"python {name}.{member}" for member in vars(item) if not member.startswith("_"))


def shown():
    """Those of the offered names that the manual mentions."""
    manual = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`|(?<=\n\n    )[^\n]+", manual))
    for line in offered():
        name = re.sub(r" at \d+$", "", line).split()[-1]
        name = name.rpartition(".")[2] if line.startswith("python") else name.rpartition("=")[2]
        is_reading_option = name[2:].replace("-", "_") in asdict(Reading())  # The manual gives a rule for their flags.
        if is_reading_option or re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", code):
            yield line


def test_all_that_was_released_is_still_offered_and_all_that_the_manual_shows_is_listed():
    assert set(RELEASED.read_text().splitlines()) == set(shown())


if __name__ == "__main__":
    listed = RELEASED.read_text().splitlines() if RELEASED.exists() else []
    RELEASED.write_text("".join(f"{line}\n" for line in sorted({*listed, *shown()})))
