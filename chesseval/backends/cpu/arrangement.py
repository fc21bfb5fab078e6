"""A batch as the kernels take it: its labels side by side, and the order of its positions and slots."""

import numpy as np
from torch import Tensor

from chesseval.board.bits import popcount
from chesseval.data.batch import Batch
from chesseval.features.listing import colour_of, king_of
from chesseval.features.table import FeatureTable
from chesseval.runtime.jit import Array, kernel
from chesseval.runtime.simd import element, item

_KEYS = 256


@kernel
def _interleave(cp: Array, result: Array, weights: Array, labels: Array) -> None:
    for row in range(len(labels)):
        labels[row, 0], labels[row, 1] = cp[row, 0], result[row, 0]
        labels[row, 2] = element(weights, min(row, len(weights) - 1))


def labels_of(batch: Batch, result_weight: float | Tensor) -> Array:
    labels = np.empty((len(batch), 3), np.float32)
    _interleave(batch.cp.numpy(), batch.result.numpy(), np.asarray(result_weight, np.float32).ravel(), labels)
    return labels


@kernel
def _look_at(boards: Array, with_kings: bool, pieces: Array, kings: Array) -> None:
    for position in range(len(boards)):
        pieces[position] = popcount(boards[position, 0])
    for position in range(len(boards) * with_kings):
        for view in range(kings.shape[1]):
            kings[position, view] = king_of(boards[position], colour_of(boards[position], view, kings.shape[1]))


@kernel
def _rank(keys: Array, counts: Array, inverse: bool, out: Array) -> None:
    for key in keys:
        counts[key] += 1
    place = 0
    for key in range(len(counts)):
        counts[key], place = place, place + counts[key]
    for at in range(len(keys)):
        place = item(counts, keys[at])
        counts[keys[at]] = place + 1
        out[np.uint64(at if inverse else place)] = place if inverse else at


def _sorted(keys: Array, inverse: bool = False) -> Array:
    """A stable argsort of bytes; with `inverse`, each one's place in that order."""
    _rank(keys, np.zeros(_KEYS, np.int64), inverse, out := np.empty(len(keys), np.int64))
    return out


class Arrangement:
    def __init__(self, features: FeatureTable, views: int) -> None:
        self._views, self._groups = views, features.king_groups().astype(np.uint8)
        self._kings_matter = bool((features.index != features.index[0]).any())

    def of(self, boards: Array) -> tuple[Array, Array, Array]:
        """King squares; the positions by king buckets, then by number of pieces; and their slots, by king bucket.

        Neighbouring positions then read the same weights, and loop as often, which the processor can predict.
        """
        pieces, kings = np.empty(len(boards), np.uint8), np.zeros((len(boards), self._views), np.uint8)
        _look_at(boards, self._kings_matter, pieces, kings)
        order = _sorted(pieces)
        if not self._groups.any():
            return kings, order, np.arange(kings.size).reshape(kings.shape)
        groups = self._groups.take(kings)
        for view in reversed(range(self._views)):
            order = order.take(_sorted(groups[:, view].take(order)))
        return kings, order, _sorted(groups.take(order, axis=0).ravel(), inverse=True).reshape(kings.shape)
