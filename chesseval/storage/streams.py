"""A file's content as bytes, wherever it lies and however it is packed.

`a.zip::b.csv` is a member of an archive, and `a.csv::first 2000000 bytes` is the start of a file, as it is stored.
"""

import bz2
import gzip
import io
import lzma
import mmap
import os
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from filetype.types import archive as kinds

from chesseval.errors import DataError
from chesseval.runtime.progress_bar import progress_bar
from chesseval.runtime.secrets import is_uri
from chesseval.storage import cache
from chesseval.storage.remote import RemoteFile, pages_of
from chesseval.storage.writing import LOCK, clear_partials

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 1 << 18
MEMBER = "::"
MAX_MEMBERS = 1_000_000
MAX_EXPANSION = 2000  # the largest ratio of unpacked to packed size, for files unpacked to disk
LARGE_BYTES = 1 << 22  # as stored; a packed file beyond this is worth a place in the cache
SAMPLED_BLOCKS = 16
_CUT = re.compile(r"(.*)::first (\d+) bytes", re.DOTALL)

_KINDS = [kinds.Gz(), kinds.Zstd(), kinds.Xz(), kinds.Bz2(), kinds.Zip(), kinds.Tar()]
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "zst": zstd.open, "xz": lzma.open, "bz2": bz2.open}
_DAMAGE = (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)


class Block(NamedTuple):
    """A part of a file that decodes on its own."""

    start: int  # in bytes of the decompressed content; in rows for Parquet
    end: int
    first: int  # the number of its first line or record, from 1; 0 in a loose block
    rows: int  # exact or estimated

    @property
    def is_loose(self) -> bool:
        """A loose block was laid out without reading the file. It has the lines or chunks that start in its range."""
        return not self.first


