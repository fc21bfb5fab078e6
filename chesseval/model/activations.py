"""The activations, each composed of `model.operations`.

A function that is listed here trains on every backend, and has its integer form, its overflow bound and its generated
source. Its name serves as `model.activation`, and in `model.head.ops`, where its keyword arguments are options.
"""

from collections.abc import Callable
from fractions import Fraction

from chesseval.errors import ConfigError
from chesseval.model.operations import Clip, Operation, Product, concat, split, times

ACTIVATIONS: dict[str, Callable[..., Operation]] = {}


def activation(function: Callable[..., Operation]) -> Callable[..., Operation]:
    ACTIVATIONS[function.__name__] = function
    return function


@activation
def relu(x: Operation) -> Operation:
    return Clip(x, 0)


@activation
def crelu(x: Operation, top: float = 1) -> Operation:
    return Clip(x, 0, top)


@activation
def screlu(x: Operation, top: float = 1) -> Operation:
    clipped = crelu(x, top)
    return Product(clipped, clipped)


@activation
def squared(x: Operation, top: float = 1) -> Operation:
    """Unlike in SCReLU, the square comes before the clipping, so a negative input counts."""
    return crelu(Product(x, x), top)


@activation
def dual(x: Operation, top: float = 1, squared_first: bool = False) -> Operation:
    """Concatenate the CReLU of all units and `squared` of all units."""
    linear, square = crelu(x, top), squared(x, top)
    return concat(square, linear) if squared_first else concat(linear, square)


@activation
def pairwise(x: Operation, top: float = 1) -> Operation:
    """Multiply clipped unit j of a view by clipped unit j + N/2."""
    half, odd = divmod(x.width // x.views, 2)
    if odd:
        raise ConfigError(f"the width must be even for the pairwise activation, not {2 * half + 1}")
    return Product(*split(crelu(x, top), [half, half]))


@activation
def hard_swish(x: Operation) -> Operation:
    return times(Product(x, Clip(x, 0, 6, offset=3)), Fraction(1, 6))
