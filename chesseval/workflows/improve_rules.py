"""The sizes and training keys that `improve` chooses for a generation."""

from collections.abc import Sequence

FEWEST_POSITIONS = 100_000
GROWTH = 0.25  # A generation adds this share to all the positions before it.
WINDOW = 0.7  # A net trains on the newest generations that hold at most this share of all positions.
HINDSIGHT = 0.8


def generation_size(before: int, given: int | None, affordable: float) -> int:
    """Return a generation's positions, or 0 if too few are affordable. The last one takes all that are."""
    wanted = given or max(round(GROWTH * before), FEWEST_POSITIONS)
    if affordable < wanted / 3:
        return 0
    return int(affordable) if affordable < wanted * (1 if given else 1.6) else wanted


def first_in_window(sizes: Sequence[int]) -> int:
    """Return the oldest generation to train on, or one more than the newest if even that is too large a share."""
    return next(number for number in range(1, len(sizes) + 1) if sum(sizes[number:]) <= WINDOW * sum(sizes))


def training_keys(positions: int, nets_since_random: int | None) -> list[str]:
    """Return the overrides for training on so many positions.

    A random net's scores mean nothing, so the first nets learn from results. Later ones do better without them, as
    hindsight brings the result in with less noise. The weight decay forgets in about a quarter of an epoch.
    """
    result_weight = 0 if nets_since_random is None else max(0.5 - 0.1 * nets_since_random, 0)
    weight_decay = min(max(1_400_000 / positions, 0.1), 4)
    return [
        "data.check=false",  # The labels' point of view is known, and a weak net's can look like the other one.
        "train.epochs=6",
        "train.batch_size=2048",
        f"optim.weight_decay={weight_decay:.2f}",
        f"loss.result_weight={result_weight:.1f}",
    ]


def total_games(positions: int) -> int:
    """Return the length of the match against the first net, so that it takes a small share of the generation's time."""
    return min(max(positions // 2000, 100), 1000)
