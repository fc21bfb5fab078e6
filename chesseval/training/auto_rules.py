"""The rules behind `auto`, each with its reason. docs/performance.md has the sweeps that they come from.

Each rule is a curve through a few points, straight between them on logarithmic axes and level beyond them. The first
points are the sweeps' best settings. The last are what engines' authors use: at a billion rows, 40 billion positions at
batch 16,384, with a learning rate of 0.001 and a weight decay of 0.01.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

PUBLISHED_ROWS, PUBLISHED_POSITIONS, PUBLISHED_BATCH = 1e9, 40e9, 16_384
USUAL_BATCH = 4096  # A length in steps says little about the positions wanted, so its batch is at least this.
MOVED_ROWS = 20  # Random moves under a teacher make one row worth about so many.
MOST_CPU_POSITIONS = 10e9
HIGHEST_RATE = 0.04

HOLDOUT_BY_ROWS = {2e6: 0.05, 2e7: 0.005}  # That is 100,000 rows. A smaller share would take long to find.
WIDTH_BY_ROWS = {1e5: 16, 5e5: 32, 4e6: 128, 1e8: 256, 1e9: 768, 1e10: 1024}  # for 768 inputs
EPOCHS_BY_ROWS = {1e5: 10, 4e6: 25, 1e8: 40, 1e9: 40, 1e10: 10, 1e11: 1}
BATCH_BY_POSITIONS = {2e5: 128, 1e6: 512, 5e6: 2048, 2e7: 4096, 2e9: PUBLISHED_BATCH}
RATE_BY_POSITIONS = {1e6: 0.024, 16e6: 0.0115, 1e8: 0.008, PUBLISHED_POSITIONS: 0.0005}  # at `USUAL_BATCH`
RATE_FACTOR_BY_ROWS = {1e5: 3.5, 4e5: 3, 1.4e6: 1.35, 4e6: 1}  # The noise of a high rate holds off overfitting.
DECAY_BY_ROWS = {1e5: 0.26, 4.3e6: 0.1, PUBLISHED_ROWS: 0.01}

VALIDATIONS, CHECKPOINTS = 100, 20  # in a run, where they are cheap enough
STEERED_STEPS = 1000  # between the validations that early stopping and the plateau schedule count
# A validation and a checkpoint each take a hundredth of the time of so many positions on a CPU.
POSITIONS_A_REPORT, POSITIONS_A_VAL_ROW, POSITIONS_AN_INPUT = 4e6, 50, 1000
GPU_FACTOR = 16  # An estimate: a GPU makes the steps so much faster, but not the disk.


class Choice(NamedTuple):
    value: Any
    reason: str


class Workload(NamedTuple):
    """All that the rules go by, apart from the length."""

    rows: float  # distinct ones
    weights: int
    on_cpu: bool
    ranks: int = 1
    earlier_positions: float = 0  # that the first weights were trained on

    @property
    def rows_ever(self) -> float:
        """A net that is trained on must not be made to forget the rows that it has learnt from before."""
        return max(self.rows, self.earlier_positions * PUBLISHED_ROWS / PUBLISHED_POSITIONS)


def _on(curve: Mapping[float, float], at: float) -> float:
    return math.exp(np.interp(math.log(max(at, 1)), np.log(list(curve)), np.log(list(curve.values()))))


def _rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")


def _round_size(value: float) -> int:
    """Round to a power of two, or to one and a half times one."""
    step = 2 ** (math.floor(math.log2(value)) - 1)
    return round(value / step) * step


def in_round_words(count: float) -> str:
    size, word = next((x for x in ((1e9, " billion"), (1e6, " million")) if count >= x[0]), (1, ""))
    return f"{_rounded(count / size):,g}{word}"


def holdout_share(stored_rows: int) -> Choice:
    share = _rounded(_on(HOLDOUT_BY_ROWS, stored_rows), 1)
    return Choice(share, f"about {in_round_words(share * stored_rows)} of {in_round_words(stored_rows)} rows")


def width(rows: float, inputs: int) -> Choice:
    units = 1 << round(math.log2(_on(WIDTH_BY_ROWS, rows * 768 / max(inputs, 768))))
    return Choice(units, f"for about {in_round_words(rows)} rows and {inputs:,} inputs")


def epochs(work: Workload, rows_per_epoch: int) -> Choice:
    count, reason = _on(EPOCHS_BY_ROWS, work.rows), f"for about {in_round_words(rows_per_epoch)} rows"
    if work.on_cpu and count * rows_per_epoch > MOST_CPU_POSITIONS:
        count, reason = MOST_CPU_POSITIONS / rows_per_epoch, f"{reason}, on a CPU"
    return Choice(max(round(count), 1), reason)


def batch_size(work: Workload, positions: float, least: int = 1) -> Choice:
    """Small batches learn most from each position, until a run is long. But each step has a cost of its own."""
    sizes = {
        f"for {in_round_words(positions)} positions": _on(BATCH_BY_POSITIONS, positions),
        "the usual one for a length in steps": least,
        f"for steps that update up to {work.weights:,} weights": min(work.weights / 1000, positions / 200, USUAL_BATCH),
        "to keep the device busy": 0 if work.on_cpu else min(positions / 2000, PUBLISHED_BATCH),
    }
    reason = max(sizes, key=sizes.__getitem__)
    return Choice(max(_round_size(sizes[reason]), work.ranks), reason)


def learning_rate(work: Workload, positions: float, batch: int) -> Choice:
    positions += work.earlier_positions
    rate = _on(RATE_BY_POSITIONS, positions) * _on(RATE_FACTOR_BY_ROWS, work.rows_ever) * math.sqrt(batch / USUAL_BATCH)
    earlier = ", with those of init_from," if work.earlier_positions else ""
    length = f"{in_round_words(positions)} positions{earlier} from about {in_round_words(work.rows_ever)} rows"
    return Choice(_rounded(min(rate, HIGHEST_RATE)), f"for {length}, at batch {batch:,}")


def weight_decay(work: Workload) -> Choice:
    return Choice(_rounded(_on(DECAY_BY_ROWS, work.rows_ever)), f"for about {in_round_words(work.rows_ever)} rows")


def least_interval(work: Workload, val_rows: int, inputs: int) -> float:
    """Return the positions beside which a validation and a checkpoint are cheap. The width slows all three alike."""
    on_one_cpu = POSITIONS_A_REPORT + POSITIONS_A_VAL_ROW * val_rows + POSITIONS_AN_INPUT * inputs
    return on_one_cpu * work.ranks * (1 if work.on_cpu else GPU_FACTOR)


def _steps(positions: float, batch: int) -> int:
    return max(int(float(f"{positions / batch:.2g}")), 1)


def val_every(positions: float, interval: float, batch: int, is_steered: bool) -> Choice:
    if is_steered:
        return Choice(STEERED_STEPS, "early stopping and the plateau schedule count validations")
    if positions / VALIDATIONS > interval:
        return Choice(_steps(positions / VALIDATIONS, batch), f"{VALIDATIONS} times in the run")
    return Choice(_steps(interval, batch), "as often as costs little time")


def checkpoint_every(positions: float, interval: float, batch: int, val_every: int) -> Choice:
    """A checkpoint that goes with a validation shares its copy of the weights."""
    steps = _steps(max(positions / CHECKPOINTS, interval), batch)
    reason = (
        f"{CHECKPOINTS} times in the run" if positions / CHECKPOINTS > interval else "as often as costs little time"
    )
    return Choice(steps if steps < val_every else round(steps / val_every) * val_every, reason)
