"""The processes that draw pictures. In this one, matplotlib would hold the lock for which the steps wait."""

from collections.abc import Iterator
from contextlib import contextmanager

from chesseval.runtime.worker_process import WorkerProcess

FIGURES = "chesseval.training.dashboard.figures"
PLOT_WORKERS = 2  # a run ends with a set of pictures, for which it has to wait

_early: list[WorkerProcess] = []


def _start() -> WorkerProcess:
    return WorkerProcess(FIGURES, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@contextmanager
def started_early(wanted: bool) -> Iterator[None]:
    """So that they import matplotlib while this process, on another core, imports torch."""
    _early.extend(_start() for _ in range(PLOT_WORKERS * wanted))
    try:
        yield
    finally:
        while _early:
            _early.pop().close()


def plot_workers() -> list[WorkerProcess]:
    """The caller closes them."""
    return [_early.pop() if _early else _start() for _ in range(PLOT_WORKERS)]
