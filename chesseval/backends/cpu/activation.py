"""From one view's 16-bit sums to its activations, and from their gradient to its deltas.

`sums` and `out` are [tile][64]: one slot's part of arrays [tile][slot][64].
"""

from typing import Any

from chesseval.backends.cpu.layout import LANES, TILE
from chesseval.backends.fusion import PAIRWISE, SQUARE, UNCLIPPED
from chesseval.runtime import simd
from chesseval.runtime.jit import Array, inline
from chesseval.runtime.simd import as_bfloat16, at_least, at_most, from_nonnegative_int16, load, store, where_between


@inline
def place(slot: Array, tile: int, lane: int) -> int:
    return tile * (slot.strides[0] >> 1) + lane


@inline
def clipped(sums: Array, tile: int, lane: int, top: int) -> Any:
    return at_most(at_least(load(sums, place(sums, tile, lane), LANES), 0), top)


@inline
def pairs(sums: Array, tile: int, top: int) -> Any:
    return from_nonnegative_int16(clipped(sums, tile, 0, top)) * from_nonnegative_int16(clipped(sums, tile, LANES, top))


@inline
def activate(shape: Any, sums: Array, x: Array) -> None:
    """Write the activations to the start of `x`. They go in full vectors, so the padding overruns what follows."""
    top, unit, activation = shape.top, shape.unit, shape.activation
    if activation == PAIRWISE:
        for tile in range(len(sums)):
            store(x, tile * LANES, pairs(sums, tile, top) * unit)
        return
    for tile in range(len(sums)):
        for lane in range(0, TILE, LANES):
            value = from_nonnegative_int16(clipped(sums, tile, lane, top))
            if activation == SQUARE:
                value = value * value
            elif activation == UNCLIPPED:
                value = simd.from_int16(load(sums, place(sums, tile, lane), LANES))
            store(x, tile * TILE + lane, value * unit)


@inline
def _emit(out: Array, largest: Array, tile: int, lane: int, deltas: Any) -> None:
    simd.stream(out, place(out, tile, lane), deltas)
    # Without their signs, floats are in the order of their bits.
    store(largest, tile * TILE + lane, at_least(deltas & 0x7FFF, load(largest, tile * TILE + lane, LANES)))


@inline
def write_deltas(shape: Any, sums: Array, d_out: Array, out: Array, largest: Array) -> None:
    """Write the deltas to `out` as bfloat16. `d_out` begins with the activations' gradient."""
    top, activation, factor = shape.top, shape.activation, shape.delta_unit
    if activation == PAIRWISE:
        for tile in range(len(sums)):
            first, second = clipped(sums, tile, 0, top), clipped(sums, tile, LANES, top)
            grad = load(d_out, tile * LANES, LANES) * factor
            _emit(
                out, largest, tile, 0, where_between(first, 0, top, as_bfloat16(grad * from_nonnegative_int16(second)))
            )
            _emit(
                out,
                largest,
                tile,
                LANES,
                where_between(second, 0, top, as_bfloat16(grad * from_nonnegative_int16(first))),
            )
        return
    for tile in range(len(sums)):
        for lane in range(0, TILE, LANES):
            value, grad = clipped(sums, tile, lane, top), load(d_out, tile * TILE + lane, LANES) * factor
            deltas = as_bfloat16(grad * from_nonnegative_int16(value) if activation == SQUARE else grad)
            _emit(out, largest, tile, lane, deltas if activation == UNCLIPPED else where_between(value, 0, top, deltas))
