"""The folder that `improve` fills: a folder for each generation, and the record of those that are done."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from chesseval.errors import ConfigError, DataError
from chesseval.storage.writing import write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Generation:
    """Its net, against the best before it."""

    kept: bool
    games: int
    elo: float
    elo_error: float


class Lineage:
    def __init__(self, folder: Path, origin: dict[str, Any]) -> None:
        """`origin` says what it all starts from."""
        self.folder, self._path, self._origin = folder, folder / "improve.json", origin
        self.generations: list[Generation] = []
        if self._path.exists():
            self._read()
        elif any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise ConfigError(f"{folder} is in use already; choose another --out")
        self._write()

    def _read(self) -> None:
        try:
            stored = json.loads(self._path.read_bytes())
            version, origin = stored["format_version"] + 0, dict(stored["origin"])
            self.generations = [Generation(**each) for each in stored["generations"]]
            self.table()
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{self._path} is damaged; choose another --out") from None
        if version > FORMAT_VERSION:
            raise DataError(f"{self._path} was written by a newer chesseval; upgrade chesseval")
        changed = [f"--{name} {origin.get(name)}" for name, value in self._origin.items() if origin.get(name) != value]
        if changed and any(self.folder.glob("generation-*/*/[!.]*")):
            raise ConfigError(f"{self.folder} was begun with {', '.join(changed)}; choose another --out")

    def _write(self) -> None:
        generations = [asdict(each) for each in self.generations]
        write_json(self._path, {"format_version": FORMAT_VERSION, "origin": self._origin, "generations": generations})

    def add(self, generation: Generation) -> None:
        self.generations.append(generation)
        self._write()

    def home(self, number: int) -> Path:
        return self.folder / f"generation-{number:03d}"

    @property
    def best(self) -> int:
        """The last generation that was kept, or 0."""
        return max((number for number, each in enumerate(self.generations, 1) if each.kept), default=0)

    def table(self) -> list[dict[str, Any]]:
        """Each generation, with the best net's Elo over the origin after it."""
        rows, total, variance = [], 0.0, 0.0
        for number, each in enumerate(self.generations, 1):
            total, variance = total + each.kept * each.elo, variance + each.kept * each.elo_error**2
            rows.append({"generation": number, **asdict(each), "total_elo": total, "total_error": math.sqrt(variance)})
        return rows
