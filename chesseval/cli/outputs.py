"""The one check that a command's outputs destroy neither its inputs, nor each other, nor a file of another kind."""

from collections.abc import Iterable, Iterator
from os.path import exists, expanduser  # unlike those of Path, they take any text
from pathlib import Path
from typing import NamedTuple

from chesseval.errors import ChessevalError, ConfigError

POSITIONS, GAMES_FILE, CHECKPOINT, NET, SIDECAR = "positions", "games", "a checkpoint", "a net", "a net's sidecar"
LAUNCHER, VECTORS = "a launcher", "test vectors"
_OF_A_RUN = ("config.yaml", "summary.json", "chosen.json", "data-index.json")


class Output(NamedTuple):
    flag: str
    path: Path | None
    replaces: tuple[str, ...] = ()  # the kinds of file that it is meant to take the place of


def _parts(source: Path) -> Iterator[Path]:
    """Give an input and all the files that are read with it."""
    yield from (source, Path(f"{source}.json"))
    if source.is_dir():
        yield from (*(source / name for name in _OF_A_RUN), *source.glob("checkpoints/*"))


def _place(path: Path) -> object:
    """Return a key that is equal for all the names of one file, whether or not it exists yet."""
    if path.exists() and (status := path.stat()).st_ino:
        return status.st_dev, status.st_ino
    return path.resolve()


def kind_of(path: Path) -> str | None:
    from chesseval.formats.registry import holds_positions, recognise
    from chesseval.play.launcher import MARK
    from chesseval.storage.paths import is_run
    from chesseval.storage.streams import members

    with path.open("rb") as file:
        head = file.read(256)
    if head.startswith(b"PK") and b"data.pkl" in head:
        return CHECKPOINT
    if head.startswith(b"{") and b'"architecture"' in head:
        return SIDECAR
    if head.startswith(b'[\n{"fen":"') and b'","rows":[[' in head:
        return VECTORS
    if head.startswith((b"#!", b"@echo off", b"\x7fELF", b"MZ\x90")):
        return LAUNCHER if MARK.encode() in head else "a program"
    if Path(f"{path}.json").is_file() or path.suffix in (".nnue", ".safetensors", ".onnx"):
        return NET
    if path.name in _OF_A_RUN and is_run(path.parent):
        return "a part of a run"
    try:
        if members(str(path)):
            return "an archive"
    except ChessevalError:
        return None
    return (GAMES_FILE if recognise(str(path))[0].name == "pgn" else POSITIONS) if holds_positions(str(path)) else None


def check_outputs(outputs: Iterable[Output], inputs: Iterable[str | Path | None]) -> None:
    """An input that is no file, such as an option's value, counts for nothing."""
    sources = map(Path, filter(exists, map(expanduser, map(str, filter(None, inputs)))))
    taken = {_place(part): "one of the inputs" for source in sources for part in filter(exists, _parts(source))}
    for flag, path, replaces in outputs:
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue
        if role := "a folder" if path.is_dir() else taken.get(_place(path)):
            raise ConfigError(f"{path} is {role}; choose another {flag}")
        if path.exists() and (kind := kind_of(path)) and kind not in replaces:
            raise ConfigError(f"{path} holds {kind}; choose another {flag}")
        taken[_place(path)] = f"also written as {flag}"