def sampled_blocks(blocks: Sequence[Block]) -> list[Block]:
    """Choose the blocks that stand for a large file: the first, the last, and some evenly between them."""
    last = len(blocks) - 1
    return [blocks[n] for n in sorted({last * k // (SAMPLED_BLOCKS - 1) for k in range(SAMPLED_BLOCKS)}) if blocks]


def loose_blocks(start: int, end: int, size: int, rows_a_byte: float) -> list[Block]:
    spans = ((at, min(at + size, end)) for at in range(start, end, size))
    return [Block(low, high, 0, int((high - low) * rows_a_byte) + 1) for low, high in spans]


class Stamp(NamedTuple):
    """A file's stamp changes whenever the file does."""

    size: int
    version: object
    touched: int = 0  # also changes with a file's owner, mode or links


class _Mapped(mmap.mmap):
    def seekable(self) -> bool:
        return True


class _Start(io.RawIOBase):
    """The first bytes of another stream."""

    def __init__(self, whole: Any, size: int) -> None:
        self._whole, self._size = whole, size

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._whole.seek(offset + (0, self._whole.tell(), self._size)[whence])

    def readinto(self, buffer: Any) -> int:
        return self._whole.readinto(memoryview(buffer)[: max(self._size - self._whole.tell(), 0)])


@contextmanager
def errors_of(path: str) -> Iterator[None]:
    """Turn the errors of the system, of decompressors and of archives into ones that name the file."""
    try:
        yield
    except EOFError:
        raise DataError(f"{path}: the compressed file is truncated") from None
    except _DAMAGE as error:
        raise DataError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def cut_to(path: str, size: int) -> str:
    return f"{path}{MEMBER}first {size} bytes"


def split_cut(path: str) -> tuple[str, int | None]:
    """Return the whole file's path, and the bytes that it is cut to, if it is."""
    return (found[1], int(found[2])) if (found := _CUT.fullmatch(path)) else (path, None)


def is_cut(path: str) -> bool:
    """The last record of such a file is as a rule incomplete, which is no fault."""
    return split_cut(path)[1] is not None


def split_member(path: str) -> tuple[str, str]:
    """Return the file and the archive member in a path. The member is empty if there is none."""
    path = split_cut(path)[0]
    outer, _, member = path.partition(MEMBER)
    return (outer, member) if member and (is_uri(outer) or Path(outer).is_file()) else (path, "")


def stamp_of(path: str) -> Stamp:
    file = split_member(path)[0]
    if is_uri(file):
        return Stamp(pages_of(file).size, pages_of(file).version)
    with errors_of(file):
        status = os.stat(file)  # noqa: PTH116 (a Path costs more than the call, for each of many files)
    return Stamp(status.st_size, (status.st_mtime_ns, status.st_ino), status.st_ctime_ns)


def packing_of(head: bytes) -> str | None:
    """Return gz, zst, xz, bz2, zip or tar by a file's first bytes, or None."""
    return next((kind.extension for kind in _KINDS if kind.match(head)), None)


def _member(file: str, member: str) -> Any:
    if (entry := _entries(file, stamp_of(file)).get(member)) is None:
        raise DataError(f"{file} has no member {member}")
    return entry


def stored_size(path: str) -> int:
    """Return the size of a file or a member, as far as it is read, before it is decompressed."""
    file, member = split_member(path)
    if size := split_cut(path)[1]:
        return size
    if not member:
        return stamp_of(file).size
    entry = _member(file, member)
    return entry.size if isinstance(entry, tarfile.TarInfo) else entry.file_size


def _open_stored(path: str, stack: ExitStack) -> Any:
    file, member = split_member(path)
    if not member:
        raw = RemoteFile(file, split_cut(path)[1]) if is_uri(file) else io.FileIO(file)
        return stack.enter_context(io.BufferedReader(raw))
    entry = _member(file, member)
    if isinstance(entry, tarfile.TarInfo):
        return stack.enter_context(tarfile.open(fileobj=open_anywhere(file, stack), mode="r:")).extractfile(entry)
    try:
        return stack.enter_context(_zip(file, stamp_of(file), os.getpid()).open(entry))
    except (RuntimeError, ValueError) as error:
        raise DataError(f"{path}: it is encrypted, or packed in an unknown way: {error}") from None


def _open_packed(path: str, stack: ExitStack) -> tuple[Any, bool]:
    stored = _open_stored(path, stack)
    is_zipped = isinstance(stored, zipfile.ZipExtFile)
    if size := split_cut(path)[1]:
        stored = io.BufferedReader(_Start(stored, size))
    if decompress := _DECOMPRESSORS.get(packing_of(stored.peek(512)) or ""):
        return stack.enter_context(decompress(stored)), True
    return stored, is_zipped


def _content(path: str) -> Iterator[bytes]:
    """Yield a packed file's content. That of a cut file ends wherever its bytes do."""
    size, done = stored_size(path), 0
    bar = progress_bar("B", desc=f"unpacking {Path(split_member(path)[0]).name.partition('?')[0]}", unit_scale=True)
    with errors_of(path), ExitStack() as stack, bar, suppress(*[EOFError] * is_cut(path)):
        stream = _open_packed(path, stack)[0]
        while data := stream.read1(HEAD_BYTES):
            if (done := done + len(data)) > MAX_EXPANSION * min(size, stamp_of(path).size) + (1 << 24):
                raise DataError(f"{path}: it unpacks to over {MAX_EXPANSION:,} times its size, which is the limit")
            bar.update(len(data))
            yield data


def _cached_content(path: str) -> Path:
    if is_uri(path):
        return cache.entry(f"unpacked {path}", pages_of(split_member(path)[0]).edition) / "content"
    return cache.entry(f"unpacked {Path(path).absolute()}", tuple(stamp_of(path))) / "content"


def _unpack_to_cache(path: str) -> None:
    """Of several processes, one does the work and the others wait for it."""
    import filelock

    if not (copy := _cached_content(path)).exists():
        cache.prepare(copy.parent)
        with filelock.FileLock(copy.with_name(LOCK)):
            clear_partials(copy.parent)
            if not copy.exists():
                cache.store(copy, _content(path))


def unpack_if_large(path: str) -> bool:
    """Let a large packed file be read in any order from now on. Returns whether this is one."""
    if stored_size(path) <= LARGE_BYTES:
        return False
    with errors_of(path), ExitStack() as stack:
        is_packed = _open_packed(path, stack)[1]
    if is_packed:
        _unpack_to_cache(path)
    return is_packed


def open_stream(path: str, stack: ExitStack) -> tuple[Any, bool]:
    """Return a stream of the content, and whether the file is packed, and so is cheap to read only forwards."""
    stream, is_packed = _open_packed(path, stack)
    if is_packed and is_cut(path):  # Only a pass through it finds where its content ends.
        _unpack_to_cache(path)
    if is_packed and (is_cut(path) or stored_size(path) > LARGE_BYTES) and (copy := _cached_content(path)).exists():
        stream = stack.enter_context(copy.open("rb"))
    return stream, is_packed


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
def _unpacked(path: str, _stamp: Stamp) -> IO[bytes]:
    copy = TemporaryFile()  # noqa: SIM115
    copy.writelines(_content(path))
    copy.flush()
    return copy


def mapped(file: IO[bytes]) -> Any:
    """Return a stream with a position of its own, on a file that has no name."""
    return _Mapped(file.fileno(), 0, access=mmap.ACCESS_READ)


def open_anywhere(path: str, stack: ExitStack) -> Any:
    """Open the content for reading in any order. A packed file is unpacked once: a small one into a temporary file."""
    is_in_cache = unpack_if_large(path)
    stream, is_packed = open_stream(path, stack)
    return stream if is_in_cache or not is_packed else stack.enter_context(mapped(_unpacked(path, stamp_of(path))))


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
