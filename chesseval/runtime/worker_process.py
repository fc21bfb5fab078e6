"""A fresh interpreter that calls functions for this one. It runs this module, and ends when its parent's pipe closes.

Unlike the workers of `multiprocessing`, it does not import the user's script again.
"""

import os
import pickle
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from subprocess import PIPE, Popen
from typing import Any, TypeVar

from chesseval.runtime.signals import OWN_GROUP

T = TypeVar("T")


class WorkerError(OSError):
    """The process has ended."""


class WorkerProcess:
    """A child interpreter that runs functions. Only one thread may use it at a time."""

    def __init__(self, *modules: str, **settings: str) -> None:
        """Start the process, which imports the `modules` at once. `settings` are added to its environment."""
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        command = [sys.executable, "-P", "-m", __name__, *modules]
        self._process = Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | settings, **OWN_GROUP)

    def call(self, function: Callable[..., T] | str, *arguments: Any) -> T:
        """Call a module-level function in the child. Give it as `module:name` to spare this process the import."""
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin, protocol=5)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise WorkerError(f"ended with status {process.wait()}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def _serve() -> None:
    for module in sys.argv[1:]:
        import_module(module)
    try:
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = (pkgutil.resolve_name(function) if isinstance(function, str) else function)(*arguments)
            except Exception as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer, protocol=5)
            sys.stdout.buffer.flush()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)


if __name__ == "__main__":
    _serve()
