"""What a finished run's curves say is wrong with it, and which key to change."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chesseval.config.data import DataConfig
from chesseval.training.dashboard.history import Curve

LEAST_STEPS = 200  # a shorter run has not settled enough to be judged
LEAST_POINTS = 6
WIDENED_GAP, RISEN_LOSS = 1.25, 1.05
SPIKE = 1.5
IDLE_UNITS = 0.25
AT_LIMIT = 0.1
STARVED_SHARE, STARVED_SECONDS = 0.2, 10
QUANTISING_COST = 1.03
MOVER_CP = 10

Finding = tuple[str, str]  # its topic, and its text


def _means(curve: Curve, steps: np.ndarray) -> np.ndarray:
    """Average the curve between each two of these steps. A stretch without a point gives NaN."""
    at, values = np.transpose(curve)
    stretch = np.searchsorted(steps, at)
    with np.errstate(invalid="ignore"):
        return (np.bincount(stretch, values, len(steps) + 1) / np.bincount(stretch, None, len(steps) + 1))[1:-1]


def _from_losses(curves: Mapping[str, Curve], start: int, end: int) -> Iterator[Finding]:
    """Judge the last stage by its tenths. `cp_loss` has no floor, so it is used unless the net learns results too."""
    weights = {weight for step, weight in curves.get("train/result_weight", []) if step > start}
    name = "cp_loss" if "train/cp_loss" in curves and not any(weights) else "loss"
    tenths = np.linspace(start, end, 11)
    train, val = (_means(curves.get(f"{part}/{name}", [(-1, 0)]), tenths) for part in ("train", "val"))
    if np.isfinite(train).sum() < LEAST_POINTS or len(weights) > 1:
        return
    train = np.interp(range(10), np.flatnonzero(np.isfinite(train)), train[np.isfinite(train)])
    # Mirrored rows come with the second epoch, and are harder for a net that has learnt the first by heart.
    again = next((step for step, epoch in curves.get("train/epoch", []) if epoch), end)
    parts = np.split(train, [np.searchsorted(tenths[1:], again)])
    if (rise := max((x / np.minimum.accumulate(x).clip(1e-12)).max(initial=1) for x in parts)) > SPIKE:
        yield "rate", f"the training loss rose to {rise:.1f} times its best, so the rate is too high: lower optim.lr"
    elif np.isfinite(val[[1, -1]]).all() and 0 < train[-1] < train[1] and val[1] > 0:
        gap, risen = val[-1] / train[-1], val[-1] / np.nanmin(val).clip(1e-12)
        passes = curves.get("train/epoch", [(0, 0)])[-1][1]
        if passes and (gap > WIDENED_GAP * max(val[1] / train[1], 1) or risen > RISEN_LOSS):
            sign = f"the validation loss is {gap:.1f} times the training loss"
            sign += f", and {risen - 1:.0%} above its best" if risen > RISEN_LOSS else ""
            advice = "bring more data.train, raise optim.weight_decay, or lower model.hidden or train.epochs"
            yield "overfitting", f"overfitting: {sign}; {advice}"


def _from_the_net(last: Mapping[str, float]) -> Iterator[Finding]:
    if (dead := last.get("neurons/dead", 0)) >= IDLE_UNITS:
        yield "dead", f"{dead:.0%} of the first layer's units are never active: lower optim.lr, or model.hidden"
    if (full := last.get("neurons/saturated", 0)) >= IDLE_UNITS:
        yield "saturated", f"{full:.0%} of the first layer's units are always clipped: lower optim.lr"
    shares = {tag.partition("/")[2]: share for tag, share in last.items() if tag.startswith("at_limit/")}
    for name in (name for name, share in shares.items() if share >= AT_LIMIT and not name.endswith("bias")):
        advice = f"lower optim.lr, or give it more decay with optim.tensors={{{name}:{{weight_decay:1}}}}"
        yield "limits", f"{shares[name]:.0%} of {name} is held at its limit: {advice}"
    quantised, floats = last.get("quantised/loss", 0), last.get("quantised/float_loss", 0)
    if floats and quantised > QUANTISING_COST * floats:
        advice = "keep model.qat=true, or raise model.qa or model.qb if your engine can"
        yield "quantising", f"quantising adds {quantised / floats - 1:.0%} to the loss: {advice}"
    if abs(bias := last.get("mover/bias", 0)) > MOVER_CP + 3 * last.get("mover/noise", 0):
        advice = "use filter=quiet, keep train.centre=true, and check data.score_pov"
        yield "mover", f"the net gives the mover {bias:+.0f} centipawns that the labels do not: {advice}"


def diagnose(curves: Mapping[str, Curve], summary: Mapping[str, Any], data: DataConfig) -> list[dict[str, str]]:
    same_labels = not (data.teacher and data.val)  # A teacher labels only the training rows.
    curves = {tag: curve for tag, curve in curves.items() if same_labels or not tag.startswith("val/")}
    end, steps = summary["steps"], summary["stage_steps"][-1]
    found = list(_from_losses(curves, end - steps, end)) if steps >= LEAST_STEPS else []
    if end >= LEAST_STEPS:
        found += _from_the_net({tag: curve[-1][1] for tag, curve in curves.items() if curve[-1][0] == end})
    waiting = summary["time_shares"].get("loading", 0)
    shares_cores = data.teacher_plies and summary["device"] == "cpu"  # Nothing helps with that teacher's time.
    if not shares_cores and waiting >= STARVED_SHARE and waiting * summary["seconds"] >= STARVED_SECONDS:
        advice = "raise data.workers, or store the rows filtered and taught, as bulletformat, with `chesseval convert`"
        found.append(("loader", f"the steps waited for data {waiting:.0%} of the time: {advice}"))
    return [{"topic": topic, "text": text} for topic, text in found]
