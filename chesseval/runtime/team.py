"""Threads that stay in compiled code from one step to the next.

A thread that returns to Python between phases must wait for the GIL, and one that sleeps takes tens of microseconds to
wake. So a team's threads draw numbered tickets, each for one task, from a counter in shared memory. Whoever ends a
phase's last task opens the next phase's tickets. A fast core simply draws more of them. A thread without a ticket spins
briefly and then sleeps, which leaves its core to the loader.

The owner's thread works too, but only when it has nothing else to do: `start` returns at once, so the owner runs the
Python of the next step while the others work on this one.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from chesseval.runtime.arrays import aligned
from chesseval.runtime.atomics import (
    Lock,
    acquire,
    atomic_add,
    atomic_load,
    atomic_swap,
    compare_and_swap,
    pause,
    release,
)
from chesseval.runtime.jit import Array, inline, kernel, routine
from chesseval.runtime.jobs import Job, call_job

Phase = Sequence[Job]  # jobs whose tasks may run at the same time, and begin in this order

SPINS = 3000  # about 50 microseconds
IDLE_MICROSECONDS = 20_000  # after so long without a ticket, a thread leaves compiled code

# The counters, on cache lines of their own. Tickets below OPEN may be drawn; LAST ends the phases that were started.
_NEXT, _DONE, _OPEN, _LAST = 0, 16, 32, 33
_MOST_JOBS = 16
_ADDRESS, _FIRST, _END, _PHASE_END, _NEXT_PHASE_END = range(5)  # a job's entry; the last is 0 in the last phase
_ASLEEP, _LOCK = range(2)  # a thread's entry


@inline
def _wake_all(threads: Array) -> None:
    for entry in threads:
        if atomic_load(entry, _ASLEEP) and atomic_swap(entry, _ASLEEP, 0):
            release(entry[_LOCK])


@inline
def _run_ticket(counters: Array, jobs: Array, threads: Array, ticket: int, thread: int) -> None:
    number = 0
    while ticket >= jobs[number, _END]:
        number += 1
    call_job(jobs[number, _ADDRESS], ticket - jobs[number, _FIRST], thread)
    phase_end, next_end = jobs[number, _PHASE_END], jobs[number, _NEXT_PHASE_END]  # Later, `jobs` may have changed.
    if atomic_add(counters, _DONE, 1) + 1 == phase_end:
        if next_end:
            atomic_swap(counters, _OPEN, next_end)
        _wake_all(threads)


@inline
def _is_owners_turn(counters: Array, thread: int) -> bool:
    return thread == 0 and atomic_load(counters, _DONE) == counters[_LAST]


@inline
def _sleep(counters: Array, entry: Array, thread: int) -> bool:
    """Return False if nothing woke the thread in time. Whoever clears its mark, unless itself, releases its lock."""
    atomic_swap(entry, _ASLEEP, 1)
    is_needed = atomic_load(counters, _NEXT) < atomic_load(counters, _OPEN) or _is_owners_turn(counters, thread)
    if not is_needed and acquire(entry[_LOCK], IDLE_MICROSECONDS):
        return True
    if not atomic_swap(entry, _ASLEEP, 0):
        return acquire(entry[_LOCK], -1)
    return is_needed or atomic_load(counters, _DONE) < atomic_load(counters, _LAST)


@routine
def _work(counters: Array, jobs: Array, threads: Array, thread: int) -> None:
    """Run tasks: the owner until all are done, and any other thread until it has long been idle."""
    spins = 0
    while not _is_owners_turn(counters, thread):
        ticket = atomic_load(counters, _NEXT)
        if ticket < atomic_load(counters, _OPEN):
            if compare_and_swap(counters, _NEXT, ticket, ticket + 1):
                _run_ticket(counters, jobs, threads, ticket, thread)
            spins = 0
        elif spins < SPINS:
            pause()
            spins += 1
        elif not _sleep(counters, threads[thread], thread):
            return


@kernel
def _serve(counters: Array, jobs: Array, threads: Array, thread: int, new_jobs: Array) -> None:
    """Work, and then open `new_jobs` if there are any. One call does both, so that no thread waits for the GIL."""
    _work(counters, jobs, threads, thread)
    if len(new_jobs):
        for number in range(len(new_jobs)):
            for column in range(jobs.shape[1]):
                jobs[number, column] = new_jobs[number, column]
        atomic_swap(counters, _LAST, new_jobs[-1, _END])
        atomic_swap(counters, _OPEN, new_jobs[0, _PHASE_END])
        _wake_all(threads)


class Team:
    """Only one thread at a time may call its methods. In tasks, that thread has the number 0."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._counters, self._jobs = aligned(48, np.int64), aligned((_MOST_JOBS, 5), np.int64)
        self._locks, self._threads = [Lock() for _ in range(size)], aligned((size, 16), np.int64)
        self._threads[:, _LOCK] = [lock.address for lock in self._locks]
        self._executor = ThreadPoolExecutor(max(size - 1, 1))
        self._serving: dict[int, Future[None]] = {}
        self._started: list[Sequence[Phase]] = []  # This keeps the jobs' memory alive.

    def _serve(self, thread: int, new_jobs: Array | None = None) -> None:
        _serve(self._counters, self._jobs, self._threads, thread, self._jobs[:0] if new_jobs is None else new_jobs)

    def _entries(self, phases: Sequence[Phase]) -> Array:
        entries: list[tuple[int, ...]] = []
        first = int(self._counters[_LAST])
        counts = [sum(job.count for job in phase) for phase in phases]
        for phase, count, coming in zip(phases, counts, [*counts[1:], 0], strict=False):
            end = first + count
            for job in phase:
                entries.append((job.address, first, first + job.count, end, coming and end + coming))
                first += job.count
        assert len(entries) <= _MOST_JOBS
        return np.array(entries, np.int64).reshape(-1, 5)

    def start(self, phases: Sequence[Phase]) -> None:
        """Finish the phases that were started before, and start these. Each phase waits for the one before it."""
        self._started.append(phases)
        self._serve(0, self._entries([phase for phase in phases if any(job.count for job in phase)]))
        del self._started[:-1]
        for thread in range(1, self.size):
            if thread not in self._serving or self._serving[thread].done():
                self._serving[thread] = self._executor.submit(self._serve, thread)

    def finish(self) -> None:
        self._serve(0)
        self._started.clear()

    def run(self, *phases: Phase) -> None:
        self.start(phases)
        self.finish()
