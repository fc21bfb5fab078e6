"""JSON files in which a command keeps its place, so that it can be stopped and continued."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chesseval.errors import ChessevalError, DataError
from chesseval.storage.writing import write_bytes

MAX_BYTES = 64 << 20

Migration = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class StateFormat:
    what: str  # such as "the state of a match"
    flag: str  # the option that names another place
    migrations: tuple[Migration, ...] = ()  # from version 1 to 2, from 2 to 3, and so on

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def reading(self, path: Path) -> AbstractContextManager[dict[str, Any]]:
        return self.parsing(str(path), path.stat().st_size, path.read_bytes)

    @contextmanager
    def parsing(self, path: str, size: int, read: Callable[[], bytes]) -> Iterator[dict[str, Any]]:
        """Yield the content, migrated to the current version. An error in the `with` block is reported as damage."""
        if size > MAX_BYTES:
            raise DataError(f"{path} is not {self.what}: the limit is {MAX_BYTES >> 20} MiB")
        try:
            stored = dict(json.loads(read()))
            if stored["format_version"] > self.version:
                raise DataError(f"{path} was written by a newer chesseval; upgrade chesseval")
            for migrate in self.migrations[stored["format_version"] - 1 :]:
                stored = migrate(stored)
            yield stored
        except ChessevalError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
            raise DataError(f"{path} is damaged, or is not {self.what}; choose another {self.flag}") from None

    def encoded(self, content: dict[str, Any]) -> bytes:
        return (json.dumps({"format_version": self.version, **content}, indent=2) + "\n").encode()

    def write(self, path: Path, content: dict[str, Any]) -> None:
        write_bytes(path, self.encoded(content))
