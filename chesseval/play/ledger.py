"""The file in which a match or a tournament keeps its counts, so that it can be stopped and continued."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chesseval.errors import ConfigError, DataError
from chesseval.play.match import MatchSettings, Pairing, Tally
from chesseval.storage.writing import write_json

FORMAT_VERSION = 1


class Ledger:
    """Opening one that exists gives the pairings their counts. The number of games and the SPRT may change."""

    def __init__(self, path: Path, pairings: Sequence[Pairing], settings: MatchSettings) -> None:
        self._path, self._pairings = path, pairings
        sides = [side for pairing in pairings for side in (pairing.a, pairing.b)]
        facts = {
            "players": [side.pool.identity for side in sides],
            "limits": [asdict(side.limit) | {"timeout": None} for side in sides],
            "openings": settings.openings.identity,
            "adjudication": asdict(settings.adjudication),
        }
        self._settings: dict[str, Any] = json.loads(json.dumps(facts))
        if path.exists():
            self._read()
        self.save()

    def _read(self) -> None:
        try:
            stored = json.loads(self._path.read_bytes())
            version, settings = stored["format_version"] + 0, dict(stored["settings"])
            tallies = [Tally(**tally) for tally in stored["tallies"]]
            if not all(len(x.pairs) == 5 and len(x.games) == 3 and 2 * sum(x.pairs) == sum(x.games) for x in tallies):
                raise ValueError
        except (ValueError, KeyError, TypeError):
            raise DataError(
                f"{self._path} is damaged, or is not the state of a match; choose another --state"
            ) from None
        if version > FORMAT_VERSION:
            raise DataError(f"{self._path} was written by a newer chesseval; upgrade chesseval")
        if changed := [name for name, value in self._settings.items() if settings.get(name) != value]:
            raise ConfigError(f"{self._path} is of games with other {' and '.join(changed)}; choose another --state")
        for pairing, tally in zip(self._pairings, tallies, strict=False):
            pairing.tally = tally

    def save(self) -> None:
        tallies = [asdict(pairing.tally) for pairing in self._pairings]
        write_json(self._path, {"format_version": FORMAT_VERSION, "settings": self._settings, "tallies": tallies})
