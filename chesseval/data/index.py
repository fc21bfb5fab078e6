"""What is known about files from earlier passes, so that a resumed run need not make them again."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from chesseval.data.scanning import Named, scan_files
from chesseval.formats.base import DataFile, Labels, Scan
from chesseval.runtime.threads import ordered_map
from chesseval.storage.objects import is_uri
from chesseval.storage.streams import Block, Stamp, stamp_of
from chesseval.storage.writing import write_bytes

VERSION = 2


def identity(path: str, stamp: Stamp) -> str:
    return f"{path if is_uri(path) else os.path.abspath(path)} {tuple(stamp)}"  # noqa: PTH100 (a Path is slow)


class Index:
    """Scans and row counts by key. It is only a cache: one that is missing, damaged or of another version is empty."""

    def __init__(self, path: Path | None = None) -> None:
        self.entries: dict[str, Any] = {}
        try:
            stored = json.loads(path.read_bytes()) if path else {}
            if stored.get("version") == VERSION:
                self.entries = dict(stored["entries"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            pass

    def _known(self, key: str, path: str) -> DataFile | None:
        with suppress(KeyError, TypeError):
            entry = self.entries[key]
            scan = Scan(**entry["scan"] | {"blocks": [Block(*block) for block in entry["scan"]["blocks"]]})
            return DataFile(**entry | {"path": path, "scan": scan, "labels": Labels(**entry["labels"])})
        return None

    def scan(self, named: Named, threads: int) -> Iterator[tuple[DataFile, Stamp]]:
        """Each stamp is from before the scan."""
        stamps = list(ordered_map(stamp_of, (path for path, _ in named), threads * any(is_uri(x) for x, _ in named)))
        keys = [
            f"scan {identity(path, at)} {how.reading_options()}" for (path, how), at in zip(named, stamps, strict=True)
        ]
        known = [self._known(key, path) for key, (path, _) in zip(keys, named, strict=True)]
        with closing(scan_files([x for x, file in zip(named, known, strict=True) if not file], threads)) as scans:
            for key, stamp, file in zip(keys, stamps, known, strict=True):
                file = file or next(scans)
                self.entries[key] = vars(file) | {"scan": vars(file.scan), "labels": vars(file.labels)}
                yield file, stamp

    def save(self, path: Path) -> None:
        write_bytes(path, json.dumps({"version": VERSION, "entries": self.entries}).encode())
