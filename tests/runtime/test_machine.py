import os
from pathlib import Path

import pytest

from chesseval.runtime import machine
from tests.support import write


@pytest.fixture
def groups(monkeypatch):
    monkeypatch.setattr(machine, "CONTROL_GROUPS", Path("cgroup"))
    monkeypatch.setattr(machine, "OWN_GROUPS", Path("own"))
    return Path("cgroup")


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": "3000000"}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "3000000"}),
        ("5:cpu:/other\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "3000000"}),
    ],
)
def test_the_tightest_limit_of_memory_holds_and_ranks_share_it(groups, monkeypatch, own, files):
    write(Path("own"), own)
    for name, content in files.items():
        write(groups / name, content + "\n")
    assert machine.usable_memory() == 3_000_000
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert machine.usable_memory() == 1_500_000


def test_a_net_that_cannot_fit_is_refused_at_once(groups, train):
    write(Path("own"), "0::/")
    write(groups / "memory.max", "3000000")
    assert "lower model.hidden" in train("run", "model.hidden=256", status=2) and not Path("run").exists()
    assert train("run")["steps"]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux has control groups")
def test_a_quota_of_processor_time_counts_and_not_the_cores_shown(monkeypatch):
    quota, real_open, exists = write(Path("cpu.max"), "4600000 100000\n"), open, os.path.exists

    def swapped(path):
        return quota if path == "/sys/fs/cgroup/cpu.max" else path

    monkeypatch.setattr(os, "cpu_count", lambda: 384)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(384))
    monkeypatch.setattr(os.path, "exists", lambda path: exists(swapped(path)))
    monkeypatch.setattr("builtins.open", lambda path, *rest, **options: real_open(swapped(path), *rest, **options))
    assert machine.usable_cores() == 46
