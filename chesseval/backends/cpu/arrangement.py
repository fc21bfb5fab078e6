"""A batch as the kernels take it: its labels side by side, and the order of its positions and slots."""

import numpy as np
from torch import Tensor

from chesseval.board.bits import popcount
from chesseval.data.batch import Batch
from chesseval.features.listing import colour_of, king_of
from chesseval.features.table import FeatureTable
from chesseval.runtime.jit import Array, inline, kernel


def labels_of(batch: Batch, result_weight: float | Tensor) -> Array:
    labels = np.empty((len(batch), 3), np.float32)
    labels[:, :1], labels[:, 1:2] = batch.cp.numpy(), batch.result.numpy()
    labels[:, 2:] = np.asarray(result_weight)
    return labels


@inline
def _find_starts(keys: Array, starts: Array) -> None:
    """The first half of a counting sort: set `starts` [key] to where the items with that key will begin."""
    starts[:] = 0
    for key in keys:
        starts[key] += 1
    start = np.uint32(0)
    for key in range(len(starts)):
        starts[key], start = start, np.uint32(start + starts[key])


@inline
def _next_place(starts: Array, key: int) -> int:
    place = starts[key]
    starts[key] = place + 1
    return place


@kernel
def _sort_by_pieces(boards: Array, keys: Array, starts: Array, order: Array) -> None:
    for position in range(len(boards)):
        keys[position] = popcount(boards[position, 0])
    _find_starts(keys, starts)
    for position in range(len(boards)):
        order[_next_place(starts, keys[position])] = position


@kernel
def _find_kings(boards: Array, kings: Array) -> None:
    for position in range(len(boards)):
        for view in range(kings.shape[1]):
            kings[position, view] = king_of(boards[position], colour_of(boards[position], view, kings.shape[1]))


@kernel
def _sort_by_kings(kings: Array, ranks: Array, keys: Array, starts: Array, by_pieces: Array, order: Array) -> None:
    for position in range(len(kings)):
        keys[position] = ranks[kings[position, 0], kings[position, -1]]
    _find_starts(keys, starts)
    for position in by_pieces:
        order[_next_place(starts, keys[position])] = position


@kernel
def _number_slots(kings: Array, groups: Array, keys: Array, starts: Array, order: Array, slots: Array) -> None:
    views = kings.shape[1]
    for n in range(len(order)):
        for view in range(views):
            keys[n * views + view] = groups[kings[order[n], view]]
    _find_starts(keys, starts)
    for slot in range(len(slots)):
        slots[slot] = _next_place(starts, keys[slot])


def _pair_ranks(groups: Array) -> Array:
    """Number the pairs of king squares along a Z-curve over their two groups, whichever view has which."""
    low, high = np.minimum.outer(groups, groups), np.maximum.outer(groups, groups)
    curve = sum((low >> bit & 1) << 2 * bit | (high >> bit & 1) << 2 * bit + 1 for bit in range(6))
    return np.unique(curve, return_inverse=True)[1].reshape(64, 64).astype(np.uint16)


class Arrangement:
    def __init__(self, features: FeatureTable, views: int, capacity: int) -> None:
        self._views = views
        self._groups = features.king_groups()
        self._ranks = _pair_ranks(self._groups)
        self._kings_matter = bool((features.index != features.index[0]).any())
        self._keys, self._starts = np.empty(capacity * views, np.uint16), np.empty(64 * 64, np.uint32)
        self._no_kings, self._plain_slots = (
            np.zeros((capacity, views), np.uint8),
            np.arange(capacity * views, dtype="u4"),
        )

    def of(self, boards: Array) -> tuple[Array, Array, Array]:
        """Return the king squares, the positions in order of king buckets and piece count, and their slots.

        Neighbouring positions then read the same weights, and loop as often, which the processor can predict.
        Slots are numbered in order of king bucket.
        """
        count, views = len(boards), self._views
        kings, order, slots = self._no_kings[:count], np.empty(count, np.uint32), self._plain_slots[: count * views]
        _sort_by_pieces(boards, self._keys[:count], self._starts[:65], order)
        if self._kings_matter:
            kings = np.empty_like(kings)
            _find_kings(boards, kings)
        if self._groups.any():
            by_pieces, order, slots = order, np.empty_like(order), np.empty_like(slots)
            _sort_by_kings(
                kings, self._ranks, self._keys[:count], self._starts[: self._ranks.max() + 1], by_pieces, order
            )
            _number_slots(kings, self._groups, self._keys[: len(slots)], self._starts[:64], order, slots)
        return kings, order, slots.reshape(count, views)
