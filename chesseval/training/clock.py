"""Where a run's time goes."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from chesseval.training.state import TrainState


class Clock:
    """Time that no phase claims counts as reporting. All of it is added to the state's `seconds`."""

    def __init__(self, state: TrainState) -> None:
        self._state = state
        self._seconds: Counter[str] = Counter()  # by phase, of the stages that have ended
        self.begin_stage()

    def begin_stage(self) -> None:
        self._stage_seconds = defaultdict[str, float](float)
        self._tick = time.perf_counter()

    def _charge(self, phase: str) -> None:
        before, self._tick = self._tick, time.perf_counter()
        self._stage_seconds[phase] += self._tick - before
        self._state.seconds += self._tick - before

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._charge("reporting")
        yield
        self._charge(name)

    def end_stage(self, parts_of_step: Mapping[str, float]) -> None:
        """If the backend has timed the parts of its steps, they replace the phase `step`."""
        self._charge("reporting")
        if parts_of_step:
            self._stage_seconds |= {"step": 0.0, **parts_of_step}
        self._seconds.update(self._stage_seconds)

    def shares(self) -> dict[str, float]:
        """`loading` is the wait for a batch. The loader's threads also slow the other phases, by sharing cores."""
        return {phase: seconds / self._seconds.total() for phase, seconds in self._seconds.items() if seconds}
