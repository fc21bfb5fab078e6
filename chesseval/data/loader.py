"""The loader behind the data set. It gives a corpus's rows in a fixed order, from any position in that order."""

import math
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from chesseval.board.positions import ROW_BYTES
from chesseval.config.data import DataConfig
from chesseval.data.batch import Batch
from chesseval.data.corpus import Corpus
from chesseval.data.device_windows import DeviceShuffler
from chesseval.data.pieces import Pieces
from chesseval.data.plan import plan_epoch
from chesseval.data.stream import Stream, StreamPosition
from chesseval.data.windows import HostShuffler, Shuffler
from chesseval.errors import ConfigError
from chesseval.runtime.jit import Array
from chesseval.runtime.machine import usable_memory

KEPT_SHARE = 0.15  # The rows that are kept take at most this share of the memory.
_ROWS_AT_ONCE = 256  # Single rows are cut from batches of this size.


def changes(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Name the parts in which a stored fingerprint differs. The first ones had no `places`, and read at one."""
    return [name for name, value in {"places": 1, **stored}.items() if value != current.get(name)]


@dataclass(frozen=True)
class Order:
    """How one rank's rows are dealt, shuffled and cut into batches."""

    batch_size: int | None  # None: single rows
    seed: int | None  # None: in the order of the files
    shuffle_rows: int
    mirror: float
    endless: bool
    rank: int
    ranks: int


@dataclass(frozen=True)
class Memory:
    """Where batches are made, and how much of the data may stay there from epoch to epoch."""

    device: torch.device
    device_share: float = DataConfig.device_share
    kept_rows: int = DataConfig.kept_rows


class Loader:
    def __init__(self, corpus: Corpus, order: Order, memory: Memory, sizes: Array | None = None) -> None:
        """Without the blocks' `sizes`, the rows are counted on first use, once for all of a DataLoader's workers."""
        self.corpus = corpus
        self.order = order
        self._memory = memory
        self._pieces = Pieces(corpus, None if order.seed is None else order.shuffle_rows)
        if sizes is None:
            self._sizes = torch.full(self._pieces.block.shape, -1).share_memory_()
        else:
            self._sizes = torch.tensor(self._pieces.estimated_sizes(sizes))
        self.position = StreamPosition()  # after the last complete batch that was given
        self.rows_given = 0  # single rows that were given since `position`
        self.wanted_batches = math.inf  # An endless order reads no further ahead than these need.

    @property
    def sizes(self) -> Array:
        """Return the number of selected rows in each piece. Counting them may raise the error for a bad row."""
        if (self._sizes < 0).any():
            pieces, is_endless = self._pieces, self.order.endless
            sizes = pieces.estimated_sizes(self.corpus.sizes(exact=False)) if is_endless else pieces.exact_sizes()
            self._sizes.copy_(torch.from_numpy(sizes))
        return np.array(self._sizes.numpy())

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """Return, in plain values, all that the meaning of `position` depends on but the number of workers."""
        corpus, order, selection = self.corpus, self.order, self.corpus.selection
        weights = [source.weight for source in corpus.sources]
        filters = [source.filter for source in corpus.sources]
        return {
            "files": corpus.fingerprint(),
            "content": corpus.content_hash(),
            "source_weights": weights if any(weights) else None,
            "source_filters": filters if any(filters) else None,
            "filter": asdict(selection.rules),
            "holdout": [selection.low, selection.high],
            "holdout_by_game": selection.holds_out and corpus.finds_games,
            "seed": selection.seed,
            "shuffle": order.seed is not None,
            "shuffle_rows": order.shuffle_rows,
            "places": self._pieces.places,
            "endless": order.endless,
            "batch_size": None if order.endless else order.batch_size,
            "ranks": order.ranks,
        }

    def epoch_length(self) -> int:
        """Count this rank's batches, or its single rows, in one epoch."""
        unit = self.order.batch_size or 1
        spans = plan_epoch(self._pieces, self.sizes, None, 0, self.order.rank, self.order.ranks, unit)
        return -(-int(spans.rows.sum()) // unit)

    def _shuffler(self, replicas: int, in_worker: bool) -> Shuffler:
        memory, rows = self._memory, int(self.sizes.sum())
        repeats = self.order.endless and not self.corpus.changes_by_epoch
        if memory.device.type != "cuda":
            room = min(memory.kept_rows, int(KEPT_SHARE * usable_memory() / ROW_BYTES))
            return HostShuffler(rows, room // replicas if repeats else 0)
        if in_worker:
            raise ConfigError("a data set with a device has threads of its own; use it without a DataLoader's workers")
        free = memory.device_share * torch.cuda.mem_get_info(memory.device)[0] if repeats else 0
        return DeviceShuffler(memory.device, rows, free, self.order.mirror > 0)

    def items(self, worker: int | None = None, workers: int = 1) -> Generator[Any]:
        """Give the batches or rows from `position` on. A DataLoader's `worker` gets its share of the rank's."""
        order = self.order
        if worker is not None:
            self.corpus.threads = 0
        replica, replicas = order.rank * workers + (worker or 0), order.ranks * workers
        shuffler = self._shuffler(replicas, worker is not None)
        size = order.batch_size or _ROWS_AT_ONCE
        stream = Stream(
            self._pieces, self.sizes, size, order.shuffle_rows, order.seed, replica, replicas, order.mirror, shuffler
        )
        start = self.position
        unit = order.batch_size or 1
        batches = stream.endless(start, self.wanted_batches) if order.endless else stream.epoch(start, unit)
        with closing(batches):
            for rows, after in batches:
                if order.batch_size:
                    self.position = after
                    yield rows if isinstance(rows, Batch) else Batch.of(rows).to(self._memory.device)
                    continue
                rows = rows[self.rows_given :]
                columns = rows.dense(), rows.cp[:, None], rows.result[:, None]
                for row in zip(*map(torch.from_numpy, columns), strict=True):
                    self.rows_given += 1
                    yield row
                self.position, self.rows_given = after, 0
