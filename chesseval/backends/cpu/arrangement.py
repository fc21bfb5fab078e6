"""A batch as the kernels take it: its labels side by side, and the order of its positions and slots."""

import numpy as np
from torch import Tensor

from chesseval.board.bits import popcount
from chesseval.data.batch import Batch
from chesseval.features.listing import colour_of, king_of
from chesseval.features.table import FeatureTable
from chesseval.runtime.jit import Array, kernel


def labels_of(batch: Batch, result_weight: float | Tensor) -> Array:
    labels = np.empty((len(batch), 3), np.float32)
    labels[:, :1], labels[:, 1:2] = batch.cp.numpy(), batch.result.numpy()
    labels[:, 2:] = np.asarray(result_weight)
    return labels


@kernel
def _find_pieces_and_kings(boards: Array, with_kings: bool, pieces: Array, kings: Array) -> None:
    for position in range(len(boards)):
        pieces[position] = popcount(boards[position, 0])
    if not with_kings:
        return
    for position in range(len(boards)):
        for view in range(kings.shape[1]):
            kings[position, view] = king_of(boards[position], colour_of(boards[position], view, kings.shape[1]))


class Arrangement:
    def __init__(self, features: FeatureTable, views: int) -> None:
        self._views = views
        self._groups = features.king_groups().astype(np.uint8)
        self._kings_matter = bool((features.index != features.index[0]).any())

    def of(self, boards: Array) -> tuple[Array, Array, Array]:
        """Return the king squares, the positions in order of king buckets and piece count, and their slots.

        Neighbouring positions then read the same weights, and loop as often, which the processor can predict.
        Slots are numbered in order of king bucket.
        """
        pieces, kings = np.empty(len(boards), np.uint8), np.zeros((len(boards), self._views), np.uint8)
        _find_pieces_and_kings(boards, self._kings_matter, pieces, kings)
        order = pieces.argsort(kind="stable")
        if not self._groups.any():
            return kings, order, np.arange(kings.size).reshape(kings.shape)
        groups = self._groups.take(kings)
        for view in reversed(range(self._views)):
            order = order.take(groups[:, view].take(order).argsort(kind="stable"))
        slots = np.empty(kings.size, np.int64)
        slots[groups.take(order, axis=0).ravel().argsort(kind="stable")] = np.arange(kings.size)
        return kings, order, slots.reshape(kings.shape)
