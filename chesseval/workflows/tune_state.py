"""`tune.json`: each step's outcome, and the report that is made from them.

`tune` goes on by running again from its start. A step that is stored gives its outcome at once, and so does each
decision that depended on the clock.
"""

import json
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chesseval.errors import ConfigError
from chesseval.storage.state import StateFormat

FORMAT = StateFormat("the record of `tune`", "--out")
FILE_NAME = "tune.json"


def _checksum(steps: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(steps, sort_keys=True).encode())


class TuneState:
    def __init__(self, folder: Path, origin: dict[str, Any], minutes: float, began: float) -> None:
        """`origin` holds all that the outcomes depend on, apart from the time. That counts from `began`."""
        self.folder, self._path, self._origin, self._budget = folder, folder / FILE_NAME, origin, 60 * minutes
        self._steps: dict[str, Any] = {}
        self._earlier_seconds, self._started = 0.0, began
        self.report: dict[str, Any] = {}
        if self._path.exists():
            self._read()
        elif any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise ConfigError(f"{folder} is in use already; choose another --out")

    def _read(self) -> None:
        with FORMAT.reading(self._path) as stored:
            origin, steps, seconds = dict(stored["origin"]), dict(stored["steps"]), float(stored["seconds"])
            if stored["checksum"] != _checksum(steps):
                raise ValueError
        if changed := [name for name, value in self._origin.items() if origin.get(name) != value]:
            raise ConfigError(f"{self.folder} was begun with other {' and '.join(changed)}; choose another --out")
        self._steps, self._earlier_seconds = steps, seconds

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return max(self._budget - self.seconds, 0)

    def has(self, name: str) -> bool:
        return name in self._steps

    def once(self, name: str, step: Callable[[], Any]) -> Any:
        """Return the step's stored outcome, or take the step and store it. An outcome is plain JSON."""
        if name not in self._steps:
            self._steps[name] = step()
            self.write()
        return self._steps[name]

    def write(self) -> None:
        self.report["seconds"] = self.seconds
        place = {"origin": self._origin, "steps": self._steps, "checksum": _checksum(self._steps)}
        FORMAT.write(self._path, self.report | place)
