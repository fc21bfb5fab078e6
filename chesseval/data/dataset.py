"""The stream as a PyTorch data set."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from chesseval.config.checks import build, within
from chesseval.config.data import DataConfig, Filter, Reading, as_filter, as_sources
from chesseval.data.batch import Batch
from chesseval.data.contradictions import check_sample
from chesseval.data.corpus import Corpus
from chesseval.data.plan import plan_epoch
from chesseval.data.selection import Selection
from chesseval.data.stream import Stream
from chesseval.errors import ConfigError
from chesseval.runtime.jit import Array

_ROWS_AT_ONCE = 256


class PositionVectorIterableDataset(IterableDataset[Any]):
    """Every row of `filenames` once an epoch, shared among ranks and DataLoader workers.

    `filenames` is a file, folder, glob or URI, or a list of them or of mappings `{path, weight, name, ...}`.
    Without `batch_size` the items are rows `(x [768], cp [1], result [1])`; with it they are sparse `Batch` objects.
    `len()` counts this rank's items. `rank` and `world_size` default to torch.distributed's, and `reading` takes the
    options of `config.data.Reading`. The order depends only on the sources, seed, epoch, ranks and workers.
    """

    def __init__(
        self,
        filenames: Any,
        batch_size: int | None = None,
        *,
        seed: int = 0,
        shuffle: bool = True,
        filter: Filter | Mapping[str, Any] | str | None = None,
        shuffle_rows: int = DataConfig.shuffle_rows,
        rank: int | None = None,
        world_size: int | None = None,
        **reading: Any,
    ) -> None:
        within("batch_size", batch_size, 1)
        within("seed", seed, 0)
        within("shuffle_rows", shuffle_rows, 1)
        if (rank is None) != (world_size is None):
            raise ConfigError("give both rank and world_size, or neither")
        if rank is None or world_size is None:
            joined = torch.distributed.is_available() and torch.distributed.is_initialized()
            rank, world_size = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if joined else (0, 1)
        within("world_size", world_size, 1)
        within("rank", rank, 0, world_size - 1)
        self.batch_size, self.rank, self.world_size = batch_size, rank, world_size
        self._seed, self._shuffle_rows = seed if shuffle else None, shuffle_rows

        corpus = Corpus(as_sources(filenames, build(Reading, reading)))
        corpus.announce()
        self._corpus = corpus.select(Selection(as_filter(filter), seed=seed))
        # Counted here, once, and not again in each worker. This is also where a bad row is found.
        self._sizes: Array = self._corpus.sizes(exact=True)
        for finding in check_sample(corpus):
            warnings.warn(finding.message, stacklevel=2)
        self._corpus.threads = 0
        # In shared memory, so that `set_epoch` reaches persistent workers.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        within("epoch", epoch, 0)
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        unit = self.batch_size or 1
        pieces = plan_epoch(self._corpus, self._sizes, None, 0, self.rank, self.world_size, unit)
        return -(-int(pieces.rows.sum()) // unit)

    def __iter__(self) -> Iterator[Any]:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        replica, replicas = self.rank * workers + worker, self.world_size * workers
        size = self.batch_size or _ROWS_AT_ONCE
        stream = Stream(self._corpus, self._sizes, size, self._shuffle_rows, self._seed, replica, replicas)
        for rows in stream.epoch(int(self._epoch), unit=self.batch_size or 1):
            if self.batch_size:
                yield Batch.of(rows)
            else:
                columns = rows.dense(), rows.cp[:, None], rows.result[:, None]
                yield from zip(*map(torch.from_numpy, columns), strict=True)
