"""What this machine and this installation offer."""

import os
from pathlib import Path


def bundled(in_wheel: str, in_checkout: str) -> Path:
    """Return the path of a folder that a wheel holds inside the package and a checkout holds beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / in_wheel if (package / in_wheel).is_dir() else package.parent / in_checkout


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
