"""Which column of a table, or which key of a record, has which role.

A named column becomes a label only if its name or its spelling says so. One that looks like a label, or that
qualifies one, is read or else named to the user.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chesseval.config.data import Reading, named_role
from chesseval.errors import DataError, option
from chesseval.formats.base import Scan
from chesseval.formats.tables import contents, names
from chesseval.formats.tables.cells import BOUND_ROLES, BOUND_WORDS, TYPE_WORDS, word_in
from chesseval.formats.tables.sidelines import may_have_lines
from chesseval.storage.streams import Block

LABEL_ROLES = ("cp", "mate", "result")
_IN_WORDS = {"cp": "score", "mate": "mate", "result": "result"}
_VIEW_OF_WORD = {"white": "white", "w": "white", "stm": "stm", "mover": "stm", "relative": "stm", "side to move": "stm"}
_WORDS_OF_ROLE = {"score_type": TYPE_WORDS} | dict.fromkeys(BOUND_ROLES, BOUND_WORDS)
_LISTED_NAMES = 8


class Column(NamedTuple):
    name: str  # empty in a table without a header
    sample: contents.Sample


@dataclass
class Roles:
    """The roles of one file's columns."""

    indices: dict[str, int] = field(default_factory=dict)  # the column's index, by role
    names: dict[str, str] = field(default_factory=dict)  # the column's name, by role
    views: dict[str, str] = field(default_factory=dict)  # score_pov and result_pov, where the file states them
    passed_over: list[str] = field(default_factory=list)  # the names of the other columns
    warnings: list[str] = field(default_factory=list)

    def notes(self) -> list[str]:
        """Name the columns that are read and those that are not."""
        read = ", ".join(f"{role} = {name!r}" for role, name in self.names.items() if name)
        others = ", ".join(map(repr, self.passed_over[:_LISTED_NAMES]))
        if len(self.passed_over) > _LISTED_NAMES:
            others += f" and {len(self.passed_over) - _LISTED_NAMES:,} more"
        return [note for note in (read, others and f"{others} passed over") if note]

    def scan(self, blocks: list[Block], layout: dict[str, Any], evidence: Counter[str], notes: list[str]) -> Scan:
        """Return the scan of a file whose columns have these roles."""
        has_lines = may_have_lines(self.indices)
        all_evidence = dict(+evidence) | names.unit_in_name(self.names.get("cp", ""))
        layout = layout | {"has_lines": has_lines}
        return Scan(blocks, layout, all_evidence, notes, not has_lines, dict(self.views), self.warnings)


