"""Scanning many files at once."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from queue import SimpleQueue

from chesseval.config.data import Reading
from chesseval.formats.base import DataFile
from chesseval.formats.reader import scan_file
from chesseval.runtime.forks import with_polars
from chesseval.runtime.secrets import is_uri
from chesseval.runtime.threads import ordered_map
from chesseval.runtime.worker_process import WorkerProcess
from chesseval.storage.streams import HEAD_BYTES, stamp_of

FILES_PER_PROCESS = 2000  # Scanning fewer small files takes less time than starting another process.
FILES_PER_CALL = 100

Named = Sequence[tuple[str, Reading]]


def _scan_each(named: Named) -> list[DataFile]:
    return [with_polars(scan_file, *item) for item in named]


def _in_processes(named: Named, workers: int) -> Generator[DataFile]:
    idle = SimpleQueue[Callable[[Named], list[DataFile]]]()

    def scan(first: int) -> list[DataFile]:
        scanner = idle.get()
        try:
            return scanner(named[first : first + FILES_PER_CALL])
        finally:
            idle.put(scanner)

    with ExitStack() as stack:
        idle.put(_scan_each)
        for _ in range(workers):
            idle.put(partial(stack.enter_context(closing(WorkerProcess(__name__))).call, _scan_each))
        firsts = range(0, len(named), FILES_PER_CALL)
        for files in stack.enter_context(closing(ordered_map(scan, firsts, 1 + workers, len(firsts)))):
            yield from files


def scan_files(named: Named, threads: int) -> Generator[DataFile]:
    """Scan the files in order. Small local files get no threads, since scanning them mostly holds the GIL."""
    large = any(is_uri(path) or stamp_of(path).size > HEAD_BYTES for path, _ in named[:: len(named) // 100 + 1])
    if not large and (workers := min(threads - 1, len(named) // FILES_PER_PROCESS)) > 0:
        return _in_processes(named, workers)
    return ordered_map(lambda item: with_polars(scan_file, *item), named, threads if large else 0)
