"""The folder that datagen fills: numbered files, and a manifest that lets the same command go on where it stopped."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from chesseval.board.positions import Positions
from chesseval.config.checks import one_of, within
from chesseval.config.data import Filter, as_filter
from chesseval.data.played import MANIFEST
from chesseval.errors import ConfigError, DataError
from chesseval.formats.viri import encode_game
from chesseval.formats.writers import encode
from chesseval.play.player import Limit
from chesseval.play.referee import Adjudication
from chesseval.storage.writing import claimed, write_bytes, write_json

OUTPUTS = ("csv", "csv.gz", "csv.zst", "viri")
FORMAT_VERSION = 1
_BEFORE = {"start": "standard", "syzygy": None}  # for a manifest that does not know these


@dataclass(frozen=True)
class Recipe:
    """All that decides which positions come out."""

    engine: str
    limit: Limit
    options: dict[str, str] = field(default_factory=dict)
    adjudication: Adjudication = field(default_factory=Adjudication)
    book: str | None = None
    random_plies: int | None = None
    seed: int = 0
    output: str = "csv"
    filter: str | None = None  # default: quiet for CSV, which cannot be filtered by move later
    relabels: str | None = None  # the fingerprint of the data, if it is not made by playing
    trust_code: bool = False
    start: str = "standard"

    def __post_init__(self) -> None:
        one_of("--to", self.output, OUTPUTS)
        if self.output == "viri" and self.filter not in (None, "none"):
            raise ConfigError("viriformat stores whole games; filter them when training")

    @property
    def rules(self) -> Filter:
        return as_filter(self.filter or ("none" if self.output == "viri" else "quiet"))

    def settings(self) -> dict[str, Any]:
        """Flat, and without what changes no position."""
        flat = asdict(self)
        flat |= flat.pop("limit") | flat.pop("adjudication")
        del flat["timeout"], flat["trust_code"]
        return flat


class Shards:
    def __init__(self, folder: Path, recipe: Recipe, shard_size: int) -> None:
        self._folder, self._recipe, self._shard_size = folder, recipe, shard_size
        self.files = self.games = self._written_rows = self._waiting_rows = 0
        self._waiting: list[Positions] = []
        if (folder / MANIFEST).exists():
            self._read_manifest()
        elif any(folder.glob("part-*")):
            raise ConfigError(f"{folder} is in use already; choose another --out")

    def _read_manifest(self) -> None:
        path, settings = self._folder / MANIFEST, self._recipe.settings()
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["format_version"] > FORMAT_VERSION:
                raise DataError(f"{path} was written by a newer chesseval; upgrade chesseval")
            changed = [
                f"{key} {value}" for key, value in (_BEFORE | manifest["settings"]).items() if settings[key] != value
            ]
            self.files, self.games, self._written_rows = (int(manifest[key]) for key in ("files", "games", "positions"))
        except DataError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DataError(f"{path} is damaged; choose another --out") from None
        if changed and self.files:
            raise ConfigError(
                f"{self._folder} was made with other settings: {', '.join(changed)}; choose another --out"
            )

    def _write_manifest(self) -> None:
        counts = {"files": self.files, "games": self.games, "positions": self._written_rows}
        manifest = {"format_version": FORMAT_VERSION, "settings": self._recipe.settings(), **counts}
        write_json(self._folder / MANIFEST, manifest)

    @property
    def total(self) -> int:
        return self._written_rows + self._waiting_rows

    def add(self, game: Positions) -> None:
        self._waiting.append(game)
        self._waiting_rows += len(game)
        if self._waiting_rows >= self._shard_size:
            self.flush()

    def flush(self) -> None:
        """Write what is waiting as a shard. One that the manifest does not count yet is written again after a kill."""
        if not self._waiting_rows:
            return
        output = self._recipe.output
        if output == "viri":
            content = b"".join(encode_game(game) for game in self._waiting if len(game))
        else:
            content = encode(Positions.concat(self._waiting), f".{output}")
        if not self.files:
            self._write_manifest()
        write_bytes(self._folder / f"part-{self.files:05d}.{output}", content)
        self.files, self.games, self._written_rows = self.files + 1, self.games + len(self._waiting), self.total
        self._waiting, self._waiting_rows = [], 0
        self._write_manifest()


@contextmanager
def open_shards(folder: Path, recipe: Recipe, shard_size: int) -> Iterator[Shards]:
    """However the work ends, what is waiting is written."""
    within("--shard-size", shard_size, 1)
    with claimed(folder):
        shards = Shards(folder, recipe, shard_size)
        try:
            yield shards
        finally:
            shards.flush()
