"""Progress on standard error."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)

LOG_FILE_SECONDS = 30  # between two updates, where standard error is no terminal


class _Lines:
    """Gives each update a line of its own, for a log file."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def progress_bar(unit: str, items: Iterable[Any] = (), hidden: bool = False, **options: Any) -> "tqdm[Any]":
    """Make a bar that appears only once the work proves slow, and only if notices are shown. tqdm gets `options`."""
    style: dict[str, Any] = {"delay": 1, "mininterval": 0.2, "dynamic_ncols": True}
    if not sys.stderr.isatty():
        style = dict.fromkeys(["delay", "mininterval", "maxinterval"], LOG_FILE_SECONDS) | {"file": _Lines()}
    shown = log.isEnabledFor(logging.INFO) and not hidden
    return tqdm(items, unit=unit, leave=False, disable=not shown, **style | options)


@contextmanager
def quiet() -> Iterator[None]:
    """Hide all notices and bars."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
