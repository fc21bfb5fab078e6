"""A cache of what passes over the files have found, so that a resumed run need not repeat them."""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from chesseval import __version__
from chesseval.data.scanning import Named, scan_files
from chesseval.errors import DataError
from chesseval.formats.base import DataFile, Labels, Scan
from chesseval.runtime.secrets import is_uri
from chesseval.runtime.threads import ordered_map
from chesseval.storage import cache
from chesseval.storage.streams import Block, Stamp, errors_of, stamp_of
from chesseval.storage.writing import write_bytes

VERSION = 4
SLOW_SECONDS = 10  # Scans that take longer are kept in the cache, for other runs too.
HASHED_BYTES = 1 << 30  # Larger data is known by its files' times, since reading all of it would hold up the start.


def identity(path: str, stamp: Stamp) -> str:
    return f"{path if is_uri(path) else os.path.abspath(path)} {tuple(stamp)}"  # noqa: PTH100 (a Path is slow)


def _checksum(path: str) -> int:
    checksum = 0
    with errors_of(path), Path(path).open("rb") as file:
        while data := file.read(1 << 20):
            checksum = zlib.crc32(data, checksum)
    return checksum


def _encoded(entries: Mapping[str, Any]) -> bytes:
    return json.dumps({"version": VERSION, "entries": entries}).encode()


class Index:
    """Holds scans and row counts by key. A file that is missing, damaged or of another version gives an empty one."""

    def __init__(self, path: Path | None = None) -> None:
        self.entries: dict[str, Any] = {}
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            stored = json.loads(path.read_bytes()) if path else {}
            if stored.get("version") == VERSION:
                self.entries = dict(stored["entries"])

    def _known(self, key: str, path: str) -> DataFile | None:
        with suppress(KeyError, TypeError):
            entry = self.entries[key]
            scan = Scan(**entry["scan"] | {"blocks": [Block(*block) for block in entry["scan"]["blocks"]]})
            return DataFile(**entry | {"path": path, "scan": scan, "labels": Labels(**entry["labels"])})
        return None

    def scan(self, named: Named, threads: int) -> Iterator[tuple[DataFile, Stamp]]:
        """Yield each file's scan, from the cache if possible, with a stamp that was taken before the scan."""
        paths = [path for path, _ in named]
        stamps = list(ordered_map(stamp_of, paths, threads if any(map(is_uri, paths)) else 0))
        stamped = zip(named, stamps, strict=True)
        keys = [f"scan {identity(path, stamp)} {reading.reading_options()}" for (path, reading), stamp in stamped]
        kept = cache.entry(f"scans {paths}", (__version__, VERSION, keys)) / "index.json"
        if not any(map(is_uri, paths)) or all(stamp.version for stamp in stamps):
            self.entries = Index(kept).entries | self.entries
        known, started = list(map(self._known, keys, paths)), time.monotonic()
        with closing(scan_files([item for item, file in zip(named, known, strict=True) if not file], threads)) as scans:
            for key, stamp, file in zip(keys, stamps, known, strict=True):
                file = file or next(scans)
                self.entries[key] = vars(file) | {"scan": vars(file.scan), "labels": vars(file.labels)}
                yield file, stamp
        if time.monotonic() - started > SLOW_SECONDS:
            with suppress(DataError):  # Then the next run only takes as long.
                cache.store(kept, [_encoded({key: self.entries[key] for key in keys})])

    def content_hash(self, files: Mapping[str, Stamp], threads: int) -> str:
        """Return a hash that changes whenever the content of one of these local files does."""
        if sum(stamp.size for stamp in files.values()) > HASHED_BYTES:
            marks = [Path(path).stat().st_mtime_ns // 10**9 for path in files]  # copies keep whole seconds
        else:
            keys = {path: f"checksum {identity(path, stamp)}" for path, stamp in files.items()}
            new = [path for path in files if keys[path] not in self.entries]
            self.entries.update(zip(map(keys.__getitem__, new), ordered_map(_checksum, new, threads), strict=True))
            marks = [self.entries[key] for key in keys.values()]
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]

    def save(self, path: Path) -> None:
        write_bytes(path, _encoded(self.entries))
