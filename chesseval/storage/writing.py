"""Writing files so that a crash or a full disk never leaves half of one."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from chesseval.errors import ConfigError

PARTIAL = ".partial"
LOCK = ".lock"
RENAME_SECONDS = 10 if os.name == "nt" else 0  # Windows cannot replace a file that a reader or a virus scanner has open


def rename(source: Path, target: Path) -> None:
    deadline = time.monotonic() + RENAME_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.1)


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")  # readers pass over hidden files
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        rename(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode())


def clear_partials(folder: Path) -> None:
    for leftover in folder.glob(f".*{PARTIAL}"):
        if leftover.is_file():
            leftover.unlink()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the only writer in a folder, and clear what a killed one left. The system frees the lock however we end."""
    import filelock  # not at the top: it is slow to import, and `--help` needs this module

    if folder.is_file():
        raise ConfigError(f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise ConfigError(f"{folder} is in use by a run that is still going") from None
    with held:
        clear_partials(folder)
        yield
