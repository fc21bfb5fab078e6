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


class Team:
    """Threads that share out short tasks. The caller works too, so a team of one starts no thread."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(max(size - 1, 1))

    def run(self, task: Callable[[int, int], object], count: int) -> None:
        """Call `task(number, member)` for each number below `count`. No member runs two tasks at once."""
        numbers = iter(range(count))

        def work(member: int) -> None:
            for number in numbers:
                task(number, member)

        others = [self._pool.submit(work, member) for member in range(1, min(self.size, count))]
        work(0)
        for other in others:
            other.result()
