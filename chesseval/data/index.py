"""What is known about files from earlier passes, so that a resumed run need not make them again."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from chesseval.config.data import Reading
from chesseval.formats.base import DataFile, Labels, Scan
from chesseval.formats.reader import scan_file
from chesseval.runtime.forks import with_polars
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

    def scan(self, path: str, reading: Reading) -> tuple[DataFile, Stamp]:
        """The stamp is from before the scan."""
        stamp = stamp_of(path)
        key = f"scan {identity(path, stamp)} {reading.reading_options()}"
        with suppress(KeyError, TypeError):
            entry = self.entries[key]
            scan = Scan(**entry["scan"] | {"blocks": [Block(*block) for block in entry["scan"]["blocks"]]})
            return DataFile(**entry | {"path": path, "scan": scan, "labels": Labels(**entry["labels"])}), stamp
        file = with_polars(scan_file, path, reading)
        self.entries[key] = vars(file) | {"scan": vars(file.scan), "labels": vars(file.labels)}
        return file, stamp

    def save(self, path: Path) -> None:
        write_bytes(path, json.dumps({"version": VERSION, "entries": self.entries}).encode())
