"""What this machine and this installation offer."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

CONTROL_GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def bundled(in_wheel: str, in_checkout: str) -> Path:
    """Return the path of a folder that a wheel holds inside the package and a checkout holds beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / in_wheel if (package / in_wheel).is_dir() else package.parent / in_checkout


def usable_cores() -> int:
    """A container may show hundreds of cores, and have the time of only a few."""
    from loky import cpu_count

    return cpu_count()


def _memory_limits(groups: Path, own_groups: Path) -> Iterator[int]:
    """Yield the limits of this process's control groups and of all those above them, in either version's files."""
    for line in own_groups.read_text().splitlines() if own_groups.exists() else []:
        _, controllers, name = line.split(":", 2)
        root, file = (groups / "memory", "memory.limit_in_bytes") if controllers else (groups, "memory.max")
        own = PurePosixPath(name.lstrip("/"))
        for limit in (root / group / file for group in (own, *own.parents) if controllers in ("", "memory")):
            if limit.exists() and (text := limit.read_text().strip()).isdigit():
                yield int(text)


def usable_memory() -> int:
    """Return the bytes that this process may use: its share of the machine's, or of its container's or job's."""
    from psutil import virtual_memory

    total = min([virtual_memory().total, *_memory_limits(CONTROL_GROUPS, OWN_GROUPS)])
    return total // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def job_ranks() -> tuple[int, int, int]:
    """Return this process's rank under torchrun or Slurm's srun, the number of ranks, and its share of the cores."""
    if {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), max(cores, 1)
    if {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"} <= os.environ.keys():  # A batch script itself lacks the second.
        cores = min(usable_cores(), int(os.environ.get("SLURM_CPUS_PER_TASK", usable_cores())))
        return int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_STEP_NUM_TASKS"]), cores
    return 0, 1, usable_cores()
