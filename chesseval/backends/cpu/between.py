"""The small tasks between a step's phases. They are compiled so that a whole step runs without Python."""

import math
from typing import NamedTuple

import numpy as np

from chesseval.backends.cpu.layout import LANES, LEVELS, SQUARES, TILE, KernelNet, Uses
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import at_least, from_bfloat16, load, store

_ROWS = 3  # its place among the `model.loss.Totals`


class Bound(NamedTuple):
    net: KernelNet
    weights: Array  # [bucket][view][output]: where a single output's weights are in the flat head
    step: float  # the largest delta that a weight of 1 can give, over `LEVELS`
    scales: Array  # see `gather.Deltas`


class Progress(NamedTuple):
    """What one step leaves for the next, and for the loop."""

    totals: Array  # of the steps since they were last taken
    typical: Array  # float64 [1]: the root mean square of the last step's gradients
    threshold: Array  # float64 [1]: see `sampling`
    share: float  # of `typical` that the threshold is


@kernel
def scale_to_bound(work: Bound, _task: int, _thread: int) -> None:
    """Before phase 1: set each unit's scale so that the largest delta that it can have becomes the integer `LEVELS`."""
    net, weights, step, scales = work
    buckets, views, outputs = weights.shape
    lanes = net.shape.padded // len(scales)  # The two units of a pair share their weight.
    for output in range(outputs):
        heaviest = 1e-12
        for bucket in range(buckets):
            for view in range(views):
                heaviest = max(heaviest, abs(net.head[weights[bucket, view, output]]))
        for lane in range(output % lanes, TILE, lanes):
            scales[output // lanes, lane] = heaviest * step
        factor = net.shape.delta_unit / (net.shape.unit * heaviest * step)
        for bucket in range(buckets):
            for view in range(views):
                net.levels[bucket, view, output] = net.head[weights[bucket, view, output]] * factor


@kernel
def scale_to_batch(work: tuple[Array, Array], _task: int, _thread: int) -> None:
    """After phase 1: set each unit's scale so that its largest delta in this batch becomes the integer `LEVELS`."""
    largest, scales = work
    for at in range(0, scales.size, LANES):
        most = load(largest, at, LANES)
        for own in largest:
            most = at_least(most, load(own, at, LANES))
            store(own, at, most & 0)
        store(scales, at, at_least(from_bfloat16(most), 1e-30) / LEVELS)


@kernel
def begin_learning(work: tuple[Uses, int], _task: int, _thread: int) -> None:
    """Before phase 2: forget the last batch. Only the first `rows` are ever untouched."""
    uses, rows = work
    for row in range(rows):
        uses.touched[np.uint64(row)] = 0
    for span in range(len(uses.live_counts)):
        uses.live_counts[span] = 0


@kernel
def begin_update(work: tuple[Array, Array, Progress], _task: int, _thread: int) -> None:
    """Before phase 3: add up the parts' totals, and make the optimiser take the mean gradient."""
    parts, adam, progress = work
    rows = squares = 0.0
    for totals in parts:
        rows, squares = rows + totals[_ROWS], squares + totals[SQUARES]
        for i in range(len(progress.totals)):
            progress.totals[i] += totals[i]
    for settings in adam:
        settings.scale = 1 / max(rows, 1)
    progress.typical[0] = math.sqrt(squares / max(rows, 1))
    progress.threshold[0] = progress.share * progress.typical[0]
