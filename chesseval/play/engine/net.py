"""A quantised net, laid out for the engine: `accumulators` follows the moves in it, and `head` scores them.

Compiled code sees one record of `NET`, with the addresses of the shared weights and of one thread's own memory.
An accumulator is one view's sums. They are numbered in pairs, White's view first: a pair for each ply of the search,
and then a pair for each king bucket, which caches the last board that was seen in that bucket.
"""

from typing import Any

import numpy as np

from chesseval.backends.fusion import first_activation
from chesseval.board.positions import MAX_PIECES
from chesseval.board.state import STATE_SIZE
from chesseval.features.inputs import MAX_BLOCKS
from chesseval.features.listing import BLOCK, SCRATCH_SIZE, SLACK
from chesseval.inference.quantised import Quantised
from chesseval.model.tensors import BIAS
from chesseval.play.engine.program import LANES, SIZES, lower_head
from chesseval.runtime.arrays import aligned, round_up
from chesseval.runtime.jit import Array

PLIES = 128
PSQT_LANES = 8

_SIZES = "views activation top padded width psqt_width steps mirrored block_bytes first_block_row room"
_WEIGHTS = "table piece_rows block_rows psqt_rows first instructions"
_MEMORY = "sums psqt_sums numbers activations changes block_changes lists marks"
NET = np.dtype(
    [
        *((name, np.int64) for name in (*SIZES, *_SIZES.split(), *_WEIGHTS.split(), *_MEMORY.split())),
        ("bucket_by_pieces", np.int64, 65),
        ("king_buckets", np.int64, 64),
        ("cached_boards", np.int64, (128, STATE_SIZE)),
        ("piece_changes", np.int32, (2, MAX_PIECES)),  # the rows to remove, and those to add
        # Blocks that list their own changes, and the others, whose rows are listed whole and compared.
        ("followed_count", np.int64),
        ("followed", BLOCK, MAX_BLOCKS),
        ("followed_ends", np.int64, MAX_BLOCKS),
        ("two_boards", np.int64, 26),
        ("listed_count", np.int64),
        ("listed", BLOCK, MAX_BLOCKS),
        ("listing", np.int64, SCRATCH_SIZE),
    ],
    align=True,
)


def _king_buckets(net: Quantised) -> Array:
    """Number the king squares, so that the number changes just when a king's move changes other pieces' rows."""
    inputs = net.architecture.inputs
    wings = (np.arange(64) >> 2 & 1) * inputs.mirrored
    return np.unique(2 * inputs.features.king_frames() + wings, return_inverse=True)[1]


class EngineNet:
    """The weights, which any number of threads can share."""

    def __init__(self, net: Quantised) -> None:
        config, inputs = net.architecture.config, net.architecture.inputs
        self.inputs, self.cp_per_unit = inputs, net.cp_per_unit
        self.scale = 0.0  # from the net's own units to the common one, once a thread has measured it
        activation = first_activation(net.architecture.head)
        program = lower_head(net, activation)
        padded = round_up(activation.outputs, LANES)
        parts = config.hidden // activation.outputs  # The halves of a pairwise activation are padded one by one.
        self._columns = (padded * np.arange(parts)[:, None] + np.arange(activation.outputs)).ravel()
        self._width = parts * padded
        self._bias = self._padded([net.arrays[BIAS][None]], np.int16)[0]
        self._numbers = program.numbers
        self._weights = self._first_layer(net) | {"first": program.first, "instructions": program.instructions}

        sizes = program.sizes | {"views": config.views, "activation": activation.kind, "top": activation.top}
        sizes |= {"padded": padded, "width": self._width, "steps": len(program.instructions)}
        sizes |= {"psqt_width": self._weights["psqt_rows"].shape[1], "mirrored": inputs.mirrored}
        sizes |= {"block_bytes": self._weights["block_rows"].itemsize, "first_block_row": inputs.features.size}
        sizes["room"] = 1 + inputs.most + SLACK
        self._shared = np.zeros(1, NET)
        for name, value in (sizes | {name: array.ctypes.data for name, array in self._weights.items()}).items():
            self._shared[name] = value
        self._shared["bucket_by_pieces"][0, :33] = config.bucket_by_pieces
        self._shared["king_buckets"] = _king_buckets(net)
        self._sort_blocks()

    def _padded(self, tables: list[Array], dtype: type) -> Array:
        """Join tables of rows, and give the rows the engine's width. A last row of zeros stands for no row."""
        rows, at = aligned((sum(map(len, tables)) + 1, self._width), dtype), 0
        for table in tables:
            rows[at : at + len(table), self._columns] = table
            at += len(table)
        return rows

    def _first_layer(self, net: Quantised) -> dict[str, Array]:
        """The other blocks' rows are many, and memory bounds their speed, so they stay in 8 bits if they all have 8."""
        pieces, *blocks = (net.arrays[table.weight] for table in net.architecture.tables)
        index = self.inputs.features.index
        arrays = {"table": np.where(index < 0, len(pieces), index).astype(np.int32)}
        arrays["piece_rows"] = self._padded([pieces], np.int16)
        arrays["block_rows"] = self._padded(blocks, np.int8 if all(x.itemsize == 1 for x in blocks) else np.int16)
        arrays["psqt_rows"] = np.zeros((0, 0), np.int32)
        if net.architecture.head.psqt:
            psqt = np.insert(net.psqt.astype(np.int32), len(pieces), 0, axis=0)
            arrays["psqt_rows"] = np.pad(psqt, [(0, 0), (0, -psqt.shape[1] % PSQT_LANES)])
        return arrays

    def _sort_blocks(self) -> None:
        shared = self._shared[0]
        for block, entry in zip(self.inputs.blocks, self.inputs.entries.copy(), strict=True):
            entry["first"] -= self.inputs.features.size
            if block.has_fast_form:
                entry["function"] = block.changes_address()
            kind = "followed" if block.has_fast_form else "listed"
            shared[kind][shared[f"{kind}_count"]] = entry
            shared[f"{kind}_count"] += 1

    def attach(self, record: Array) -> list[Array]:
        """Fill an array of one `NET` for a new thread. Returns that thread's memory, which the caller must keep."""
        record[:] = self._shared
        net = record[0]
        accumulators = 2 * (PLIES + 1 + int(net["king_buckets"].max()))
        room, has_lists = int(net["room"]), bool(net["listed_count"])
        memory = {
            "sums": aligned((accumulators, self._width), np.int16),
            "psqt_sums": aligned((accumulators, int(net["psqt_width"])), np.int32),
            "numbers": aligned(len(self._numbers), np.float64),
            "activations": aligned(2 * self._width, np.int16),
            "changes": aligned(6 * room, np.int32),  # as the followed blocks list them
            "block_changes": aligned((2, room), np.int32),  # the rows to remove, and those to add
            "lists": aligned((accumulators * has_lists + 1, room), np.int32),  # a count, and the listed blocks' rows
            "marks": aligned(self.inputs.size * has_lists, np.int32),
        }
        memory["sums"][:], memory["numbers"][:] = self._bias, self._numbers
        for name, array in memory.items():
            net[name] = array.ctypes.data
        return list(memory.values())

    def check(self, net: Any) -> None:
        """Raise the fault of a user's input block, if a thread's record holds one."""
        self.inputs.check(net["listing"])
