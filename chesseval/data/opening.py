"""From sources to their files, each with what its labels mean."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

from chesseval.config.data import Source
from chesseval.data.index import Index
from chesseval.formats.base import DataFile
from chesseval.formats.conventions import disagreements, settle_tables
from chesseval.formats.pawn_worth import check_units
from chesseval.formats.registry import FORMATS, holds_positions
from chesseval.formats.writers import ENDINGS
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.secrets import is_uri
from chesseval.runtime.threads import ordered_map
from chesseval.storage.paths import expand
from chesseval.storage.streams import LARGE_BYTES, Stamp, split_cut, split_member, stored_size, unpack_if_large
from chesseval.storage.text import is_recoded

Listed = list[tuple[int, str]]  # files, each with the number of its source

_SPLIT_OFF = re.compile(rf"\.val(?i:{'|'.join(map(re.escape, ENDINGS))})(::first \d+ bytes)?$")


def list_files(sources: Sequence[Source]) -> Listed:
    expanded = (expand(source.path, holds_positions, int(source.max_bytes or 0)) for source in sources)
    return [(number, path) for number, paths in enumerate(expanded) for path in paths]


def _inode(path: str) -> object:
    """Return a key that is equal for all the names of one file."""
    if is_uri(path):
        return split_cut(path)[0]
    file, member = split_member(path)
    status = Path(file).stat()
    return member, status.st_dev, status.st_ino or path  # some file systems give no numbers


@dataclass
class TrainingFiles:
    """The files of training sources, without those that are meant for validating or testing."""

    trained: Listed
    split_off: Listed  # the NAME.val.ENDING of `convert --split`, found in a folder or by a glob
    named_elsewhere: list[str]

    @classmethod
    def of(cls, sources: Sequence[Source], others: Sequence[Source] = ()) -> "TrainingFiles":
        """If every file is among the `others`, all are kept: the user has asked to measure on the training data."""
        listed = list_files(sources)
        taken = {_inode(path) for _, path in list_files(others)}
        elsewhere = {path for _, path in listed if taken and _inode(path) in taken}
        elsewhere = set() if all(path in elsewhere for _, path in listed) else elsewhere
        listed = [(number, path) for number, path in listed if path not in elsewhere]
        with_main_part = {number for number, path in listed if not _SPLIT_OFF.search(path)}
        split_off = [(number, path) for number, path in listed if _SPLIT_OFF.search(path) and number in with_main_part]
        trained = [item for item in listed if not (_SPLIT_OFF.search(item[1]) and item in split_off)]
        return cls(trained, split_off, sorted(elsewhere))

    def notes(self) -> list[str]:
        reasons = (
            (self.named_elsewhere, "it is named in data.val or data.test"),
            ([path for _, path in self.split_off], "it is the held-out part of a split"),
        )
        return [f"{and_more(paths)} is not trained on, since {reason}" for paths, reason in reasons if paths]


def and_more(paths: Collection[str]) -> str:
    """Name the first of some files, and say how many others there are."""
    return next(iter(paths)) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")


@dataclass(frozen=True)
class Expectations:
    """What is known of a source's labels from elsewhere."""

    own_units: Mapping[str, float] = field(default_factory=dict)  # by format: the unit, in place of an assumed one
    usual_units: Mapping[str, float] = field(default_factory=dict)  # by format: the unit to assume, and to check
    peers: Sequence[DataFile] = ()  # tables whose conventions hold where a file of their layout shows none


def unpack_large_files(listed: Listed, threads: int) -> set[str]:
    """Return the files that are now read from an unpacked copy in the cache."""
    large = [path for _, path in listed if stored_size(path) > LARGE_BYTES]
    return set(compress(large, ordered_map(unpack_if_large, large, threads)))


def is_unpacked(file: DataFile, unpacked: Collection[str]) -> bool:
    """Text in another encoding can still be read only from front to back."""
    return file.path in unpacked and not (FORMATS[file.format].is_text and is_recoded(file.path))


def open_files(
    sources: Sequence[Source], listed: Listed, index: Index, threads: int, expected: Expectations
) -> tuple[list[DataFile], Sequence[Stamp], list[str]]:
    """Return the scanned files with their labels settled, their stamps, and warnings about whole sources."""
    scans = index.scan([(path, sources[number]) for number, path in listed], threads)
    scanned, stamps = zip(*progress_bar("file", scans, total=len(listed), desc="scanning"), strict=True)
    numbers = [number for number, _ in listed]
    files = list(settle_tables(scanned, numbers, expected.peers))
    for i, file in enumerate(files):
        if file.assumes_unit and file.format in expected.own_units:
            labels = replace(file.labels, pawn_units=expected.own_units[file.format])
            files[i] = replace(file, labels=labels, assumes_unit=False)
    return check_units(files, numbers, expected.usual_units), stamps, list(disagreements(scanned, numbers))
