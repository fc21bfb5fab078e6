"""The sparse first layer, a lone output layer, and AdamW.

`accumulate` sums 16-bit weights [row][unit], as an engine will: half the bytes of floats, so that even a bucketed table
stays in the L2 cache. For a head that is only an output layer, `output` and `output_backward` go from those sums to the
score and back without storing the activations. `scatter` adds the sums' gradients to their rows.
"""

import triton
import triton.language as tl

from chesseval.backends import fusion

SQUARE, PAIRWISE = tl.constexpr(fusion.SQUARE), tl.constexpr(fusion.PAIRWISE)


@triton.jit
def accumulate(
    features: tl.tensor, counts: tl.tensor, room: int, weight: tl.tensor, bias: tl.tensor, sums: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """In the type of `sums`. Eight rows are read at once, so that their loads overlap."""
    slot, unit = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    running, count, at = tl.load(bias + unit, unit < WIDTH, 0).to(tl.int32), tl.load(counts + slot), 0
    while at < count:
        for i in tl.static_range(8):
            row = tl.load(features + room * slot + at + i, at + i < count, -1)
            running += tl.load(weight + row * WIDTH + unit, unit < tl.where(row >= 0, WIDTH, 0), 0).to(tl.int32)
        at += 8
    tl.store(sums + slot * WIDTH + unit, running, unit < WIDTH)


@triton.jit
def scatter(
    features: tl.tensor, counts: tl.tensor, room: int, deltas: tl.tensor, grad: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    slot, unit = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    delta, count, at = tl.load(deltas + slot * WIDTH + unit, unit < WIDTH, 0).to(tl.float32), tl.load(counts + slot), 0
    while at < count:
        row = tl.load(features + room * slot + at)
        wanted = (delta != 0) & (unit < tl.where(row >= 0, WIDTH, 0))
        tl.atomic_add(grad + row * WIDTH + unit, delta, wanted, sem="relaxed")
        at += 1


@triton.jit
def _factors(sums: tl.tensor, mask: tl.tensor, top: int, OUTPUTS: tl.constexpr, ACTIVATION: tl.constexpr) -> tuple:
    """The two clipped numbers whose product is the activation."""
    a = tl.minimum(tl.maximum(tl.load(sums, mask, 0).to(tl.float32), 0.0), top)
    if ACTIVATION == PAIRWISE:
        b = tl.minimum(tl.maximum(tl.load(sums + OUTPUTS, mask, 0).to(tl.float32), 0.0), top)
    elif ACTIVATION == SQUARE:
        b = a
    else:
        b = tl.full(a.shape, 1.0, tl.float32)
    return a, b


@triton.jit
def output(
    sums: tl.tensor, weight: tl.tensor, buckets: tl.tensor, out: tl.tensor, top: int,
    VIEWS: tl.constexpr, WIDTH: tl.constexpr, OUTPUTS: tl.constexpr, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    weights = weight + tl.load(buckets + row) * VIEWS * OUTPUTS
    running = tl.zeros((BLOCK,), tl.float32)
    for view in tl.static_range(VIEWS):
        for start in tl.static_range(0, OUTPUTS, BLOCK):
            unit = start + tl.arange(0, BLOCK)
            a, b = _factors(sums + (row * VIEWS + view) * WIDTH + unit, unit < OUTPUTS, top, OUTPUTS, ACTIVATION)
            running += a * b * tl.load(weights + view * OUTPUTS + unit, unit < OUTPUTS, 0)
    tl.store(out + row, tl.sum(running, 0))


@triton.jit
def output_backward(
    sums: tl.tensor, weight: tl.tensor, buckets: tl.tensor, slopes: tl.tensor, deltas: tl.tensor, grad: tl.tensor,
    rows: int, top: int,
    VIEWS: tl.constexpr, WIDTH: tl.constexpr, OUTPUTS: tl.constexpr, ACTIVATION: tl.constexpr,
    BUCKETS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes `ROWS` positions, so that few atomic additions meet on the output weights."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    view, lane = tl.program_id(1), tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    unit = lane[None, :]
    mask, at = (row < rows) & (unit < OUTPUTS), (row * VIEWS + view) * WIDTH + unit
    bucket, slope = tl.load(buckets + row, row < rows, 0), tl.load(slopes + row, row < rows, 0)
    a, b = _factors(sums + at, mask, top, OUTPUTS, ACTIVATION)
    above = slope * tl.load(weight + (bucket * VIEWS + view) * OUTPUTS + unit, mask, 0)
    if ACTIVATION == PAIRWISE:
        tl.store(deltas + at + OUTPUTS, tl.where((b > 0) & (b < top), above * a, 0.0), mask)
    if ACTIVATION == SQUARE:
        above *= 2
    tl.store(deltas + at, tl.where((a > 0) & (a < top), above * b, 0.0), mask)
    for each in tl.static_range(BUCKETS):
        part = tl.sum(tl.where(bucket == each, slope * a * b, 0.0), 0)
        tl.atomic_add(grad + (each * VIEWS + view) * OUTPUTS + lane, part, lane < OUTPUTS, sem="relaxed")


@triton.jit
def adamw(
    weight: tl.tensor, grad: tl.tensor, mean: tl.tensor, square: tl.tensor, factors: tl.tensor, size: int,
    beta1: float, beta2: float, limit: float,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, LAZY: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes a row of `WIDTH` weights. See `optim.adamw`."""
    lane = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * WIDTH + lane
    mask = (lane < WIDTH) & (at < size)
    slope = tl.load(grad + at, mask, 0)
    if LAZY:
        mask = lane < tl.where(tl.sum((slope != 0).to(tl.int32), 0) > 0, WIDTH, 0)
    first = (tl.load(mean + at, mask, 0) - slope) * beta1 + slope
    second = (tl.load(square + at, mask, 0) - slope * slope) * beta2 + slope * slope
    step = tl.load(factors) * first / (tl.sqrt(second) + tl.load(factors + 1))
    moved = tl.load(weight + at, mask, 0) * tl.load(factors + 2) - step
    tl.store(weight + at, tl.where(moved > limit, limit, tl.where(moved < -limit, -limit, moved)), mask)
    tl.store(mean + at, first, mask)
    tl.store(square + at, second, mask)
