"""Using polars from a forked process, such as a DataLoader's worker.

polars' threads do not survive a fork, and a call to it would wait for them for ever. So a forked process hands those
calls to a fresh interpreter, which runs this module and ends when its parent's pipe closes.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from chesseval.errors import DataError

T = TypeVar("T")

_IMPORTED_IN = os.getpid()
_helpers: dict[tuple[int, int], subprocess.Popen[bytes]] = {}  # by process and thread


def with_polars(function: Callable[..., T], *arguments: Any) -> T:
    """Call a module-level function that uses polars, in a process where that is safe."""
    if os.getpid() == _IMPORTED_IN:
        return function(*arguments)
    owner = os.getpid(), threading.get_ident()
    if owner not in _helpers:
        settings = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "POLARS_MAX_THREADS": "1"}
        command = [sys.executable, "-m", __name__]
        _helpers[owner] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | settings
        )
    helper = _helpers[owner]
    assert helper.stdin and helper.stdout
    try:
        pickle.dump((function, arguments), helper.stdin, protocol=5)
        helper.stdin.flush()
        answer = pickle.load(helper.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        raise DataError(f"the process that reads for this worker ended with status {helper.wait()}") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = function(*arguments)
            except Exception as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer, protocol=5)
            sys.stdout.buffer.flush()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)


if __name__ == "__main__":
    _serve()
