"""The cycles that each phase of a step on the CPU takes for a position, beside the processor's limits.

Run `python -m tests.backends.phase_costs DATA MODEL:WIDTH...` on a quiet machine. It uses one thread.
"""

import sys
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from chesseval.backends.base import BackendState, Setup, Step
from chesseval.backends.cpu.backend import UNSAMPLED_STEPS, CpuBackend
from chesseval.board.bits import times
from chesseval.config.optim import OptimConfig
from chesseval.config.presets import preset
from chesseval.config.run import LossConfig, TrainConfig
from chesseval.data.dataset import PositionVectorIterableDataset
from chesseval.model.initial import initial_weights
from chesseval.runtime.arrays import aligned
from chesseval.runtime.jit import kernel
from chesseval.runtime.simd import item, load, store
from chesseval.training.world import World
from tests.support import architecture_of

BATCH_SIZE, BATCHES = 16384, 12
PHASES = {"forward": 1, "invert": 2, "update": 4}  # by their place among a step's phases


@kernel
def _square(value, count):
    for _ in range(count):  # Each product waits three cycles for the one before.
        value = times(value, value)
    return value


@kernel
def _sum_rows(table, rows):
    running = load(table, 0, 128)
    for at in range(len(rows)):
        running += load(table, item(rows, at) * 128, 128)
    store(table, 0, running)


def _seconds(function, *arguments):
    def once():
        started = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - started

    return min(once() for _ in range(5))


def cycles_for_a_line(size, hertz):
    """Time the reading of random rows of 256 bytes, from a table of `size` bytes."""
    table = aligned(size // 2, np.int16)
    table[:] = 1
    rows = np.random.default_rng(0).integers(size // 256, size=1 << 20, dtype=np.int32)
    return _seconds(_sum_rows, table, rows) * hertz / (4 * len(rows))


def phase_seconds(model, width, batches):
    """Return each phase's median seconds for a position, the share that goes backwards, and the rows in use."""
    architecture = architecture_of(preset("model", model) | {"hidden": int(width)})
    world = World(device=torch.device("cpu"), threads=1)
    setup = Setup(architecture, LossConfig.outside_a_run(), OptimConfig(lr=0.004, weight_decay=0.1), BATCH_SIZE, world)
    setup = replace(setup, gradient_sampling=TrainConfig.gradient_sampling)
    backend = CpuBackend(setup, BackendState(initial_weights(architecture, 0)))
    team, seconds, started = backend._net._team, defaultdict(list), time.perf_counter()
    start = team.start

    def timed(phases):
        for number, phase in enumerate(phases):
            before = time.perf_counter()
            start([phase])
            team.finish()
            seconds[number].append(time.perf_counter() - before)

    team.start, steps = timed, 0
    while steps < UNSAMPLED_STEPS + BATCHES or time.perf_counter() < started + 1:
        backend.step(batches[steps % BATCHES], Step(0.004))
        steps += 1
    uses = backend._net.deltas.uses
    medians = {name: np.median(seconds[number][-BATCHES:]) / BATCH_SIZE for name, number in PHASES.items()}
    return medians, uses.live_counts.sum() / (BATCH_SIZE * architecture.config.views), uses.touched.sum()


def main(data, *nets):
    hertz = 3e7 / _seconds(_square, 3, 10**7)
    sizes = {"32 KiB": 1 << 15, "512 KiB": 1 << 19, "8 MiB": 1 << 23, "1 GiB": 1 << 30}
    lines = ", ".join(f"{name} {cycles_for_a_line(size, hertz):.1f}" for name, size in sizes.items())
    print(f"{hertz / 1e9:.2f} GHz; cycles for a cache line: {lines}")
    rows = iter(PositionVectorIterableDataset(data, BATCH_SIZE))
    batches = [next(rows) for _ in range(BATCHES)]
    for net in nets:
        seconds, share, touched = phase_seconds(*net.split(":"), batches)
        cycles = ", ".join(f"{name} {each * hertz:.0f}" for name, each in seconds.items())
        print(f"{net}: {cycles}; {share:.0%} of the positions go backwards, through {touched:,} rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
