"""Where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from chesseval.training.state import TrainState


class Clock:
    """Time that no phase claims counts as reporting. All of it is added to the state's `seconds`."""

    def __init__(self, state: TrainState) -> None:
        self._state = state
        self._seconds = defaultdict[str, float](float)  # by phase
        self.begin_stage()

    def begin_stage(self) -> None:
        self._tick = time.perf_counter()

    def _charge(self, phase: str) -> None:
        before, self._tick = self._tick, time.perf_counter()
        self._seconds[phase] += self._tick - before
        self._state.seconds += self._tick - before

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._charge("reporting")
        yield
        self._charge(name)

    def end_stage(self) -> None:
        self._charge("reporting")

    def shares(self) -> dict[str, float]:
        """`loading` is the wait for a batch. The loader's threads also slow the other phases, by sharing cores."""
        return {phase: seconds / sum(self._seconds.values()) for phase, seconds in self._seconds.items() if seconds}
