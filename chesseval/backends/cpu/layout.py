"""The memory that the CPU kernels share, and why it is laid out so.

The first layer is cut into tiles of 64 units, [tile][row][64], so that one tile's weights stay in a core's cache while
many positions pass, and a position's 64 sums stay in registers while its rows pass. The rows are those of all input
blocks, and then the bias, which is always on. The two units of a pair are half a tile apart. All 16-bit numbers are
in the order of `simd.as_int16`. A slot is one view of one position. A step has three phases:

1. `forward`, shared out by position, lists each slot's rows, sums their 16-bit weights just as an engine will, and runs
   the head and the loss. For the positions that go on (see `sampling`), it leaves the gradient of each sum in `deltas`
   [tile][slot][64], in 16 bits. Slots are in order of king bucket, so that neighbours use the same rows.
2. `invert` lists, for each span of slots, the slots that use each row, in runs of up to `RUN`. Full runs come in
   the order of their slots, so that most deltas are read from the nearest cache; the rest come by their length, so
   that the processor predicts where each loop ends.
3. `gather` and `update_tiles`, shared out by tile, add up each row's deltas in registers and take the optimiser's
   step while the tile is still in cache. So no thread needs a gradient table of its own, and none is reduced.

Each phase is a job of a `runtime.team.Team`, and so is the little that lies between them (see `between`). Float sums
are kept for each task and not for each thread, so a result does not depend on which thread took which task.

Deltas are added up as integers up to `LEVELS`, with a scale for each unit: `RUN` of them fit 16 bits, which is cheaper
than floats. A head that is only an output layer has a kernel to itself, and stores integers at once, since each delta
has a known bound: that of the loss's gradient, times the unit's largest output weight and activation. Any other head
becomes a `program`, or runs in PyTorch if it is a user's (`pieces`). It stores bfloat16, which `gather` turns into
integers, scaled by each unit's largest delta in the batch of all ranks.

All weights but the first layer's lie in one flat array, where `placement` puts them.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.features.listing import Lookup
from chesseval.runtime.jit import Array, inline

TILE = 64
LANES = 32  # floats in a vector of activations
HEAD_LANES = 16  # the head's values and matrices are padded to a multiple of this
CHUNK = 256  # positions that pass one tile together
GROUP = 32  # positions of one output bucket that pass through a program together
SPAN = 2048  # the most slots whose deltas, for one tile, are in cache together
CACHED_ROWS = 1 << 12  # a tile with more rows stays in no cache, so each is fetched ahead of its turn
LISTED_AHEAD = 160  # entries of `KernelBatch.lists` to prefetch ahead, for one tile
RUN, LEVELS = 16, 2040
SQUARES = 6  # After the `model.loss.Totals` comes the sum of the rows' squared gradients.
SLOT_SCALE = 16  # slots are listed times this, which leaves a factor that an address can hold

SQUARED_ERROR, POWER_ERROR, CROSS_ENTROPY, WIN_RATE, GIVEN = range(5)  # GIVEN: the label is the loss's gradient
LOSS_CODES = {"squared": SQUARED_ERROR, "power": POWER_ERROR, "cross_entropy": CROSS_ENTROPY, "win_rate": WIN_RATE}

SHAPE = np.dtype(
    [
        ("activation", np.int64),  # see `backends.fusion`
        ("top", np.int64),
        ("outputs", np.int64),  # the activations of one view
        ("padded", np.int64),  # `outputs`, rounded up to full tiles
        ("buckets", np.int64),
        ("bucket_by_pieces", np.int64, 65),
        ("has_psqt", np.int64),
        ("has_side_losses", np.int64),
        ("loss", np.int64),
        ("unit", np.float32),  # the float value of an integer activation of 1
        ("delta_unit", np.float32),  # like `unit`, for its derivative by the first layer's float weights
        ("logit_scale", np.float32),
        ("label_scale", np.float32),
        ("power", np.float32),
        ("win_rate", np.float32, 4),  # see `model.loss.win_rate_terms`
    ],
    align=True,
)
# How one tensor takes a step. See `optim.adamw.Factors`; `scale` makes the summed gradient a mean.
ADAM = np.dtype(
    [(name, np.float32) for name in ("scale", "beta1", "beta2", "rate", "eps", "keep", "limit", "rounding", "settled")]
    + [("step", np.uint32)]
)


class Packed(NamedTuple):
    """The first layer's weights, rounded. The other blocks' many rows stay in 8 bits if they all have 8."""

    wide: Array  # int16 [tile][row][64]: all rows that are not `narrow`, with the bias last
    narrow: Array  # int8 [tile][row][64]: the rows between the piece-square block's and the bias, or none


class KernelNet(NamedTuple):
    """What the forward pass reads."""

    shape: Any  # a record of SHAPE
    lookup: Lookup
    packed: Packed
    head: Array  # float32, flat
    program: Array  # of `program.INSTRUCTION`
    values: Array  # int64 [value][start, stride]: where the program's values lie
    levels: Array  # float32 [bucket][view][padded]: a single output's weights, each over its unit's delta scale


class KernelBatch(NamedTuple):
    """A batch, and where its results go."""

    boards: Array
    labels: Array  # float32 [position][cp, result, its weight]; empty when only scoring
    scores: Array  # float32 [position]: for White, over `eval_scale`
    kings: Array  # [position][view]
    order: Array  # the positions, in the order in which to take them
    slots: Array  # [place in `order`][view]
    bounds: Array  # int64 [part][start, end] in `order`
    lists: Array  # int32: the slots' rows, each list beginning with the bias
    list_size: int  # the entries of `lists` that each position has room for
    spans: Array  # int64 [slot][start, end, start of the narrow rows, unused] in `lists`; empty without deltas
    deltas: Array
    grads: Array  # for each part, like `KernelNet.head`
    totals: Array  # float64 [part][16]
    threshold: Array  # float64 [1]: see `sampling`
    seed: int


class BatchShare(NamedTuple):
    """One part of a `KernelBatch`."""

    positions: Array
    slots: Array
    first_entry: int  # where its part of `KernelBatch.lists` begins
    grads: Array
    totals: Array


class Scratch(NamedTuple):
    """One thread's working arrays for phase 1. Those of all threads have one more axis."""

    listing: Array  # see `features.listing`
    pairs: Array  # likewise
    squares: Array  # int8 [CHUNK][40]: each position's occupied squares
    sums: Array  # int16 [a chunk's slot][tile][64]; slots are no power of two apart
    values: Array  # float32: the head's values, and after them their gradients
    outputs: Array  # float32 [CHUNK]: the head's outputs, and then their gradients
    buckets: Array  # int64 [CHUNK]
    group: Array  # int64 [CHUNK]: places in the chunk
    largest: Array  # int16 [unit]: the sizes of the largest deltas so far, as the bits of bfloat16


