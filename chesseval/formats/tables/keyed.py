"""The keys of records that stand one on a line, as JSON objects and EPD's operations do."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from chesseval.config.data import Reading, named_role
from chesseval.formats.tables import names
from chesseval.formats.tables.columns import Column, Roles, choose_roles, fen_column

SAMPLED_LINES = 64
MAX_KEYS = 256  # Further keys are looked at only if their names tell of a role.


class KeySurvey:
    """Records may differ in their keys, so each block is searched for new ones. The roles follow the keys so far."""

    def __init__(
        self, path: str, reading: Reading, parse: Callable[[str], Mapping[str, str]], key_pattern: str
    ) -> None:
        """`parse` gives a line's values by key. `key_pattern` finds what may be keys, each with one word in it."""
        self._path, self._reading, self._parse, self._key_pattern = path, reading, parse, key_pattern
        self._given = {named_role(item)[1] for item in reading.columns or ()}
        self._samples: dict[str, list[str]] = {}
        self._examined: set[str] = set()
        self.roles = Roles()
        self.evidence: Counter[str] = Counter()  # about the labels that `roles` names

    def _tells_of_a_role(self, key: str) -> bool:
        return bool(
            key in self._given or names.role_of_name(key) or names.suggested_role(key) or names.qualifier_of(key)
        )

    def _sample(self, lines: pl.Series, only: str | None = None) -> None:
        for line in lines.gather_every(len(lines) // SAMPLED_LINES + 1):
            for key, value in self._parse(line).items():
                if key == only or (only is None and (key in self._samples or len(self._samples) < MAX_KEYS)):
                    self._samples.setdefault(key, []).append(value)

    def look_at(self, lines: pl.Series, taken: Sequence[str] = ()) -> None:
        """Search a block for new keys, and update the roles. `taken` are roles that the format fills by itself."""
        known = len(self._samples)
        if not known:
            self._sample(lines)
        found = lines.str.extract_all(self._key_pattern).explode().drop_nulls().unique(maintain_order=True)
        for text in found:
            key = text.strip(' \t"=:;,|')
            if key not in self._examined and key not in self._samples and self._tells_of_a_role(key):
                self._sample(lines.filter(lines.str.contains(text, literal=True)), only=key)
            self._examined.add(key)
        if len(self._samples) > known:
            before = self.roles.names
            columns = [Column(key, tuple(values)) for key, values in self._samples.items()]
            self.roles = choose_roles(self._path, columns, self._reading, fen_column(columns), taken)
            if any(self.roles.names.get(role) != key for role, key in before.items()):
                self.evidence.clear()
