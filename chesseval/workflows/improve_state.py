"""The folder that `improve` fills: a folder for each generation, and the record of those that are done."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from chesseval.config.checks import build
from chesseval.errors import ConfigError
from chesseval.play.engine import SEARCH_VERSION
from chesseval.play.reports import elo_in_words
from chesseval.play.shards import new_seed
from chesseval.storage.state import StateFormat

# Version 1 had no totals of their own and the first search. Its seed was 0 unless each command gave another.
FORMAT = StateFormat("the record of `improve`", "--out", (lambda stored: stored | {"seed": 0, "search_version": 1},))
_TUNED_KEYS = ("loss.result_weight", "loss.result_weight_end", "model.hidden")
_TOTALS = {"total_elo": "elo", "total_error": "elo_error", "total_low": "elo_low", "total_high": "elo_high"}


@dataclass(frozen=True)
class Generation:
    kept: bool
    games: int  # of its SPRT against the best net before it
    elo: float  # in those games; an SPRT stops when it is ahead, so this flatters a net that was kept
    elo_error: float
    total_elo: float | None = None  # of a kept net against the origin, in a match of fixed length
    total_error: float | None = None
    total_low: float | None = None
    total_high: float | None = None


def _checked(keys: dict[str, Any]) -> dict[str, Any]:
    """These become overrides, so a stranger's file must not be able to name any other."""
    if not all(key in _TUNED_KEYS and isinstance(value, int | float | None) for key, value in keys.items()):
        raise ValueError
    return keys


class ImproveState:
    def __init__(self, folder: Path, origin: dict[str, Any], seed: int | None) -> None:
        """`origin` says what it all starts from. Without a `seed`, a new folder draws one."""
        self.folder, self._path, self._origin = folder, folder / "improve.json", origin
        self.generations: list[Generation] = []
        self._tuned: dict[int, dict[str, Any]] = {}  # the keys that games have changed, by generation
        self.seed, self._search_version = new_seed(), SEARCH_VERSION
        if self._path.exists():
            self._read()
        elif any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise ConfigError(f"{folder} is in use already; choose another --out")
        self.seed = self.seed if seed is None else seed
        self._write()

    def _read(self) -> None:
        with FORMAT.reading(self._path) as stored:
            origin, self.seed = dict(stored["origin"]), int(stored["seed"])
            self._search_version = int(stored["search_version"])
            self._tuned = {int(number): _checked(keys) for number, keys in stored.get("tuned", {}).items()}
            self.generations = [build(Generation, each) for each in stored["generations"]]
        changed = [f"--{name} {origin.get(name)}" for name, value in self._origin.items() if origin.get(name) != value]
        if changed and any(self.folder.glob("generation-*/*/[!.]*")):
            raise ConfigError(f"{self.folder} was begun with {', '.join(changed)}; choose another --out")

    def _write(self) -> None:
        generations = [asdict(each) for each in self.generations]
        facts = {"origin": self._origin, "seed": self.seed, "search_version": self._search_version}
        FORMAT.write(self._path, facts | {"tuned": self._tuned, "generations": generations})

    def adopt_search(self) -> bool:
        """Record that the next games are those of today's built-in search. Returns whether that is a change."""
        is_new, self._search_version = self._search_version != SEARCH_VERSION, SEARCH_VERSION
        self._write()
        return is_new

    def add(self, generation: Generation) -> None:
        self.generations.append(generation)
        self._write()

    def set_tuned(self, number: int, keys: dict[str, Any]) -> None:
        self._tuned[number] = keys
        self._write()

    @property
    def last_tuned(self) -> int:
        return max(self._tuned, default=0)

    def tuned_keys(self, number: int) -> dict[str, Any]:
        """Return the keys that games have chosen up to this generation. Later choices prevail."""
        return {
            key: value for each, keys in sorted(self._tuned.items()) if each <= number for key, value in keys.items()
        }

    @property
    def lacks_total(self) -> bool:
        return self.best > 0 and self.generations[self.best - 1].total_elo is None

    def set_total(self, report: dict[str, Any]) -> None:
        """Record how the best net did in a match against the origin."""
        total = {key: report[source] for key, source in _TOTALS.items()}
        self.generations[self.best - 1] = replace(self.generations[self.best - 1], **total)
        self._write()

    def home(self, number: int) -> Path:
        return self.folder / f"generation-{number:03d}"

    @property
    def best(self) -> int:
        """The last generation that was kept, or 0."""
        return max((number for number, each in enumerate(self.generations, 1) if each.kept), default=0)

    def table(self) -> list[dict[str, Any]]:
        """List each generation, with the best net's Elo over the origin after it."""
        rows, total = [], dict.fromkeys(_TOTALS, 0.0)
        for number, each in enumerate(map(asdict, self.generations), 1):
            total = {key: each[key] for key in total} if each["kept"] else total
            rows.append({"generation": number, **each, **total})
        return rows


def generation_in_words(row: dict[str, Any]) -> str:
    text = f"generation {row['generation']}: {'kept' if row['kept'] else 'not kept'} after {row['games']:,} games"
    if not row["total_error"]:  # No net has been kept, or the best one has yet to play the first.
        return text
    total = elo_in_words(row["total_elo"], row["total_low"], row["total_high"])
    return f"{text}; the best net so far against the first: {total}"
