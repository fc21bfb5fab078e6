"""A folder that a command fills with whole files, on a disk or in an object store."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from chesseval.errors import ConfigError
from chesseval.runtime.secrets import is_uri
from chesseval.storage.hub import SCHEME
from chesseval.storage.objects import StoredObject, objects_under, put_object
from chesseval.storage.remote import is_web
from chesseval.storage.writing import claimed, write_bytes


class Folder:
    def __init__(self, place: str | Path) -> None:
        self._place = str(place)

    def __str__(self) -> str:
        return self._place

    def path_of(self, name: str) -> str:
        return str(Path(self._place, name))

    def sizes(self) -> dict[str, int]:
        """Return the size of each file, by its name."""
        return {path.name: path.stat().st_size for path in Path(self._place).glob("*") if path.is_file()}

    def read(self, name: str) -> bytes:
        return Path(self.path_of(name)).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        write_bytes(Path(self.path_of(name)), content)

    def claimed(self) -> AbstractContextManager[None]:
        return claimed(Path(self._place))


class _StoredFolder(Folder):
    def path_of(self, name: str) -> str:
        return f"{self._place}/{name}"

    def sizes(self) -> dict[str, int]:
        return objects_under(self._place)

    def read(self, name: str) -> bytes:
        stored = StoredObject(self.path_of(name))
        return stored.read(0, stored.size)

    def write(self, name: str, content: bytes) -> None:
        put_object(self.path_of(name), content)

    def claimed(self) -> AbstractContextManager[None]:
        return nullcontext()  # A store has no locks, so its writer must look for another's changes.


def open_folder(place: str | Path, *inside: str) -> Folder:
    if not is_uri(place := str(place)):
        return Folder(Path(place, *inside).expanduser())
    if is_web(place) or place.startswith(SCHEME) or "?" in place:
        raise ConfigError(f"{place} cannot be written; give a folder, or one in a store, such as s3://BUCKET/NAME")
    return _StoredFolder("/".join([place.rstrip("/"), *inside]))
