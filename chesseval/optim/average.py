"""A moving average of the weights."""

from chesseval.model.tensors import Weights

AVERAGE_EVERY = 8  # steps


def averaged(before: Weights | None, weights: Weights, decay: float, step: int) -> Weights:
    """Return the next exponential average, whose memory is short at first so that it forgets the random start."""
    kept = min(decay**AVERAGE_EVERY, step / (step + 10 * AVERAGE_EVERY))
    return {
        name: values.lerp(before[name].to(values.device), kept) if before and values.is_floating_point() else values
        for name, values in weights.items()
    }
