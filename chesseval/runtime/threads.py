"""Threads. The heavy work in this package (Numba kernels, polars, engines) releases the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def ordered_map(function: Callable[[A], B], items: Iterable[A], threads: int, ahead: int = 2) -> Generator[B]:
    """Map on threads, at most `ahead` items a thread in front of the consumer. With 0 threads, use plain `map`."""
    if threads < 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[B]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetched(function: Callable[[A], B], items: Iterator[A], threads: int) -> Generator[B]:
    """Map on threads, which make the next results while the last is in use. With 0 threads, use plain `map`.

    Unlike in `ordered_map`, the items are drawn on a thread too, and no result waits for a later item.
    """
    if threads < 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool, ThreadPoolExecutor(1) as drawer:
        started = (pool.submit(function, item) for item in items)
        coming = deque(drawer.submit(next, started, None) for _ in range(threads))
        if first := coming[0].result():
            first.result()  # Draw no more items until the first is done: they would slow it, and may depend on it.
        while future := coming.popleft().result():
            coming.append(drawer.submit(next, started, None))
            yield future.result()


class ThreadPool:
    """Threads that share out short tasks. The caller works too, so a pool of one starts no thread."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._executor = ThreadPoolExecutor(max(size - 1, 1))

    def run(self, task: Callable[[int, int], object], count: int) -> None:
        """Call `task(number, thread)` for each number below `count`. No thread runs two tasks at once."""
        numbers = iter(range(count))

        def work(thread: int) -> None:
            for number in numbers:
                task(number, thread)

        others = [self._executor.submit(work, thread) for thread in range(1, min(self.size, count))]
        work(0)
        for other in others:
            other.result()
