"""Files that lie elsewhere. They are fetched in pages as these are needed, and each page is kept in the cache."""

import io
import os
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from chesseval.errors import DataError
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.secrets import PLACEHOLDER, lacks_secret
from chesseval.storage import cache as disk_cache
from chesseval.storage import hub, objects
from chesseval.storage.web import WebFile

PAGE_BYTES = 1 << 20
CONNECTIONS = 16
LOCKS = 1024  # in each process, shared among the pages


class Remote(Protocol):
    """One version of a file."""

    size: int
    version: str | None  # None if the server tells none

    def read(self, start: int, end: int) -> bytes: ...


def is_web(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def _check_secret(uri: str) -> None:
    if lacks_secret(uri):
        advice = f"give the whole URI again, with the secret in place of {PLACEHOLDER}"
        raise DataError(f"{uri}: a password or token is never stored; {advice}")


class Pages:
    def __init__(self, uri: str) -> None:
        _check_secret(uri)
        kind = hub.hub_file if uri.startswith(hub.SCHEME) else WebFile if is_web(uri) else objects.StoredObject
        self._remote: Remote = kind(uri)
        self.size, self.version = self._remote.size, self._remote.version
        # Without a version, nothing shows that what an earlier command has fetched is still right.
        self.edition = self.size, self.version or uuid.uuid4().hex
        self.folder = disk_cache.entry(uri, self.edition)

    def fetch(self, number: int) -> Path:
        """Return the file of a page. No two threads download the same one."""
        path, start = self.folder / str(number), number * PAGE_BYTES
        end = min(start + PAGE_BYTES, self.size)
        with _locks.setdefault((os.getpid(), hash(path) % LOCKS), threading.Lock()):
            if not path.exists() or path.stat().st_size != end - start:
                disk_cache.store(path, [self._remote.read(start, end)])
                for bar in _bars[-1:]:
                    bar.update(end - start)
        return path

    def numbers(self, start: int, end: int) -> range:
        return range(start // PAGE_BYTES, -(-min(end, self.size) // PAGE_BYTES))


_opened: dict[str, Pages] = {}
_locks: dict[tuple[int, int], Any] = {}
_bars: list[Any] = []


def pages_of(uri: str) -> Pages:
    """A file's version is asked for once, and every later answer must have the same."""
    return _opened.get(uri) or _opened.setdefault(uri, Pages(uri))


def forget(uri: str) -> None:
    """Let the next use of a file find its newest version."""
    _opened.pop(uri, None)


def files_under(uri: str) -> dict[str, int]:
    """Return the sizes of the files under a folder, by their paths from it."""
    _check_secret(uri)
    return hub.files_under(uri) if uri.startswith(hub.SCHEME) else objects.objects_under(uri)


@contextmanager
def downloads_shown() -> Iterator[None]:
    with progress_bar("B", desc="downloading", unit_scale=True) as bar:
        _bars.append(bar)
        try:
            yield
        finally:
            _bars[:] = [other for other in _bars if other is not bar]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONNECTIONS)


class RemoteFile(io.RawIOBase):
    """The longer it is read from front to back, the further it fetches ahead, though never beyond `limit`."""

    def __init__(self, uri: str, limit: int | None = None) -> None:
        self._coming: dict[int, Any] = {}  # the downloads of pages
        self._pages = pages_of(uri)
        self._limit = limit or self._pages.size
        self._at = self._run_start = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        if (place := max(offset + (0, self._at, self._pages.size)[whence], 0)) != self._at:
            self._at = self._run_start = place
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._pages.size:
            return 0
        ahead = min(max(self._at - self._run_start - 2 * PAGE_BYTES, 0), CONNECTIONS * PAGE_BYTES)
        for later in self._pages.numbers(self._at, min(self._at + len(buffer) + ahead, self._limit))[1:]:
            self._coming[later] = self._coming.get(later) or _pool(os.getpid()).submit(self._pages.fetch, later)
        number, offset = divmod(self._at, PAGE_BYTES)
        self._coming.pop(number, None)  # If that download has failed, the next line raises its error.
        with self._pages.fetch(number).open("rb", buffering=0) as page:
            page.seek(offset)
            count = page.readinto(buffer)
        self._at += count
        return count

    def close(self) -> None:
        for download in self._coming.values():
            download.cancel()
        super().close()
