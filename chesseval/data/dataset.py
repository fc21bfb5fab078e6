"""The stream as a PyTorch data set. Training iterates one too."""

import logging
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from chesseval.config.checks import build, within
from chesseval.config.data import DataConfig, Filter, Reading, Source, as_filter, as_sources
from chesseval.data.batch import Batch
from chesseval.data.corpus import Corpus
from chesseval.data.device_windows import DeviceShuffler
from chesseval.data.holdout import hash_share
from chesseval.data.opening import TrainingFiles
from chesseval.data.plan import plan_epoch
from chesseval.data.selection import Selection
from chesseval.data.stream import Place, Stream
from chesseval.data.windows import HostShuffler, Shuffler
from chesseval.errors import ConfigError
from chesseval.runtime.jit import Array

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 256


class Opened(NamedTuple):
    """In place of `filenames`: sources that a run has already opened, checked, selected from and sized."""

    corpus: Corpus
    sizes: Array


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if (rank is None) != (world_size is None):
        raise ConfigError("give both rank and world_size, or neither")
    if rank is None or world_size is None:
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank, world_size = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if joined else (0, 1)
    within("world_size", world_size, 1)
    within("rank", rank, 0, world_size - 1)
    return rank, world_size


class PositionVectorIterableDataset(IterableDataset[Any]):
    """Every row of `filenames` once an epoch, shared among ranks and DataLoader workers.

    `filenames` is a file, folder, glob or URI, or a list of them or of mappings `{path, weight, name, ...}`.
    Without `batch_size` the items are rows `(x [768], cp [1], result [1])`; with it they are sparse `Batch` objects.
    `len()` counts this rank's items. `rank` and `world_size` default to torch.distributed's, and `reading` takes the
    options of `config.data.Reading`. The order depends only on the sources, seed, epoch, ranks and workers.

    `holdout` and `mirror` are as in training; with `held_out`, the rows are those that `holdout` leaves out.
    An `endless` data set goes on from epoch to epoch in full batches, and never has to count its rows.

    With a `device`, batches are shuffled there, into the same order. An endless data set stays on a GPU once it has
    been read, if it fits in `device_share` of the free memory and the filter skips no rows at random.
    On a CPU it stays in memory likewise, if it has at most `kept_rows` rows.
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
        holdout: float = 0.0,
        held_out: bool = False,
        mirror: float = 0.0,
        endless: bool = False,
        device: torch.device | str = "cpu",
        device_share: float = DataConfig.device_share,
        kept_rows: int = DataConfig.kept_rows,
        **reading: Any,
    ) -> None:
        within("batch_size", batch_size, 1)
        within("seed", seed, 0)
        within("shuffle_rows", shuffle_rows, 1)
        within("holdout", holdout, 0, 0.5)
        within("mirror", mirror, 0, 1)
        within("device_share", device_share, 0, 0.9)
        within("kept_rows", kept_rows, 0)
        self._device, self._device_share, self._kept_rows = torch.device(device), device_share, kept_rows
        if self._device.type != "cpu" and not batch_size:
            raise ConfigError("a device takes whole batches, so it needs a batch_size")
        if held_out and not holdout:
            raise ConfigError("held_out gives the rows that holdout leaves out, so it needs a holdout above 0")
        self.batch_size, (self.rank, self.world_size) = batch_size, _ranks(rank, world_size)
        self._seed, self._shuffle_rows, self._mirror, self._endless = (
            seed if shuffle else None,
            shuffle_rows,
            mirror,
            endless,
        )
        self._place, self._skipped, self._resuming = (
            Place(),
            0,
            False,
        )  # rows come `_ROWS_AT_ONCE`, some of them skipped

        if isinstance(filenames, Opened):
            self._corpus, self._sizes = filenames.corpus, torch.from_numpy(filenames.sizes)
            self._epoch, self._in_workers = torch.zeros(2, dtype=torch.int64)
            return
        sources = as_sources(filenames, build(Reading, reading))
        files = TrainingFiles.of(sources)
        corpus = Corpus(sources, listed=files.trained)
        corpus.announce()
        for note in files.notes():
            log.warning("%s", note)
        corpus.check_labels()
        holdout = hash_share(corpus, holdout)
        share = (0.0, holdout) if held_out else (holdout, 1.0)
        self._corpus = corpus.select(Selection(as_filter(filter), *share, seed=seed))
        self._corpus.name_idle_rules()
        # In shared memory: rows are counted once for all workers, and `set_epoch` reaches persistent ones.
        self._sizes = torch.full((len(corpus.blocks),), -1).share_memory_()
        self._epoch, self._in_workers = torch.zeros(2, dtype=torch.int64).share_memory_()

    @property
    def sources(self) -> list[Source]:
        """Those that `Batch.source` counts."""
        return self._corpus.sources

    def _block_sizes(self) -> Array:
        """Counting is also where a bad row is found."""
        if (self._sizes < 0).any():
            self._sizes.copy_(torch.from_numpy(self._corpus.sizes(exact=not self._endless)))
        return np.array(self._sizes.numpy())

    def set_epoch(self, epoch: int) -> None:
        within("epoch", epoch, 0)
        if not (self._resuming and epoch == self._place.epoch):
            self._place, self._skipped, self._resuming = Place(epoch), 0, False
        self._epoch.fill_(epoch)
        self._in_workers.fill_(0)

    def _replica(self) -> tuple[int, int]:
        """This process's number among all that read, and how many there are."""
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        return self.rank * workers + worker, self.world_size * workers

    @cached_property
    def _order(self) -> dict[str, Any]:
        """All that a place in the stream depends on, but for the number of workers."""
        rows = {"files": self._corpus.fingerprint(), "weights": [source.weight for source in self._corpus.sources]}
        rows |= {"content": self._corpus.content_mark()}
        rows |= {"sources' filters": [source.filter for source in self._corpus.sources]}
        order = {"seed": self._seed, "shuffle_rows": self._shuffle_rows, "endless": self._endless}
        unit = 1 if self._endless else self.batch_size
        return rows | {"filter or holdout": asdict(self._corpus.selection), "batch_size": unit} | order

    def state_dict(self) -> dict[str, Any]:
        """The place after the last item given, in plain values. Each rank, and each worker, has its own."""
        if self._in_workers and not get_worker_info():
            raise ConfigError("the place is known only to the DataLoader's workers; use none, or a StatefulDataLoader")
        order = self._order | {"ranks and workers": list(self._replica())}
        return {"place": list(self._place), "skipped": self._skipped, "order": order}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iteration go on from that place. Nothing before it is read again but its shuffle window."""
        order = self._order | {"ranks and workers": list(self._replica())}
        if changed := [name for name, value in state.get("order", {}).items() if order.get(name) != value]:
            raise ConfigError(f"this state is of a data set with other {', '.join(changed)}")
        self._place, self._skipped, self._resuming = Place(*state["place"]), state.get("skipped", 0), True
        self._epoch.fill_(self._place.epoch)
        self._resuming_as = self._replica()

    def __len__(self) -> int:
        if self._endless:
            raise TypeError("an endless data set has no length")
        unit = self.batch_size or 1
        pieces = plan_epoch(self._corpus, self._block_sizes(), None, 0, self.rank, self.world_size, unit)
        return -(-int(pieces.rows.sum()) // unit)

    def __iter__(self) -> Generator[Any]:
        if not (self._resuming and self._place.epoch == int(self._epoch)):
            self._place, self._skipped = Place(int(self._epoch)), 0
        elif self._resuming_as != self._replica():
            raise ConfigError("a state that was loaded outside the DataLoader's workers cannot be shared among them")
        self._resuming = False
        self._in_workers.fill_(get_worker_info() is not None)
        return self._items()

    def _shuffler(self, sizes: Array) -> Shuffler:
        repeats = self._endless and not self._corpus.changes_by_epoch
        if self._device.type != "cuda":
            return HostShuffler(int(sizes.sum()), repeats * self._kept_rows // self._replica()[1])
        if get_worker_info():
            raise ConfigError("a data set with a device has threads of its own; use it without a DataLoader's workers")
        room = repeats * self._device_share * torch.cuda.mem_get_info(self._device)[0]
        return DeviceShuffler(self._device, int(sizes.sum()), room, self._mirror > 0)

    def _items(self) -> Generator[Any]:
        corpus, size = self._corpus, self.batch_size or _ROWS_AT_ONCE
        if get_worker_info():
            corpus.threads = 0
        sizes = self._block_sizes()
        order = self._shuffle_rows, self._seed, *self._replica(), self._mirror
        stream = Stream(corpus, sizes, size, *order, self._shuffler(sizes))
        with closing(
            stream.endless(self._place) if self._endless else stream.epoch(self._place, self.batch_size or 1)
        ) as blocks:
            for rows, after in blocks:
                if self.batch_size:
                    self._place = after
                    yield rows if isinstance(rows, Batch) else Batch.of(rows).to(self._device)
                    continue
                rows = rows[self._skipped :]
                for row in zip(
                    *map(torch.from_numpy, (rows.dense(), rows.cp[:, None], rows.result[:, None])), strict=True
                ):
                    self._skipped += 1
                    yield row
                self._place, self._skipped = after, 0
