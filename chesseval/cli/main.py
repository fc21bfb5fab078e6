"""The `chesseval` command."""

import argparse
import errno
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from chesseval import __version__
from chesseval.errors import ChessevalError
from chesseval.runtime.machine import usable_cores
from chesseval.runtime.secrets import hidden
from chesseval.runtime.signals import handling_stops

# A command's module has `arguments(parser)` and `run(args)`.
COMMANDS = {
    "train": ("train", "train a net; takes Hydra overrides"),
    "eval": ("evaluate", "score positions and games with a net, or compare two nets"),
    "test": ("test", "measure a net's losses on labelled positions, or solve a test suite"),
    "inspect": ("inspect", "audit data before training on it"),
    "convert": ("convert", "rewrite data in another format; shuffle, dedupe, filter, split or shard it"),
    "export": ("export", "write and verify the file that an engine loads"),
    "import": ("import_net", "read another trainer's net into a checkpoint"),
    "engines": ("engines", "list the engines whose nets can be trained as they load them"),
    "verify": ("verify", "check a net against an engine's own evaluation"),
    "datagen": ("datagen", "make labelled positions by self-play, or label existing ones"),
    "uci": ("uci", "play with a net, as a UCI engine"),
    "match": ("match", "play two nets or engines against each other"),
    "tournament": ("tournament", "rate any number of nets and engines by games"),
    "rank": ("rank", "rank a run's checkpoints by playing"),
    "rate": ("rate", "rate a net or an engine on the scale of Stockfish's UCI_Elo"),
    "tune": ("tune", "find the settings that make the strongest net of some data, by games"),
    "improve": ("improve", "make an engine stronger, by generations of self-play, training and testing"),
    "bench": ("bench", "measure throughput on this machine"),
}


class _Notices(logging.Handler):
    """This writes notices to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with suppress(OSError):  # the terminal has gone, and the run still has to save
            tqdm.write(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), sys.stderr)


def _show_notices() -> None:
    logger = logging.getLogger("chesseval")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def _dispatch(argv: list[str]) -> int | None:
    parser = argparse.ArgumentParser(prog="chesseval", description="Trains NNUE chess evaluation networks.")
    parser.add_argument("--version", action="version", version=f"chesseval {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, (_, text) in COMMANDS.items()}
    name = parser.parse_args(argv[:1] or ["--help"]).command
    if (cores := usable_cores()) < (os.cpu_count() or 1):  # Else torch and NumPy would take a thread for each.
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))
    module = import_module(f"chesseval.cli.{COMMANDS[name][0]}")
    if name == "train":  # Hydra parses these itself
        return module.run(argv[1:])
    module.arguments(parsers[name])
    return module.run(parsers[name].parse_intermixed_args(argv[1:]))


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name may hold what the console cannot show
            stream.reconfigure(errors="backslashreplace")
    _show_notices()
    try:
        with handling_stops(signal.default_int_handler):  # so that half-written files are cleared away
            return _dispatch(hidden(list(sys.argv[1:] if argv is None else argv))) or 0
    except ChessevalError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 141
    except OSError as error:
        print(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}", file=sys.stderr)
        return 1 if error.errno == errno.ENOSPC else 2
    except MemoryError as error:
        print(f"error: out of memory: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
