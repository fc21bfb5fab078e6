"""Using polars from a forked process, such as a DataLoader's worker.

polars' threads do not survive a fork, and a call to it would wait for them for ever. So a forked process hands those
calls to a fresh interpreter.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from chesseval.errors import DataError
from chesseval.runtime.helper import Helper, HelperError

T = TypeVar("T")

_IMPORTED_IN = os.getpid()
_helpers: dict[tuple[int, int], Helper] = {}  # by process and thread


def with_polars(function: Callable[..., T], *arguments: Any) -> T:
    """Call a module-level function that uses polars, in a process where that is safe."""
    if os.getpid() == _IMPORTED_IN:
        return function(*arguments)
    owner = os.getpid(), threading.get_ident()
    if owner not in _helpers:
        _helpers[owner] = Helper(POLARS_MAX_THREADS="1")
    try:
        return _helpers[owner].call(function, *arguments)
    except HelperError as error:
        raise DataError(f"the process that reads for this worker {error}") from None
