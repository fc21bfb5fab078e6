"""The files that a path, folder, archive, glob or URI stands for."""

import fnmatch
import glob
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from chesseval.config.data import LEAST_BYTES
from chesseval.errors import DataError
from chesseval.runtime.secrets import hidden, is_uri
from chesseval.runtime.threads import ordered_map
from chesseval.storage import hub
from chesseval.storage.remote import CONNECTIONS, files_under, forget, is_web, pages_of
from chesseval.storage.streams import MEMBER, cut_to, errors_of, members, split_cut, split_member, stored_size

IsData = Callable[[str], bool]

_COMPANION_STARTS = (".", "_", "readme", "license", "licence")
_COMPANION_ENDS = (".md", ".yaml", ".yml", ".crc", ".png", ".log", ".sha256")
_SIGNS_OF_A_RUN = ("checkpoints", "data-index.json", "summary.json")
_SIGNS_OF_A_SPREADSHEET = {"[Content_Types].xml", "mimetype"}


def _is_companion(name: str) -> bool:
    """Return whether a file or folder is one that lies beside data without being data."""
    return name.lower().startswith(_COMPANION_STARTS) and name not in (".", "..")


def name_of(path: str) -> str:
    """Return the last part of a path or a URI, without any query."""
    return Path(path.partition("?")[0] if is_uri(path) else path).name


def is_run(folder: Path) -> bool:
    return (folder / "config.yaml").exists() and any((folder / name).exists() for name in _SIGNS_OF_A_RUN)


def _data_among(names: Sequence[str], prefix: str, is_data: IsData) -> list[str]:
    """Return the data files of a folder, given the names of all the files in and below it."""
    runs = {name.partition("checkpoints/last.pt")[0] for name in names if name.endswith("/checkpoints/last.pt")}
    return [
        prefix + name
        for name in sorted(names)
        if not (any(map(_is_companion, name.split("/"))) or name.lower().endswith(_COMPANION_ENDS))
        and not name.startswith(tuple(runs))
        and (not name.lower().endswith(".json") or is_data(prefix + name))
    ]


def _walk(root: Path) -> Iterator[str]:
    """Yield the files under `root`. Each folder is visited once: by its own name, or else by its first link."""
    waiting, linked = deque([root]), deque[Path]()
    seen = set()
    while waiting or linked:
        folder = (waiting or linked).popleft()
        resolved = folder.resolve()
        if resolved in seen or (folder != root and (is_run(folder) or root.resolve().is_relative_to(resolved))):
            continue
        seen.add(resolved)
        inside = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        with errors_of(str(folder)), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if not entry.is_dir():
                    yield inside + entry.name
                elif not _is_companion(entry.name):
                    (linked if entry.is_symlink() else waiting).append(Path(entry))


def _matches(path: Path) -> list[Path]:
    """Return a glob's matches. The existing folders at its start are taken literally, whatever their names hold."""
    root = next(folder for folder in path.parents if folder.is_dir())
    found: dict[tuple[Path, str], Path] = {}
    names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    for name in sorted(map(Path, names), key=lambda name: len(name.parts)):
        if not any(is_run(root / inner) for inner in (name, *name.parents[:-1])):
            found.setdefault(((root / name).parent.resolve(), name.name), root / name)
    return list(found.values())


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether a key, or a folder above it, matches the pattern."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return any(_fits(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def is_parquet(path: str) -> bool:
    return name_of(split_cut(path)[0]).endswith(".parquet")


def _is_object(uri: str) -> bool:
    """Asking for an object needs no right to list. An empty one only marks a folder."""
    forget(uri)
    try:
        return not uri.endswith("/") and "/" in uri.partition("://")[2] and pages_of(uri).size > 0
    except DataError:
        return False


def _objects(uri: str, is_data: IsData) -> list[str]:
    if split_member(uri)[1] or is_web(uri) or ("*" not in uri and not uri.startswith(hub.SCHEME) and _is_object(uri)):
        return [uri]
    folder = uri.partition("*")[0].rpartition("/")[0] if "*" in uri else uri.rstrip("/")
    names = list(files_under(folder))
    pattern = [part for part in uri[len(folder) :].split("/") if part]
    if not names and not pattern:
        return [uri]
    found = _data_among([name for name in names if _fits(name.split("/"), pattern)], f"{folder}/", is_data)
    return [name for name in found if name.endswith(".parquet") and not pattern] or found


def _files(path: Path, is_data: IsData) -> list[str]:
    if path.is_dir():
        return [str(Path(name)) for name in _data_among(list(_walk(path)), f"{path}/", is_data)]
    if path.is_file() or split_member(str(path))[1]:
        return [str(path)]
    if path.exists():
        raise DataError(f"{path}: data is read more than once, so it must be a file, not a pipe or a device")
    matches = [match for match in _matches(path) if match != path]
    if broken := [match for match in matches if not match.exists()]:
        raise DataError(f"{broken[0]}: no such file")
    return sorted({file for match in matches for file in _files(match, is_data)})


def _unpacked(file: str, is_data: IsData) -> list[str]:
    if is_parquet(file) or (names := members(file)) is None:
        return [file]
    if _SIGNS_OF_A_SPREADSHEET & set(names):
        raise DataError(f"{file}: this is a spreadsheet; save it as CSV")
    if not (found := _data_among(names, file + MEMBER, is_data)):
        raise DataError(f"{file}: the archive holds no data files")
    return found


def _first_bytes(files: Iterable[str], budget: int) -> Iterator[str]:
    """Yield whole files while they fit, and then the start of one more. The later ones are never opened."""
    for file in files:
        if (size := stored_size(file)) > budget:
            yield from [cut_to(file, budget)] * (budget >= LEAST_BYTES)
            return
        budget -= size
        yield file


def expand(spec: str, is_data: IsData = lambda _: False, max_bytes: int = 0) -> list[str]:
    """Return the files, sorted. An existing name is never taken for a glob. `is_data` judges a folder's .json."""
    spec = hidden(spec)
    path = Path(spec).expanduser()
    if found := _objects(spec, is_data) if is_uri(spec) else _files(path, is_data):
        for file in filter(is_uri, found):
            forget(split_member(file)[0])
        threads = CONNECTIONS if is_uri(spec) and not max_bytes else 0
        with closing(ordered_map(lambda file: _unpacked(file, is_data), found, threads)) as unpacked:
            names = itertools.chain.from_iterable(unpacked)
            return list(_first_bytes(names, max_bytes) if max_bytes else names)
    if path.is_dir():
        raise DataError(f"{spec}: the folder holds no data files")
    hint = "; in an override, several paths are written [a,b]" if "," in path.name else ""
    raise DataError(f"{spec}: no such file{hint}")