class _RoleChooser:
    """Assigns roles, from the surest evidence to the weakest. `taken` are roles that the format fills by itself."""

    def __init__(self, path: str, columns: Sequence[Column], reading: Reading, taken: Sequence[str]) -> None:
        self._path, self._columns, self._reading, self._taken = path, columns, reading, taken
        self._free = dict(enumerate(columns))
        self.roles = Roles()

    def _refusal(self, cause: str) -> DataError:
        examples = "fen,skip,cp,result" + (" or cp:NAME,skip:NAME" if self._columns[-1].name else "")
        return DataError(f"{self._path}: {cause}. Give the roles in {option('columns')}, such as {examples}")

    def _is_vacant(self, role: str) -> bool:
        return role not in self.roles.indices and role not in self._taken

    def give(self, role: str, index: int) -> None:
        self._free.pop(index, None)
        if role != "skip":
            self.roles.indices[role] = index

    def _give_to_one(self, role: str, indices: Sequence[int]) -> None:
        if len(indices) > 1 and role != "move":
            first, second = (self._columns[index].name or f"column {index + 1}" for index in indices[:2])
            raise self._refusal(f"both {first!r} and {second!r} could be the {role}")
        if indices:
            self.give(role, indices[0])

    def by_place(self, roles: Sequence[str]) -> None:
        if len(roles) > len(self._columns):
            problem = f"names {len(roles)} columns, but there are {len(self._columns)}"
            raise DataError(f"{self._path}: {option('columns')} {problem}")
        for index, role in enumerate(roles):
            self.give(role, index)

    def by_given_names(self, given: Sequence[tuple[str, str]]) -> None:
        known = [column.name.strip() for column in self._columns]
        for role, name in given:
            if name in known:
                self.give(role, known.index(name))
            elif role != "skip":
                listed = ", ".join(map(repr, filter(None, known[:40]))) or "no names"
                raise DataError(f"{self._path}: {option('columns')} names {name!r}, but the file has {listed}")

    def by_usual_names(self) -> None:
        for role in filter(self._is_vacant, ("fen", *LABEL_ROLES, "move")):
            named = [index for index, column in self._free.items() if names.role_of_name(column.name) == role]
            ranks = {index: names.plainness(self._columns[index].name) for index in named}
            self._give_to_one(role, [index for index in named if ranks[index] == min(ranks.values())])

    def _suggested_role(self, column: Column) -> str | None:
        """Return the role that the column's name hints at, if its cells fit that role."""
        role, kind = names.suggested_role(column.name), contents.kind_of(column.sample)
        if role in ("cp", "label") and kind == "result":
            return "result"
        if role == "label":
            role = "result" if kind == "either" and len(column.sample) >= 10 else "cp"
            return role if kind != "empty" and contents.fits(role, column.sample) else None
        return role if role and contents.fits(role, column.sample) else None

    def by_suggestion(self) -> None:
        for role in filter(self._is_vacant, LABEL_ROLES):
            free = self._free.items()
            hinted = [index for index, column in free if column.name and self._suggested_role(column) == role]
            stated = [index for index, column in free if column.name and contents.stated_role(column.sample) == role]
            sure = [index for index in hinted if not names.is_doubtful(self._columns[index].name)]
            self._give_to_one(role, sure or stated)

    def _read_view(self, column: Column) -> None:
        key = "result_pov" if "result" in column.name.lower() else "score_pov"
        views = {_VIEW_OF_WORD.get(word) for word in map(word_in, column.sample) if word}
        if views and not getattr(self._reading, key):
            if len(views) > 1 or None in views:
                problem = f"{column.name!r} gives a point of view that is not White's or the side to move's in all rows"
                raise DataError(f"{self._path}: {problem}; rewrite the labels, or set {option(key)} if it misleads")
            self.roles.views[key] = str(views.pop())

    def qualifiers(self) -> None:
        """Find the columns that say what a score means: its type, its bound, its line's rank or its point of view."""
        for index, column in list(self._free.items()):
            stated = contents.stated_role(column.sample)
            role = stated if stated in ("score_type", "bound") else names.qualifier_of(column.name)
            words = set(map(word_in, column.sample)) - {""}
            known = _WORDS_OF_ROLE.get(role or "")
            if role == "view":
                self._read_view(column)
                self.give("skip", index)
            elif role and known and not stated and not words <= known.keys():
                unknown = min(words - known.keys())[:40]
                raise self._refusal(f"{column.name!r} seems to qualify the score, in an unknown way: {unknown!r}")
            elif role:
                self._give_to_one(role, [index] if self._is_vacant(role) else [self.roles.indices[role], index])

    def by_content(self) -> None:
        """Assign roles to columns that have no names, by what their cells hold."""
        if any(contents.names_a_label(column.sample) for column in self._free.values()):
            raise self._refusal("some cells name their label, as in result:1.0, and others do not")
        kinds = {index: contents.kind_of(column.sample) for index, column in self._free.items()}
        if moves := [index for index, kind in kinds.items() if kind == "move"]:
            self.give("move", moves[0])
            del kinds[moves[0]]
        if len(kinds) > 2 or self.roles.indices["fen"] > 0:
            kinds = {index: kind for index, kind in kinds.items() if kind not in ("index", "text")}
        while len(kinds) > 2 and kinds[max(kinds)] == "empty":
            del kinds[max(kinds)]

        found = list(kinds.values())
        if len(found) > 2:
            raise self._refusal(f"{len(found)} columns could hold labels, and no header says which do")
        if len(found) == 1:
            result_first = found[0] == "result" or (found[0] == "either" and len(self._columns[0].sample) >= 10)
        else:  # The usual order holds unless the content says otherwise. What does not fit it is reported by line.
            result_first = bool(found) and found[0] in ("result", "either", "soft") and found[1] in ("cp", "index")
            result_first |= found[:1] == ["result"] and found[1] != "result"
        for role, index in zip(("result", "cp") if result_first else ("cp", "result"), kinds, strict=False):
            self.give(role, index)

    def check_unused(self) -> None:
        """Refuse a column that may be the missing label, and warn of one that is a second label of its kind."""
        unlabelled = all(map(self._is_vacant, LABEL_ROLES))
        numbers = []
        for column in self._free.values():
            role = names.role_of_name(column.name) or self._suggested_role(column)
            is_number = contents.kind_of(column.sample) in ("cp", "soft", "result")
            hinted = names.suggested_role(column.name)
            if not role and hinted in LABEL_ROLES and self._is_vacant(hinted) and contents.has_digits(column.sample):
                role = hinted  # Its cells are not spelt as that label's are.
            if not role and not names.is_other_measure(column.name):
                role = contents.likely_role(column.sample) or ("cp" if unlabelled and is_number else None)
                role = role if role and self._is_vacant(role) else None
            if role in LABEL_ROLES and self._is_vacant(role):
                cause = f"{column.name!r} may be the {_IN_WORDS[role]}, but its name or its cells leave that open"
                raise self._refusal(cause)
            if role in LABEL_ROLES:
                self.roles.warnings.append(f"{column.name!r} looks like a second {_IN_WORDS[role]}, and is not read")
            if is_number:
                numbers.append(repr(column.name))
        if unlabelled and numbers:
            self.roles.warnings.append(f"there is no label: the name of {' or '.join(numbers[:3])} suggests none")

    def finish(self) -> Roles:
        roles = self.roles
        depths = [index for index, column in self._free.items() if names.plain_name(column.name) == "depth"]
        if depths and "move" in roles.indices:  # the rows of one position may then be the lines of several searches
            self.give("depth", depths[0])
        roles.indices = dict(sorted(roles.indices.items(), key=lambda item: item[1]))
        roles.names = {role: self._columns[index].name for role, index in roles.indices.items()}
        roles.views |= names.views_in_names(self._path, roles.names, self._reading)
        others = (column.name for index, column in enumerate(self._columns) if index not in roles.indices.values())
        roles.passed_over = [name for name in others if name]
        roles.warnings = [f"{warning}; see {option('columns')}" for warning in roles.warnings]
        return roles


def choose_roles(
    path: str, columns: Sequence[Column], reading: Reading, fen: int | None = None, taken: Sequence[str] = ()
) -> Roles:
    """Assign the roles. `fen` is the column where the caller found FENs; `taken` are roles that the format fills."""
    chooser = _RoleChooser(path, columns, reading, taken)
    given = [named_role(item) for item in reading.columns or ()]
    if given and not given[0][1]:
        chooser.by_place([role for role, _ in given])
        return chooser.finish()

    chooser.by_given_names(given)
    chooser.by_usual_names()
    if "fen" not in chooser.roles.indices and fen is not None:
        chooser.give("fen", fen)
    chooser.qualifiers()
    if fen is not None and not any(column.name for column in columns):
        chooser.by_content()
    else:
        chooser.by_suggestion()
        chooser.check_unused()
    return chooser.finish()


def fen_column(columns: Sequence[Column]) -> int | None:
    """Return the index of the column whose cells are FENs, if there is exactly one."""
    found = [index for index, x in enumerate(columns) if x.sample and all(cell.count("/") == 7 for cell in x.sample)]
    return found[0] if len(found) == 1 else None
