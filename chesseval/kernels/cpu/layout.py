"""The memory that the CPU kernels share, and why it is laid out so.

The first layer is cut into tiles of 64 units, [tile][feature][64], so that one tile's weights stay in a core's cache
while many positions pass, and a position's 64 sums stay in registers while its features pass. The bias is one more
feature, the last, which is always on. A step has three phases:

1. `forward`, shared out by position, sums 16-bit weights just as an engine will, runs the rest of the net and the
   loss, and leaves the gradient of each sum in `deltas` [tile][slot][64], in 16 bits. A slot is one view of one
   position. Slots are in order of king bucket, so that neighbours use the same features.
2. `invert` lists, for each span of slots, the slots that use each feature.
3. `gather` and `update_tile`, shared out by tile, add up each feature's deltas in registers and take the optimiser's
   step while the tile is still in cache. So no thread needs a gradient table of its own, and none is reduced.

Without dense layers, each unit's delta has a known bound: that of the loss's slope, times the unit's largest output
weight and activation. It is then stored as a whole number of steps, up to `LEVELS`, and `RUN` of them add up in 16
bits, which is cheaper than in floats. Otherwise deltas are bfloat16.

All other weights, the head, lie in one flat array, at the offsets that `SHAPE` gives.
"""

import numpy as np

from chesseval.runtime.jit import Array

TILE = 64
LANES = 32  # floats in a vector of activations
DENSE_LANES = 16  # dense layers are padded to a multiple of this
ROW = 34  # a slot's list: its length, up to 32 features and the bias
CHUNK = 256  # positions that pass one tile together
SPAN = 1024  # slots whose deltas, for one tile, are in cache together
RUN, LEVELS = 16, 2040

LINEAR, SQUARE, PAIRWISE = range(3)  # what is done with the clipped sums
SQUARED_ERROR, POWER_ERROR, CROSS_ENTROPY = range(3)
STOCKFISH_SHRINK = 127 / 128  # Stockfish divides its products by 128, where 127 would be exact

_COUNTS = "tiles features views activation top inputs bucket_base bucket_span stockfish first second loss"
_OFFSETS = "l1_weight l1_bias l2_weight l2_bias out_weight out_bias psqt"
_FACTORS = "unit delta_unit logit_scale label_scale result_weight power"
SHAPE = np.dtype(
    [(name, np.int64) for name in (_COUNTS + " " + _OFFSETS).split()]
    + [(name, np.float32) for name in _FACTORS.split()],
    align=True,
)
ADAM = np.dtype([(name, np.float32) for name in ("scale", "beta1", "beta2", "rate", "eps", "keep", "qa", "limit")])


def aligned(shape: int | tuple[int, ...], dtype: type) -> Array:
    """Zeros that start on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
