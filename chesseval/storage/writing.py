"""Writing files so that a crash or a full disk never leaves half of one."""

import errno
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from chesseval.errors import ConfigError

PARTIAL = ".partial"
LOCK = ".lock"
SCRATCH = ".chesseval-"
RENAME_SECONDS = 10 if os.name == "nt" else 0  # Windows cannot replace a file that a reader or a virus scanner has open


def rename(source: Path, target: Path) -> None:
    deadline = time.perf_counter() + RENAME_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.perf_counter() >= deadline:
                raise
            time.sleep(0.1)


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete and on disk."""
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


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as file:
        file.write(content)


def give_second_name(path: Path, name: Path) -> None:
    """Make a hard link, which takes neither time nor room; or a copy, on a file system that has no links."""
    partial = name.with_name(f".{name.name}.{os.getpid()}{PARTIAL}")
    try:
        partial.hardlink_to(path)
    except OSError:
        with path.open("rb") as source, atomic(name) as file:
            shutil.copyfileobj(source, file)
    else:
        rename(partial, name)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode())


def clear_partials(folder: Path) -> None:
    for leftover in folder.glob(f".*{PARTIAL}"):
        if leftover.is_file():
            leftover.unlink()


@contextmanager
def scratch_beside(out: Path) -> Iterator[Path]:
    """Yield a hidden folder. It is locked while in use, so a later call can remove those that a kill left behind."""
    import filelock

    def lock_of(folder: Path) -> filelock.BaseFileLock:
        return filelock.FileLock(f"{folder}{LOCK}", blocking=False)

    def remove(folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            Path(f"{folder}{LOCK}").unlink()

    out.parent.mkdir(parents=True, exist_ok=True)
    for left in out.parent.glob(f"{SCRATCH}*{PARTIAL}"):
        with suppress(OSError):  # in use, or someone else's
            lock_of(left).acquire().lock.release()
            remove(left)
    folder = out.parent / f"{SCRATCH}{uuid.uuid4().hex[:12]}{PARTIAL}"
    try:
        with lock_of(folder):
            folder.mkdir()
            yield folder
    except OSError as error:
        named = Path(error.filename or folder)
        if not error.errno or not str(named).startswith(str(folder)):
            raise
        raise OSError(error.errno, error.strerror, str(out)) from error
    finally:
        remove(folder)


class Staging(AbstractContextManager["Staging"]):
    """Stages files that replace their targets all together or, after an error, not at all."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._folders: dict[Path, Path] = {}
        self._targets: dict[Path, Path] = {}

    def path_for(self, target: Path) -> Path:
        """Return where to write the target's new content. If nothing is written there, the target is removed."""
        if target.parent not in self._folders:
            self._folders[target.parent] = self._stack.enter_context(scratch_beside(target))
        return self._targets.setdefault(target, self._folders[target.parent] / target.name)

    def __exit__(self, *failure: Any) -> None:
        if failure[0]:
            self._stack.__exit__(*failure)
            return
        with self._stack, ExitStack() as undo:
            for target, new in self._targets.items():
                if target.is_dir():
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
                if target.exists():
                    old = new.with_name(f".{new.name}.old")
                    (_link_or_move if new.exists() else rename)(target, old)
                    undo.callback(rename, old, target)
                else:
                    undo.callback(target.unlink, missing_ok=True)
                if new.exists():
                    rename(new, target)
            undo.pop_all()


def _link_or_move(source: Path, target: Path) -> None:
    """Link a file, so that it is never missing, or move it where the file system has no hard links."""
    try:
        target.hardlink_to(source)
    except OSError:
        rename(source, target)


def append(path: Path, content: bytes) -> None:
    """Append all of `content` or, after an error, none of it."""
    with path.open("ab", buffering=0) as file:
        before = os.fstat(file.fileno()).st_size
        left = memoryview(content)
        try:
            while left:
                left = left[file.write(left) :]
        except OSError as error:
            with suppress(OSError):  # a pipe or a device
                file.truncate(before)
            raise OSError(error.errno, error.strerror, str(path)) from error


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


@contextmanager
def claimed_file(path: Path) -> Iterator[None]:
    """Be the only command that writes a file. A pipe or a device may have any number."""
    import filelock

    if path.exists() and not path.is_file():
        yield
        return
    resolved = path.resolve()
    lock = filelock.FileLock(resolved.with_name(f".{resolved.name}{LOCK}"), blocking=False)
    try:
        held = lock.acquire()
    except filelock.Timeout:
        raise ConfigError(f"{path} is in use by a command that is still going") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, where releasing the lock removes it
                Path(lock.lock_file).unlink()
