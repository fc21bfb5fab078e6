"""A file's content as bytes, wherever it lies and however it is packed. `a.zip::b.csv` is a member of an archive."""

import bz2
import gzip
import io
import lzma
import mmap
import os
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from filetype.types import archive as kinds

from chesseval.errors import DataError
from chesseval.runtime.secrets import is_uri
from chesseval.storage.objects import RemoteFile, size_and_version

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 1 << 18
MEMBER = "::"
MAX_MEMBERS = 1_000_000
MAX_EXPANSION = 2000  # the largest ratio of unpacked to packed size, for files unpacked to disk

_KINDS = [kinds.Gz(), kinds.Zstd(), kinds.Xz(), kinds.Bz2(), kinds.Zip(), kinds.Tar()]
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "zst": zstd.open, "xz": lzma.open, "bz2": bz2.open}
_DAMAGE = (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)


class Block(NamedTuple):
    """A part of a file that decodes on its own."""

    start: int  # in bytes of the decompressed content; in rows for Parquet
    end: int
    first: int  # the number of its first line or record, from 1
    rows: int  # exact or estimated


class Stamp(NamedTuple):
    """A file's stamp changes whenever the file does."""

    size: int
    version: object
    touched: int = 0  # also changes with a file's owner, mode or links


class _Mapped(mmap.mmap):
    def seekable(self) -> bool:
        return True


@contextmanager
def errors_of(path: str) -> Iterator[None]:
    """Turn the errors of the system, of decompressors and of archives into ones that name the file."""
    try:
        yield
    except EOFError:
        raise DataError(f"{path}: the compressed file is truncated") from None
    except _DAMAGE as error:
        raise DataError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def split_member(path: str) -> tuple[str, str]:
    """Return the file and the archive member in a path. The member is empty if there is none."""
    outer, _, member = path.partition(MEMBER)
    return (outer, member) if member and (is_uri(outer) or Path(outer).is_file()) else (path, "")


def stamp_of(path: str) -> Stamp:
    file = split_member(path)[0]
    if is_uri(file):
        return Stamp(*size_and_version(file))
    with errors_of(file):
        status = os.stat(file)  # noqa: PTH116 (a Path costs more than the call, for each of many files)
    return Stamp(status.st_size, (status.st_mtime_ns, status.st_ino), status.st_ctime_ns)


def packing_of(head: bytes) -> str | None:
    """Return gz, zst, xz, bz2, zip or tar by a file's first bytes, or None."""
    return next((kind.extension for kind in _KINDS if kind.match(head)), None)


def _open_stored(path: str, stack: ExitStack) -> Any:
    file, member = split_member(path)
    if not member:
        return stack.enter_context(io.BufferedReader(RemoteFile(file) if is_uri(file) else io.FileIO(file)))
    if (entry := _entries(file, stamp_of(file)).get(member)) is None:
        raise DataError(f"{file} has no member {member}")
    if isinstance(entry, tarfile.TarInfo):
        return stack.enter_context(tarfile.open(fileobj=open_anywhere(file, stack), mode="r:")).extractfile(entry)
    try:
        return stack.enter_context(_zip(file, stamp_of(file), os.getpid()).open(entry))
    except (RuntimeError, ValueError) as error:
        raise DataError(f"{path}: it is encrypted, or packed in an unknown way: {error}") from None


def open_stream(path: str, stack: ExitStack) -> tuple[Any, bool]:
    """Return a stream of the content, and whether it is cheap to read only from front to back."""
    stored = _open_stored(path, stack)
    decompress = _DECOMPRESSORS.get(packing_of(stored.peek(512)) or "")
    if decompress:
        return stack.enter_context(decompress(stored)), True
    return stored, isinstance(stored, zipfile.ZipExtFile)


@contextmanager
def opened(path: str) -> Iterator[Any]:
    with errors_of(path), ExitStack() as stack:
        yield open_stream(path, stack)[0]


def read_head(path: str, size: int = HEAD_BYTES) -> tuple[bytes, bool]:
    """Return the first bytes of the content, and whether it is cheap to read only from front to back."""
    with errors_of(path), ExitStack() as stack:
        stream, sequential = open_stream(path, stack)
        return stream.read(size), sequential


def content_size(path: str) -> int:
    with opened(path) as stream:
        return stream.seek(0, io.SEEK_END)


@lru_cache(64)
def _unpacked(path: str, stamp: Stamp) -> IO[bytes]:
    copy = TemporaryFile()  # noqa: SIM115
    with opened(path) as stream:
        while data := stream.read(HEAD_BYTES):
            copy.write(data)
            if copy.tell() > MAX_EXPANSION * stamp.size + (1 << 24):
                raise DataError(f"{path}: it unpacks to over {MAX_EXPANSION:,} times its size, which is the limit")
        copy.flush()
    return copy


def mapped(file: IO[bytes]) -> Any:
    """Return a stream with a position of its own, on a file that has no name."""
    return _Mapped(file.fileno(), 0, access=mmap.ACCESS_READ)


def open_anywhere(path: str, stack: ExitStack) -> Any:
    """Open the content for reading in any order. What is compressed is unpacked once, into a temporary file."""
    stream, sequential = open_stream(path, stack)
    if not sequential:
        return stream
    return stack.enter_context(mapped(_unpacked(path, stamp_of(path))))


@lru_cache(64)
def _zip(path: str, _stamp: Stamp, _process: int) -> zipfile.ZipFile:
    """Open a zip file and keep it open, since opening one reads the list of all its members."""
    return zipfile.ZipFile(open_anywhere(path, ExitStack()))


@lru_cache(64)
def _entries(path: str, _stamp: Stamp) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    with errors_of(path), ExitStack() as stack:
        for name, entry in _listed(path, open_anywhere(path, stack)):
            if name in entries or len(entries) == MAX_MEMBERS:
                problem = f"two members are named {name}" if name in entries else f"over {MAX_MEMBERS:,} members"
                raise DataError(f"{path}: {problem}; unpack it")
            entries[name] = entry
    return entries


def _listed(path: str, stream: Any) -> Iterator[tuple[str, Any]]:
    kind = packing_of(stream.read(512))
    stream.seek(0)
    try:
        if kind == "zip":
            yield from ((x.filename, x) for x in zipfile.ZipFile(stream).infolist() if not x.is_dir())
            return
        tar = tarfile.open(fileobj=stream, mode="r:")  # noqa: SIM115
        yield from ((x.name, x) for x in tar if x.isfile())
        stream.seek(tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end
            raise tarfile.ReadError("its end is missing")
        if link := next((x for x in tar if x.issym() or x.islnk()), None):
            raise DataError(f"{path}: the member {link.name} is a link; unpack the archive")
    except DataError:
        raise
    except (zipfile.BadZipFile, tarfile.TarError, ValueError, NotImplementedError, OverflowError) as error:
        raise DataError(f"{path}: the archive is truncated or damaged: {error}") from None


def members(path: str) -> list[str] | None:
    """Return the names of an archive's members, or None if the file is not an archive."""
    if split_member(path)[1] or packing_of(read_head(path, 512)[0]) not in ("zip", "tar"):
        return None
    return sorted(_entries(path, stamp_of(path)))
