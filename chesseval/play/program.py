"""A UCI engine's process, and the lines that pass to and from it.

python-chess's client parses every `info` line, and holds the GIL for milliseconds a move, which would keep all games
together to a few hundred moves a second. Here only the last line with a score is kept, and read once.
"""

import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from chesseval.errors import EngineError
from chesseval.runtime.signals import OWN_GROUP

MAX_LINE_BYTES = 1 << 16
QUIT_SECONDS = 1


def find_program(name: str) -> str | None:
    """An executable, by path or by name. Debian puts engines in /usr/games, which is often not on the PATH."""
    name = os.path.expanduser(name)  # noqa: PTH111
    found = shutil.which(name) or shutil.which(str(Path(name).absolute())) or shutil.which(name, path="/usr/games")
    return found and str(Path(found).absolute())


class Program:
    def __init__(self, command: str, with_info: bool = False) -> None:
        """`with_info` leaves `info` lines among the answers, but for remarks."""
        self._with_info = with_info
        try:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen([command], stdin=pipe, stdout=pipe, stderr=pipe, **OWN_GROUP)
        except OSError as error:
            raise EngineError(f"could not be started: {error.strerror}") from None
        self.scored = b""  # the last line with the best move's score that is exact, and no bound
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._remarks: deque[bytes] = deque(maxlen=5)  # since the last question; they may explain a crash
        streams = (self._process.stdout, self._sort), (self._process.stderr, self._remarks.append)
        self._readers = [threading.Thread(target=self._read, args=pair, daemon=True) for pair in streams]
        for reader in self._readers:
            reader.start()

    def _read(self, stream: IO[bytes], take: Callable[[bytes], None]) -> None:
        with stream:
            while line := stream.readline(MAX_LINE_BYTES):
                take(line)
        if stream is self._process.stdout:
            self._answers.put(None)

    def _sort(self, line: bytes) -> None:
        if not line.startswith(b"info "):
            self._answers.put(line)
        elif line.startswith(b"info string "):
            self._remarks.append(line.removeprefix(b"info string "))
        elif self._with_info:
            self._answers.put(line)
        elif b" score " in line and (b" multipv 1 " in line or b" multipv " not in line):
            self.scored = self.scored if b" lowerbound" in line or b" upperbound" in line else line

    def ask(self, commands: list[str], answer: str, seconds: float) -> list[str]:
        """Send the commands, and return the lines up to the one that starts with `answer`, without `info` lines."""
        assert self._process.stdin
        self.scored = b""
        self._remarks.clear()
        with suppress(OSError):  # it has died, as the end of its output will show
            self._process.stdin.write("".join(f"{command}\n" for command in commands).encode())
            self._process.stdin.flush()
        lines = []
        for line in self.answers(seconds):
            lines.append(line)
            if line.partition(" ")[0] == answer:
                return lines
        raise EngineError(f"stalled: no {answer} within {seconds:g} s")

    def answers(self, seconds: float) -> Iterator[str]:
        """The lines that come within so long."""
        deadline = time.perf_counter() + seconds
        with suppress(queue.Empty):
            while (left := deadline - time.perf_counter()) > 0:
                if (line := self._answers.get(timeout=left)) is None:
                    raise EngineError(self._obituary())
                yield line.decode(errors="replace").strip()

    def _obituary(self) -> str:
        self.close()
        words = " ".join(b" ".join(self._remarks).decode(errors="replace").split())[:500]
        return f"crashed with status {self._process.returncode}" + f": {words}" * bool(words)

    def close(self) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError), self._process.stdin as commands:
            commands.write(b"quit\n")
        try:
            self._process.wait(QUIT_SECONDS)
        except subprocess.TimeoutExpired:
            if sys.platform != "win32":
                with suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGKILL)  # with whatever a wrapper script has started
            self._process.kill()
            self._process.wait()
        for reader in self._readers:
            reader.join(QUIT_SECONDS)
