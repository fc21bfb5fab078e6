"""The learning rate, and what the validation loss decides: plateaus and early stopping."""

import math
from dataclasses import dataclass

from chesseval.config.optim import ScheduleConfig

ONE_CYCLE_PEAK, ONE_CYCLE_START = 0.3, 0.04


@dataclass
class ValidationRecord:
    """The best validation loss so far, and what has happened since."""

    best: float = math.inf
    since_best: int = 0
    since_drop: int = 0
    drops: int = 0

    def note(self, loss: float, patience: int) -> None:
        if loss < self.best:
            self.best, self.since_best, self.since_drop = loss, 0, 0
        else:
            self.since_best += 1
            self.since_drop = (self.since_drop + 1) % patience
            self.drops += self.since_drop == 0


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def decay_start(schedule: ScheduleConfig, steps: int) -> int:
    """Return the step up to which a longer run with the `wsd` schedule would have been the same."""
    return steps - int(max(schedule.decay, schedule.settle) * steps)


def lr_factor(schedule: ScheduleConfig, step: int, steps: int, plateau_drops: int, warm: bool = False) -> float:
    """Return the factor on `optim.lr` at `step`, which counts from 0. A `warm` run of `wsd` never warms up again."""
    progress, warmup = step / steps, int(schedule.warmup * steps)
    if schedule.kind == "one_cycle":
        if progress < ONE_CYCLE_PEAK:
            return _cosine(ONE_CYCLE_START, 1, progress / ONE_CYCLE_PEAK)
        return _cosine(1, schedule.final, (progress - ONE_CYCLE_PEAK) / (1 - ONE_CYCLE_PEAK))
    if step < warmup and not (warm and schedule.kind == "wsd"):
        return (step + 1) / (warmup + 1)
    if schedule.kind == "cosine":
        return _cosine(1, schedule.final, (step - warmup) / (steps - warmup))
    if schedule.kind in ("linear", "wsd"):
        start = warmup if schedule.kind == "linear" else steps - int(schedule.decay * steps)
        return 1 + (schedule.final - 1) * max(step - start, 0) / max(steps - start, 1)
    if schedule.kind == "step":
        return schedule.factor ** sum(progress >= drop for drop in schedule.drops)
    return max(schedule.factor**plateau_drops, schedule.final) if schedule.kind == "plateau" else 1.0


def is_settling(schedule: ScheduleConfig, step: int, steps: int) -> bool:
    """Return whether the head's integer weights stand still at `step`, which counts from 0.

    They are small integers, and one whose best value lies between two keeps flipping between them, while the
    rest of the net adapts to its average. A net is only sound once the rest has had time to adapt to one rounding.
    """
    return step >= steps - int(schedule.settle * steps)
