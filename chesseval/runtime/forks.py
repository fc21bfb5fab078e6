"""Using polars from a forked process, such as a DataLoader's worker.

polars' threads do not survive a fork, and a call to it would wait for them for ever. So a forked process hands those
calls to a fresh interpreter.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from chesseval.errors import DataError
from chesseval.runtime.worker_process import WorkerError, WorkerProcess

T = TypeVar("T")

_IMPORTED_IN = os.getpid()
_workers: dict[tuple[int, int], WorkerProcess] = {}  # by process and thread


def with_polars(function: Callable[..., T], *arguments: Any) -> T:
    """Call a module-level function that uses polars, in a process where that is safe."""
    if os.getpid() == _IMPORTED_IN:
        return function(*arguments)
    owner = os.getpid(), threading.get_ident()
    if owner not in _workers:
        _workers[owner] = WorkerProcess(POLARS_MAX_THREADS="1")
    try:
        return _workers[owner].call(function, *arguments)
    except WorkerError as error:
        raise DataError(f"the process that reads for this worker {error}") from None
