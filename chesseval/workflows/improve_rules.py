"""The sizes and training keys that `improve` chooses for a generation."""

from collections.abc import Sequence
from typing import Any

from chesseval.config.run import USUAL_SCALE

FEWEST_POSITIONS = 100_000
GROWTH = 0.25  # A generation adds this share to all the positions before it.
WINDOW = 0.7  # A net trains on the newest generations that hold at most this share of all positions.
HINDSIGHT = 0.8
NETS_FROM_RESULTS = 5  # after a random net
TUNING_GROWTH = 3  # The keys are tuned again once there are so many times the positions.
TUNING_SHARE = 0.5  # of the time that the generation's games took
LEAST_TUNING_MINUTES = 1  # In less, the games would decide by chance.
TUNING_SECONDS_A_MOVE = 0.0006


def generation_size(before: int, given: int | None, affordable: float) -> int:
    """Return a generation's positions, or 0 if too few are affordable. The last one takes all that are."""
    wanted = given or max(round(GROWTH * before), FEWEST_POSITIONS)
    if affordable < wanted / 3:
        return 0
    return int(affordable) if affordable < wanted * (1 if given else 1.6) else wanted


def first_in_window(sizes: Sequence[int]) -> int:
    """Return the oldest generation to train on, or one more than the newest if even that is too large a share."""
    return next(number for number in range(1, len(sizes) + 1) if sum(sizes[number:]) <= WINDOW * sum(sizes))


def training_keys(positions: int, nets_since_random: int | None) -> dict[str, Any]:
    """Return the keys for training on so many positions.

    A random net's scores mean nothing, so the first nets learn from results. Later ones do better without them, as
    hindsight brings the result in with less noise. The weight decay forgets in about a quarter of an epoch.
    """
    nets_left = 0 if nets_since_random is None else max(NETS_FROM_RESULTS - nets_since_random, 0)
    keys = {
        "data.check": False,  # The labels' point of view is known, and a weak net's can look like the other one.
        "train.epochs": 6,
        "train.batch_size": 2048,
        "optim.lr": 0.008,
        "optim.weight_decay": round(min(max(1_400_000 / positions, 0.1), 4), 2),
        "loss.result_weight": round(0.1 * nets_left, 1),
    }
    return keys | ({"loss.scale": USUAL_SCALE} if nets_left else {})  # Such scores have no scale to keep.


def tuning_minutes(playing_seconds: float, seconds_left: float) -> float:
    return max(min(TUNING_SHARE * playing_seconds, seconds_left / 4) / 60, 1e-3)


def is_due_for_tuning(sizes: Sequence[int], last_tuned: int, minutes: float) -> bool:
    """`sizes` are the generations' positions, and `last_tuned` is the last one that was tuned, or 0."""
    return minutes >= LEAST_TUNING_MINUTES and sum(sizes) >= TUNING_GROWTH * sum(sizes[: last_tuned + 1])


def total_games(positions: int) -> int:
    """Return the length of the match against the first net, so that it takes a small share of the generation's time."""
    return min(max(positions // 2000, 100), 1000)
