"""The cache on disk, which holds what was downloaded, unpacked or slow to find out. All of it may be deleted."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from chesseval.errors import DataError
from chesseval.storage.writing import atomic

VARIABLE = "CHESSEVAL_CACHE"
UNUSED_SECONDS = 30 * 24 * 3600  # An entry that no command has used for so long is deleted.
_DIGEST = "[0-9a-f]" * 24


def root() -> Path:
    return Path(os.environ.get(VARIABLE) or user_cache_path("chesseval", appauthor=False)).expanduser() / "entries"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


@cache
def _mark_as_used(folder: Path) -> None:
    with suppress(OSError):  # It does not exist yet, or the cache is someone else's.
        os.utime(folder)


def entry(name: str, version: object) -> Path:
    """Return the folder for one version of a thing. It exists only once something is stored in it."""
    folder = root() / f"{_digest(name)}-{_digest(version)}"
    _mark_as_used(folder)
    return folder


def _clear_for(folder: Path) -> None:
    """Delete the entry's other versions, and all entries that have long been unused."""
    for other in folder.parent.glob(f"{_DIGEST}-{_DIGEST}"):
        with suppress(FileNotFoundError):  # Another process was first.
            is_outdated = other != folder and other.name.startswith(folder.name.partition("-")[0])
            if is_outdated or time.time() - other.stat().st_mtime > UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)


def _no_room(error: OSError) -> DataError:
    advice = f"make room there, or name another folder in the environment variable {VARIABLE}"
    return DataError(f"the cache {root().parent} cannot be written: {error.strerror}; {advice}")


def prepare(folder: Path) -> None:
    """Make an entry's folder. The data may be private, so only its user can read it."""
    if not folder.exists():
        try:
            _clear_for(folder)
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise _no_room(error) from None


def store(path: Path, parts: Iterable[bytes]) -> None:
    """Write a file of an entry, whole or not at all."""
    prepare(path.parent)
    try:
        with atomic(path) as file:
            file.writelines(parts)
    except OSError as error:
        raise _no_room(error) from None
