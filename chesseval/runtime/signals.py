"""Ctrl-C, SIGTERM, a closed terminal and Windows's Ctrl-Break: all ask the program to stop in good order."""

import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_listening: list[threading.Event] = []

# For `Popen`: in a process group of its own, a child is not reached by Ctrl-C, and can be ended in order.
if sys.platform == "win32":
    OWN_GROUP: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    OWN_GROUP: dict[str, Any] = {"process_group": 0}


@contextmanager
def handling_stops(handle: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Send the stop signals to `handle`, except those that the system lacks, and SIGHUP under nohup."""
    known = {name: getattr(signal, name) for name in _NAMES if hasattr(signal, name)}
    if "SIGHUP" in known and signal.getsignal(known["SIGHUP"]) == signal.SIG_IGN:
        del known["SIGHUP"]
    watched = known.values() if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in watched}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def stop_is_requested() -> bool:
    """Return whether a stop signal has come, so that a long wait need not hold up the work's next safe point."""
    return any(stop.is_set() for stop in _listening)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Give an event that the signals set, for work that stops at its next safe point. A second Ctrl-C interrupts."""
    stop = threading.Event()

    def handle(number: int, _frame: FrameType | None) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    _listening.append(stop)
    try:
        with handling_stops(handle):
            yield stop
    finally:
        _listening.remove(stop)
