"""The files that a path, folder, glob or URI stands for."""

import glob
from pathlib import Path

from chesseval.errors import DataError
from chesseval.runtime.forks import with_polars
from chesseval.storage.objects import is_uri, list_objects

_COMPANION_STARTS = (".", "_", "readme", "license", "licence")
_COMPANION_ENDS = (".md", ".json", ".yaml", ".yml", ".crc", ".png", ".log", ".sha256")


def _is_companion(relative: Path) -> bool:
    """Files that lie beside data in a folder without being data."""
    hidden = any(part.lower().startswith(_COMPANION_STARTS) for part in relative.parts)
    return hidden or relative.name.lower().endswith(_COMPANION_ENDS)


def expand(spec: str) -> list[str]:
    """In sorted order. A name that exists is never taken for a glob."""
    path = Path(spec).expanduser()
    if is_uri(spec):
        found = with_polars(list_objects, spec)
    elif path.is_dir():
        files = (file for file in path.rglob("*") if not file.is_dir())
        found = sorted(str(file) for file in files if not _is_companion(file.relative_to(path)))
    elif path.is_file():
        found = [str(path)]
    elif path.exists():
        raise DataError(f"{spec}: data is read more than once, so it must be a file, not a pipe or a device")
    else:
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
        found = sorted({file for match in matches for file in expand(match)} if matches != [str(path)] else ())
    if not found:
        missing = "no such file" + "; in an override, several paths are written [a,b]" * ("," in path.name)
        raise DataError(f"{spec}: {'the folder holds no data files' if path.is_dir() else missing}")
    return found
