"""The folder that datagen fills: numbered files, and a manifest that lets the same command go on where it stopped."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from chesseval.board.positions import Positions
from chesseval.config.checks import one_of, within
from chesseval.config.data import Filter, as_filter
from chesseval.errors import ConfigError, DataError
from chesseval.formats.viri import encode_games
from chesseval.formats.writers import encode
from chesseval.play.contest import Contestant, GameSettings
from chesseval.play.engine import SEARCH_VERSION
from chesseval.play.player import Limit
from chesseval.play.pool import PlayerPool, check_limit, program_of
from chesseval.play.referee import Adjudication
from chesseval.storage.folders import Folder
from chesseval.storage.state import StateFormat

log = logging.getLogger(__name__)

OUTPUTS = ("csv", "csv.gz", "csv.zst", "viri")
MANIFEST = ".datagen.json"


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the keys that version 1, or its first manifests, lacked."""
    settings = {"start": "standard", "syzygy": None, "soft_nodes": None, "hindsight": 0.0} | stored["settings"]
    return {"sizes": {}, "makers": {}, "search_version": 1} | stored | {"settings": settings}


FORMAT = StateFormat("the manifest of a datagen folder", "--out", (_from_version_1,))


@dataclass(frozen=True)
class DatagenSettings:
    """These settings decide which positions come out."""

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
    hindsight: float = 0.0  # the decay of `with_hindsight`; 0 keeps the engine's own scores
    rank: int = 0  # among the processes of one job, each of which has other openings
    ranks: int = 1

    def __post_init__(self) -> None:
        within("--hindsight", self.hindsight, 0, 1)
        one_of("--to", self.output, OUTPUTS)
        if self.output == "viri" and self.filter not in (None, "none"):
            raise ConfigError("viriformat stores whole games; filter them when training")

    @classmethod
    def of(
        cls, player: Contestant, games: GameSettings, seed: int, output: str, filter: str | None = None
    ) -> "DatagenSettings":
        openings = games.book, games.random_plies, seed
        return cls(*player, games.adjudication, *openings, output, filter, None, games.trust_code, games.start)

    @property
    def rules(self) -> Filter:
        return as_filter(self.filter or ("none" if self.output == "viri" else "quiet"))

    def open_pool(self) -> PlayerPool:
        check_limit(self.engine, self.limit)
        return PlayerPool(self.engine, self.options, self.limit.timeout, trust_code=self.trust_code)

    def for_manifest(self) -> dict[str, Any]:
        """Return the settings as a flat mapping, without those that change no position."""
        flat = asdict(self)
        flat |= flat.pop("limit") | flat.pop("adjudication")
        del flat["timeout"], flat["margin"], flat["equal_time"], flat["trust_code"]
        return flat


def new_seed() -> int:
    return secrets.randbelow(2**31)


def seed_of(folder: Folder) -> int:
    """Return the seed that a folder was begun with. A new folder draws its own, so that no two hold the same games."""
    return stored_setting(folder, "seed", new_seed())


def _manifest(folder: Folder) -> AbstractContextManager[dict[str, Any] | None]:
    if (size := folder.sizes().get(MANIFEST)) is None:
        return nullcontext()
    return FORMAT.parsing(folder.path_of(MANIFEST), size, lambda: folder.read(MANIFEST))


def stored_setting(folder: Folder, name: str, default: Any) -> Any:
    """Return a setting that a folder was begun with, or `default` for a new folder."""
    with _manifest(folder) as manifest:
        return type(default)(manifest["settings"][name]) if manifest else default


def positions_in(folder: Folder) -> int:
    with _manifest(folder) as manifest:
        return int(manifest["positions"]) if manifest else 0


