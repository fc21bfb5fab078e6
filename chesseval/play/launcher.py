"""A small program that starts the built-in engine, for GUIs that pass no arguments."""

import shlex
import sys
from pathlib import Path

from chesseval.errors import ConfigError
from chesseval.storage.writing import write_bytes

MARK = "This launcher was written by chesseval."
_BATCH_ENDINGS = (".bat", ".cmd")


def _batch_file(command: list[str], folder: str | None) -> str:
    def quoted(word: str) -> str:
        if '"' in word or not word.isprintable():
            raise ConfigError(f"a batch file cannot hold the name {word!r}")
        return '"' + word.replace("%", "%%") + '"'

    lines = ["@echo off", f"rem {MARK}", "chcp 65001 >nul", *([f"cd /d {quoted(folder)}"] if folder else [])]
    return "\r\n".join([*lines, " ".join(map(quoted, command)), ""])


def _shell_script(command: list[str], folder: str | None) -> str:
    lines = ["#!/bin/sh", f"# {MARK}", *([f"cd {shlex.quote(folder)} || exit"] if folder else [])]
    return "\n".join([*lines, f"exec {shlex.join(command)}", ""])


def write_launcher(path: Path, net: Path, trust_code: bool) -> None:
    """A user's classes are found from the current folder, so with `trust_code` the launcher starts there."""
    is_batch = path.suffix.lower() in _BATCH_ENDINGS
    if sys.platform == "win32" and not is_batch:
        raise ConfigError(f"on Windows, a launcher's name ends in .bat, unlike {path}")
    arguments = ["uci", str(net.absolute()), *(["--trust-code"] if trust_code else [])]
    command = [sys.executable, *([] if trust_code else ["-P"]), "-m", "chesseval", *arguments]
    text = (_batch_file if is_batch else _shell_script)(command, str(Path.cwd()) if trust_code else None)
    write_bytes(path, text.encode(errors="surrogateescape"))
    mode = path.stat().st_mode
    path.chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
