"""The processes that draw pictures. In the training process, matplotlib would hold the GIL and slow the steps."""

from collections.abc import Iterator
from contextlib import contextmanager

from chesseval.runtime.worker_process import WorkerProcess

FIGURES = "chesseval.training.dashboard.figures"
PLOT_WORKERS = 2  # A run ends by waiting for a set of pictures, so they are drawn side by side.

_early: list[WorkerProcess] = []


def _start() -> WorkerProcess:
    return WorkerProcess(FIGURES, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@contextmanager
def started_early(wanted: bool) -> Iterator[None]:
    """Start the workers now, so that they import matplotlib while this process imports torch."""
    _early.extend(_start() for _ in range(PLOT_WORKERS if wanted else 0))
    try:
        yield
    finally:
        while _early:
            _early.pop().close()


def plot_workers() -> list[WorkerProcess]:
    """Return workers, which the caller must close."""
    return [_early.pop() if _early else _start() for _ in range(PLOT_WORKERS)]