class Shards:
    def __init__(self, folder: Folder, settings: DatagenSettings, shard_size: int, makers: dict[str, str]) -> None:
        """`makers` holds digests of the engine and the book, which tell them from others of the same names."""
        self._folder, self._settings, self._shard_size, self._makers = folder, settings, shard_size, makers
        self._sizes: dict[str, int] = {}  # bytes, by file name
        self.files = self.games = self._written_rows = self._waiting_rows = 0
        self._waiting: list[Positions] = []
        self._search_version = SEARCH_VERSION  # of the built-in engine, when the last rows were added
        self._last_manifest: bytes | None = None  # as this command has read or written it
        if MANIFEST in (found := folder.sizes()):
            self._read_manifest(found)
        elif any(name.startswith("part-") for name in found):
            raise ConfigError(f"{folder} is in use already; choose another --out")

    def _read_manifest(self, found: dict[str, int]) -> None:
        current = self._settings.for_manifest()
        with _manifest(self._folder) as manifest:
            assert manifest
            self._last_manifest = self._folder.read(MANIFEST)
            changed = [f"{key} {value}" for key, value in manifest["settings"].items() if current[key] != value]
            self.files, self.games, self._written_rows = (int(manifest[key]) for key in ("files", "games", "positions"))
            self._sizes, self._search_version = dict(manifest["sizes"]), int(manifest["search_version"])
            replaced = [name for name, mark in manifest["makers"].items() if self._makers.get(name) != mark]
        if changed and self.files:
            problem = f"{self._folder} was made with other settings: {', '.join(changed)}"
            raise ConfigError(f"{problem}; choose another --out")
        if replaced and self.files:
            problem = f"the {' and the '.join(replaced)} changed since {self._folder} was begun"
            raise ConfigError(f"{problem}; put that back, or choose another --out")
        for shard in map(self._shard, range(self.files)):
            if shard not in found or found[shard] != self._sizes.setdefault(shard, found[shard]):
                problem = f"{self._folder.path_of(shard)} {'has changed' if shard in found else 'is missing'}"
                raise DataError(f"{problem}, and {MANIFEST} counts its rows; put it back, or choose another --out")

    def _shard(self, number: int) -> str:
        return f"part-{number:05d}.{self._settings.output}"

    def _check_alone(self) -> None:
        is_begun = self._last_manifest or MANIFEST in self._folder.sizes()
        if is_begun and self._folder.read(MANIFEST) != self._last_manifest:
            raise ConfigError(f"{self._folder} is being filled by another command too; choose another --out")

    def _write_manifest(self) -> None:
        counts = {"files": self.files, "games": self.games, "positions": self._written_rows, "sizes": self._sizes}
        content = {"settings": self._settings.for_manifest(), "makers": self._makers, **counts}
        content["search_version"] = self._search_version
        self._folder.write(MANIFEST, encoded := FORMAT.encoded(content))
        self._last_manifest = encoded

    @property
    def total(self) -> int:
        return self._written_rows + self._waiting_rows

    def add(self, game: Positions) -> None:
        if self._search_version != SEARCH_VERSION and self.files and not program_of(self._settings.engine):
            log.info("%s was begun with an earlier built-in search, and goes on with the new one", self._folder)
        self._search_version = SEARCH_VERSION
        self._waiting.append(game)
        self._waiting_rows += len(game)
        if self._waiting_rows >= self._shard_size:
            self.flush()

    def flush(self) -> None:
        """Write what is waiting as a shard. One that the manifest does not count yet is written again after a kill."""
        if not self._waiting_rows:
            return
        output = self._settings.output
        if output == "viri":
            content = b"".join(encode_games(game, np.arange(len(game)) == 0) for game in self._waiting)
        else:
            content = encode(Positions.concat(self._waiting), f".{output}")
        self._check_alone()
        if not self.files:
            self._write_manifest()
        shard = self._shard(self.files)
        self._folder.write(shard, content)
        self._sizes[shard] = len(content)
        self.files += 1
        self.games += len(self._waiting)
        self._written_rows = self.total
        self._waiting, self._waiting_rows = [], 0
        self._write_manifest()


@contextmanager
def open_shards(folder: Folder, settings: DatagenSettings, shard_size: int, makers: dict[str, str]) -> Iterator[Shards]:
    """Lock and open the folder. However the work ends, the waiting rows are written."""
    within("--shard-size", shard_size, 1)
    with folder.claimed():
        shards = Shards(folder, settings, shard_size, makers)
        try:
            yield shards
        finally:
            shards.flush()
