"""From one view's 16-bit sums to its activations, and from their gradient to its deltas."""

from collections.abc import Callable
from typing import Any, NamedTuple

from chesseval.backends.cpu.layout import LANES, TILE
from chesseval.backends.fusion import LINEAR, PAIRWISE, SQUARE, UNCLIPPED
from chesseval.runtime.jit import Array, inline
from chesseval.runtime.simd import as_bfloat16, as_float32, as_whole, at_least, at_most, inside, load, store, stream


class Slopes(NamedTuple):
    """The gradient of a view's activations: `factor` times `array` from `start`."""

    array: Array
    start: int
    factor: float
    dither: float  # added to deltas that are whole numbers, before they are rounded


@inline
def activate(shape: Any, sums: Array, x: Array, start: int) -> None:
    """Into `x` from `start`, in whole vectors: the padding overruns what follows."""
    padded, top, unit, activation = shape.padded, shape.top, shape.unit, shape.activation
    bottom = -top - 1 if activation == UNCLIPPED else 0
    for i in range(0, padded, LANES):
        value = as_float32(at_most(at_least(load(sums, i, LANES), bottom), top))
        if activation == SQUARE:
            value = value * value
        elif activation == PAIRWISE:
            value = value * as_float32(at_most(at_least(load(sums, padded + i, LANES), 0), top))
        store(x, start + i, value * unit)


@inline
def _pair_slope(first: Any, second: Any, top: int) -> Any:
    """Of the product of two clipped sums, with respect to the first."""
    return as_float32(at_most(inside(first, top), 1) * at_most(at_least(second, 0), top))


def _delta_writer(whole: bool) -> Callable[..., None]:
    @inline
    def _emit(deltas: Array, largest: Array, slot: int, column: int, delta: Any, dither: float) -> None:
        halves = as_whole(delta + dither) if whole else as_bfloat16(delta)
        stream(deltas, ((column >> 6) * deltas.shape[1] + slot) * TILE + (column & TILE - 1), halves)
        if not whole:  # without their signs, floats are in the order of their bits
            store(largest, column, at_least(halves & 0x7FFF, load(largest, column, LANES)))

    @inline
    def write_deltas(shape: Any, sums: Array, above: Slopes, deltas: Array, largest: Array, slot: int) -> None:
        padded, top, activation = shape.padded, shape.top, shape.activation
        factor, dither = above.factor * shape.delta_unit, above.dither
        for i in range(0, padded, LANES):
            first, slope = load(sums, i, LANES), load(above.array, above.start + i, LANES) * factor
            if activation == SQUARE:
                _emit(deltas, largest, slot, i, slope * as_float32(inside(first, top)), dither)
            elif activation == PAIRWISE:
                second = load(sums, padded + i, LANES)
                _emit(deltas, largest, slot, i, slope * _pair_slope(first, second, top), dither)
                _emit(deltas, largest, slot, padded + i, slope * _pair_slope(second, first, top), dither)
            elif activation == LINEAR:
                _emit(deltas, largest, slot, i, slope * as_float32(at_most(inside(first, top), 1)), dither)
            else:
                _emit(deltas, largest, slot, i, slope, dither)

    return write_deltas


write_whole, write_bfloat16 = _delta_writer(whole=True), _delta_writer(whole=False)
