"""The processes that draw pictures. In this one, matplotlib would hold the lock for which the steps wait."""

from collections.abc import Iterator
from contextlib import contextmanager

from chesseval.runtime.helper import Helper

FIGURES = "chesseval.training.dashboard.figures"
PAINTERS = 2  # a run ends with a set of pictures, for which it has to wait

_early: list[Helper] = []


def _start() -> Helper:
    return Helper(FIGURES, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@contextmanager
def started_early(wanted: bool) -> Iterator[None]:
    """So that they import matplotlib while this process, on another core, imports torch."""
    _early.extend(_start() for _ in range(PAINTERS * wanted))
    try:
        yield
    finally:
        while _early:
            _early.pop().close()


def painters() -> list[Helper]:
    """The caller closes them."""
    return [_early.pop() if _early else _start() for _ in range(PAINTERS)]