class Forward(NamedTuple):
    """All that phase 1 works on."""

    net: KernelNet
    batch: KernelBatch
    scratch: Scratch


class Uses(NamedTuple):
    """The result of phase 2. A span's runs are in order of their rows' `owner`."""

    span: int  # slots in a span
    owner: Array  # uint8 [row]: the part of a tile's rows that it belongs to
    live: Array  # uint16 [span][...]: the slots that have deltas, counted from the span's first
    live_counts: Array  # int64 [span]; 0 beyond the batch, and in the spare last entry
    slots: Array  # uint16 [span][...]: the live slots, counted likewise, run after run
    runs: Array  # uint32 [span][...][row, length]
    firsts: Array  # int64 [span][owner][run, place in `slots`]: where its runs begin, and lastly where all end
    touched: Array  # uint8 [row]


@inline
def part_of(batch: KernelBatch, number: int) -> BatchShare:
    start, end = batch.bounds[number, 0], batch.bounds[number, 1]
    taken = batch.order[start:end], batch.slots[start:end]
    return BatchShare(taken[0], taken[1], start * batch.list_size, batch.grads[number], batch.totals[number])


@inline
def scratch_of(each: Scratch, thread: int) -> Scratch:
    listing, head = (
        (each.listing[thread], each.pairs[thread], each.squares[thread]),
        (each.values[thread], each.outputs[thread]),
    )
    return Scratch(*listing, each.sums[thread], *head, each.buckets[thread], each.group[thread], each.largest[thread])
