"""Threads. The heavy work in this package (Numba kernels, polars, engines) releases the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def ordered_map(function: Callable[[A], B], items: Iterable[A], threads: int, ahead: int = 2) -> Generator[B]:
    """`map` on threads, at most `ahead` items a thread in front of the consumer. With 0 threads, plain `map`."""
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


def prefetched(items: Iterator[A]) -> Generator[A]:
    """`items`, none of them None, each made on a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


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
