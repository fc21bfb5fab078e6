"""Time management."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

MOVE_OVERHEAD = 0.03  # seconds kept back for the pipes and the scheduler
_MOVES_AHEAD = 20


class Budget(NamedTuple):
    soft: float  # After about so many seconds, no iteration starts.
    hard: float  # After so many, the search is cut off.


def time_budget(left: float, increment: float, moves_to_go: int | None, overhead: float = MOVE_OVERHEAD) -> Budget:
    usable = max(left - overhead - min(0.2, left / 4), 0)
    share = usable / min(moves_to_go or _MOVES_AHEAD, _MOVES_AHEAD) + 0.75 * increment
    return Budget(min(0.6 * share, usable / 4), min(3 * share, usable / 2))


def tightest(budgets: list[Budget]) -> Budget | None:
    return Budget(*map(min, zip(*budgets, strict=True))) if budgets else None


class SearchTimer:
    """A timer ends one search, when its budget is spent or when any thread calls `expire`."""

    def __init__(self, budget: Budget | None = None) -> None:
        self._budget = budget
        self._started: float | None = None
        self._alarm: threading.Timer | None = None
        self._halt: Callable[[], None] | None = None
        self._lock = threading.Lock()
        self._has_expired = False

    def start(self) -> None:
        """Start spending the budget. When pondering, that is long after the search has begun."""
        if self._budget and self._started is None:
            self._started = time.perf_counter()
            self._alarm = threading.Timer(self._budget.hard, self.expire)
            self._alarm.daemon = True
            self._alarm.start()

    def expire(self) -> None:
        with self._lock:
            self._has_expired = True
            if self._halt:
                self._halt()

    def watch(self, halt: Callable[[], None]) -> None:
        """Call `halt` on expiry, which may have come already."""
        self._halt = halt
        if self._has_expired:
            halt()

    def close(self) -> None:
        with self._lock:
            self._halt = None
        if self._alarm:
            self._alarm.cancel()

    def allows_iteration(self, best_share: float, is_forced: bool) -> bool:
        """The larger the share of the nodes that the best move took, the more surely it stays the best."""
        if not self._budget or self._started is None or self._budget.soft == self._budget.hard:
            return True
        return not is_forced and time.perf_counter() - self._started < self._budget.soft * 1.4 * (1.5 - best_share)
