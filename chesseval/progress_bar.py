"""Progress on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)

LOG_FILE_SECONDS = 30  # between two updates, where standard error is no terminal


def progress_bar(unit: str, items: Iterable[Any] = (), hidden: bool = False, **options: Any) -> "tqdm[Any]":
    """A bar that appears only once the work has proved slow, and only where notices are shown. `options` are tqdm's."""
    pace: dict[str, Any] = {"delay": 1, "mininterval": 0.2}
    if not sys.stderr.isatty():
        pace = dict.fromkeys(["delay", "mininterval", "maxinterval"], LOG_FILE_SECONDS)
    shown = log.isEnabledFor(logging.INFO) and not hidden
    settings: dict[str, Any] = {"unit": unit, "leave": False, "disable": not shown, "dynamic_ncols": True}
    return tqdm(iterable=items, **settings | pace | options)
