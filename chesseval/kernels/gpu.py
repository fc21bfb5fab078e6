"""Triton kernels for the sparse first layer. They are checked in Triton's interpreter, and have not run on a GPU.

Boards arrive packed, 32 bytes each, and `expand` lists their features, [position][view][32], padded with -1.
`accumulate` sums 16-bit weights [feature][unit], as an engine will: half the bytes of floats, so that even a bucketed
table stays in the L2 cache. In a net without dense layers, `output` and `output_backward` go from those sums to the
score and back without storing the activations. `scatter` adds the sums' gradients to their features' rows.
"""

import triton
import triton.language as tl

from chesseval.kernels.cpu import layout

SQUARE, PAIRWISE = tl.constexpr(layout.SQUARE), tl.constexpr(layout.PAIRWISE)


@triton.jit
def expand(
    boards: tl.tensor, piece_of_code: tl.tensor, table: tl.tensor, features: tl.tensor, counts: tl.tensor, rows: int,
    VIEWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    square, slot, real = tl.arange(0, 64)[None, :], tl.arange(0, 32)[None, :], row < rows
    taken = ((tl.load(boards + 4 * row, real, 0) >> square.to(tl.int64)) & 1).to(tl.int32)
    order, count = tl.cumsum(taken, 1) - taken, tl.sum(taken, 1)[:, None]
    present = real & (taken == 1)
    codes = tl.load(boards + 4 * row + 1 + order // 16, present, 0)
    piece = tl.load(piece_of_code + ((codes >> (4 * (order % 16)).to(tl.int64)) & 15)).to(tl.int32)
    first = ((tl.load(boards + 4 * row + 3, real, 0) >> 7) & (VIEWS - 1)).to(tl.int32)
    for view in tl.static_range(VIEWS):
        colour = first ^ view
        seen_piece, seen_square = (piece + 6 * colour) % 12, square ^ (56 * colour)
        king = tl.sum(tl.where(present & (seen_piece == 5), seen_square, 0), 1)[:, None]
        listed = features + (row * VIEWS + view) * 32
        tl.store(listed + order, tl.load(table + 768 * king + 64 * seen_piece + seen_square, present, -1), present)
        tl.store(listed + slot, tl.full((BLOCK, 32), -1, tl.int32), real & (slot >= count))
    tl.store(counts + row, count, real)


@triton.jit
def accumulate(
    features: tl.tensor, weight: tl.tensor, bias: tl.tensor, sums: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    slot, unit = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    running = tl.load(bias + unit, unit < WIDTH, 0)
    for i in tl.static_range(32):
        feature = tl.load(features + 32 * slot + i)
        running += tl.load(weight + feature * WIDTH + unit, unit < tl.where(feature >= 0, WIDTH, 0), 0)
    tl.store(sums + slot * WIDTH + unit, running, unit < WIDTH)


@triton.jit
def scatter(features: tl.tensor, deltas: tl.tensor, grad: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    slot, unit = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    delta = tl.load(deltas + slot * WIDTH + unit, unit < WIDTH, 0).to(tl.float32)
    for i in tl.static_range(32):
        feature = tl.load(features + 32 * slot + i)
        wanted = (delta != 0) & (unit < tl.where(feature >= 0, WIDTH, 0))
        tl.atomic_add(grad + feature * WIDTH + unit, delta, wanted, sem="relaxed")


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
    own = weight + tl.load(buckets + row) * VIEWS * OUTPUTS
    running = tl.zeros((BLOCK,), tl.float32)
    for view in tl.static_range(VIEWS):
        for start in tl.static_range(0, OUTPUTS, BLOCK):
            unit = start + tl.arange(0, BLOCK)
            a, b = _factors(sums + (row * VIEWS + view) * WIDTH + unit, unit < OUTPUTS, top, OUTPUTS, ACTIVATION)
            running += a * b * tl.load(own + view * OUTPUTS + unit, unit < OUTPUTS, 0)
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
    for own in tl.static_range(BUCKETS):
        part = tl.sum(tl.where(bucket == own, slope * a * b, 0.0), 0)
        tl.atomic_add(grad + (own * VIEWS + view) * OUTPUTS + lane, part, lane < OUTPUTS, sem="relaxed")
