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

from chesseval.errors import EngineError, EngineFloodError
from chesseval.runtime.secrets import revealed
from chesseval.runtime.signals import OWN_GROUP, stop_is_requested

MAX_LINE_BYTES = 1 << 16
MAX_ANSWER_BYTES, MAX_ANSWER_LINES = 64 << 20, 500_000  # An engine may print so much between two commands.
QUIT_SECONDS = 1
STOP_SECONDS = 0.2  # how soon a wait notices that the command is to stop


def find_program(name: str) -> str | None:
    """Find an executable by path or by name. Debian puts engines in /usr/games, which is often not on the PATH."""
    name = os.path.expanduser(name)  # noqa: PTH111
    found = shutil.which(name) or shutil.which(str(Path(name).absolute())) or shutil.which(name, path="/usr/games")
    return found and str(Path(found).absolute())


class EngineProcess:
    def __init__(self, command: str, with_info: bool = False) -> None:
        """Start the engine. With `with_info`, its `info` lines count as answers, except for `info string`."""
        self._name, self._with_info = command, with_info
        try:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen([command], stdin=pipe, stdout=pipe, stderr=pipe, **OWN_GROUP)
        except OSError as error:
            raise EngineError(f"could not be started: {error.strerror}") from None
        self.scored = b""  # the last `info` line that gives the best move's score, and not just a bound
        self.scored_after = 0.0  # the seconds from the question to that line
        self._asked = 0.0
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._remarks: deque[bytes] = deque(maxlen=5)  # since the last question; they may explain a crash
        self._bytes = self._lines = 0  # since the last question
        streams = (self._process.stdout, self._route_line), (self._process.stderr, self._remarks.append)
        self._readers = [threading.Thread(target=self._read, args=pair, daemon=True) for pair in streams]
        for reader in self._readers:
            reader.start()

    def _read(self, stream: IO[bytes], take: Callable[[bytes], None]) -> None:
        with stream:
            while not self._has_flooded and (line := stream.readline(MAX_LINE_BYTES)):
                self._bytes, self._lines = self._bytes + len(line), self._lines + 1
                take(line)
        if stream is self._process.stdout or self._has_flooded:
            self._answers.put(None)

    @property
    def _has_flooded(self) -> bool:
        return self._bytes > MAX_ANSWER_BYTES or self._lines > MAX_ANSWER_LINES

    def _route_line(self, line: bytes) -> None:
        if not line.startswith(b"info "):
            self._answers.put(line)
        elif line.startswith(b"info string "):
            self._remarks.append(line.removeprefix(b"info string "))
        elif self._with_info:
            self._answers.put(line)
        elif b" score " in line and (b" multipv 1 " in line or b" multipv " not in line):
            is_bound = b" lowerbound" in line or b" upperbound" in line
            if not is_bound:
                self.scored, self.scored_after = line, time.perf_counter() - self._asked

    def ask(self, commands: list[str], answer: str, seconds: float) -> list[str]:
        """Send the commands, and return the lines up to the one that starts with `answer`, without `info` lines."""
        assert self._process.stdin
        self.scored, self._asked = b"", time.perf_counter()
        self._remarks.clear()
        if not self._has_flooded:
            self._bytes = self._lines = 0
        with suppress(OSError):  # it has died, as the end of its output will show
            self._process.stdin.write("".join(f"{revealed(command)}\n" for command in commands).encode())
            self._process.stdin.flush()
        lines = []
        for line in self.answers(seconds):
            lines.append(line)
            if line.partition(" ")[0] == answer:
                return lines
        raise EngineError(f"stalled: no {answer} within {seconds:g} s")

    def answers(self, seconds: float) -> Iterator[str]:
        """Yield the lines that the engine prints within `seconds`."""
        deadline = time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            if stop_is_requested():
                raise EngineError("was stopped")
            with suppress(queue.Empty):
                if (line := self._answers.get(timeout=min(left, STOP_SECONDS))) is None:
                    raise EngineError(self._close_and_explain())
                yield line.decode(errors="replace").strip()

    def _close_and_explain(self) -> str:
        self.close()
        if self._has_flooded:
            limit = f"{MAX_ANSWER_BYTES >> 20} MiB or {MAX_ANSWER_LINES:,} lines"
            raise EngineFloodError(f"{self._name} floods its output; the limit is {limit} for one answer")
        words = " ".join(b" ".join(self._remarks).decode(errors="replace").split())[:500]
        return f"crashed with status {self._process.returncode}" + (f": {words}" if words else "")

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
