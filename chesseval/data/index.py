"""What is known about files from earlier passes, so that a resumed run need not make them again."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from chesseval.config.data import Reading
from chesseval.formats.base import DataFile, Labels, Scan
from chesseval.formats.reader import scan_file
from chesseval.runtime.forks import with_polars
from chesseval.storage.objects import is_uri
from chesseval.storage.streams import Block
from chesseval.storage.writing import write_bytes

VERSION = 1


def identity(path: str) -> str:
    """Changes when a local file does."""
    if is_uri(path):
        return path
    status = Path(path).stat()
    return f"{Path(path).absolute()} {status.st_size} {status.st_mtime_ns}"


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

    def scan(self, path: str, reading: Reading) -> DataFile:
        key = f"scan {identity(path)} {reading.reading_options()}"
        with suppress(KeyError, TypeError):
            entry = self.entries[key]
            scan = Scan(**entry["scan"] | {"blocks": [Block(*block) for block in entry["scan"]["blocks"]]})
            return DataFile(**entry | {"path": path, "scan": scan, "labels": Labels(**entry["labels"])})
        file = with_polars(scan_file, path, reading)
        self.entries[key] = vars(file) | {"scan": vars(file.scan), "labels": vars(file.labels)}
        return file

    def save(self, path: Path) -> None:
        write_bytes(path, json.dumps({"version": VERSION, "entries": self.entries}).encode())
