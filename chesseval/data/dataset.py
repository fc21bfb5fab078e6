"""A `Loader` as a PyTorch data set. Training iterates one too."""

import logging
from collections.abc import Generator, Mapping
from typing import Any, Self

import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from chesseval.config.checks import build, within
from chesseval.config.data import DataConfig, Filter, Reading, Source, as_filter, as_sources
from chesseval.data.corpus import Corpus
from chesseval.data.holdout import hash_share
from chesseval.data.loader import Loader, Memory, Order, changes
from chesseval.data.opening import TrainingFiles
from chesseval.data.selection import Selection
from chesseval.data.stream import StreamPosition
from chesseval.errors import ConfigError

log = logging.getLogger(__name__)


def _from_version_1(state: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the first form of `state_dict`, which had no version and other names for the fingerprint's parts."""
    order, selection = state["order"], state["order"]["filter or holdout"]
    fingerprint = {key: order[key] for key in ("files", "shuffle_rows", "endless")}
    fingerprint |= {"filter": selection["rules"], "holdout": [selection["low"], selection["high"]]}
    fingerprint |= {"seed": selection["seed"], "shuffle": order["seed"] is not None}
    fingerprint["source_weights"] = order["weights"] if any(order["weights"]) else None
    fingerprint["source_filters"] = order["sources' filters"] if any(order["sources' filters"]) else None
    fingerprint["batch_size"] = None if order["endless"] else order["batch_size"]
    fingerprint["replica"] = order["ranks and workers"]
    return {"position": state["place"], "rows_given": state["skipped"], "fingerprint": fingerprint}


def _worker() -> tuple[int | None, int]:
    """Return this process's number among a DataLoader's workers, or None, and the number of workers."""
    info = get_worker_info()
    return (info.id, info.num_workers) if info else (None, 1)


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
    On a CPU such a data set stays in memory if it has at most `kept_rows` rows.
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
        if torch.device(device).type != "cpu" and not batch_size:
            raise ConfigError("a device takes whole batches, so it needs a batch_size")
        if held_out and not holdout:
            raise ConfigError("held_out gives the rows that holdout leaves out, so it needs a holdout above 0")
        order = Order(batch_size, seed if shuffle else None, shuffle_rows, mirror, endless, *_ranks(rank, world_size))

        sources = as_sources(filenames, build(Reading, reading))
        files = TrainingFiles.of(sources)
        corpus = Corpus(sources, listed=files.trained, shuffled=shuffle)
        corpus.announce()
        for note in files.notes():
            log.warning("%s", note)
        corpus.check_labels()
        holdout = hash_share(corpus, holdout)
        share = (0.0, holdout) if held_out else (holdout, 1.0)
        corpus = corpus.select(Selection(as_filter(filter), *share, seed=seed))
        corpus.log_idle_rules()
        self._attach(Loader(corpus, order, Memory(torch.device(device), device_share, kept_rows)))
        self._epoch.share_memory_()  # so that `set_epoch` reaches persistent workers
        self._in_workers.share_memory_()

    @classmethod
    def from_loader(cls, loader: Loader) -> Self:
        """Wrap a loader whose data is open already. Iteration starts at the loader's position."""
        dataset = cls.__new__(cls)
        dataset._attach(loader)
        dataset._resuming_as = dataset._replica()
        return dataset

    def _attach(self, loader: Loader) -> None:
        self._loader = loader
        self.batch_size, self.rank, self.world_size = loader.order.batch_size, loader.order.rank, loader.order.ranks
        self._epoch = torch.tensor(loader.position.epoch)
        self._in_workers = torch.tensor(False)
        self._resuming_as: list[int] | None = None  # the replica whose position the next iteration goes on from

    @property
    def sources(self) -> list[Source]:
        """`Batch.source` is an index into this list."""
        return self._loader.corpus.sources

    def _replica(self) -> list[int]:
        """Return this process's number among all the ranks' readers, and the number of readers."""
        worker, workers = _worker()
        return [self.rank * workers + (worker or 0), self.world_size * workers]

    def _go_to(self, epoch: int) -> None:
        """Move to the start of an epoch, unless a loaded state lies within it."""
        if not (self._resuming_as and self._loader.position.epoch == epoch):
            self._loader.position, self._loader.rows_given = StreamPosition(epoch), 0
            self._resuming_as = None

    def set_epoch(self, epoch: int) -> None:
        within("epoch", epoch, 0)
        self._go_to(epoch)
        self._epoch.fill_(epoch)
        self._in_workers.fill_(False)

    def _fingerprint(self) -> dict[str, Any]:
        return self._loader.fingerprint | {"replica": self._replica()}

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last item given, in plain values. Each rank and each worker has its own."""
        if self._in_workers and not get_worker_info():
            raise ConfigError("the place is known only to the DataLoader's workers; use none, or a StatefulDataLoader")
        position = {"position": list(self._loader.position), "rows_given": self._loader.rows_given}
        return {"format_version": 2, **position, "fingerprint": self._fingerprint()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iteration resume from a saved position. Only its shuffle window is read again."""
        state = state if "format_version" in state else _from_version_1(state)
        if changed := changes(state["fingerprint"], self._fingerprint()):
            raise ConfigError(f"this state is of a data set with other {', '.join(changed)}")
        self._loader.position, self._loader.rows_given = StreamPosition(*state["position"]), state["rows_given"]
        self._epoch.fill_(self._loader.position.epoch)
        self._resuming_as = self._replica()

    def __len__(self) -> int:
        if self._loader.order.endless:
            raise TypeError("an endless data set has no length")
        return self._loader.epoch_length()

    def __iter__(self) -> Generator[Any]:
        self._go_to(int(self._epoch))
        if self._resuming_as not in (None, self._replica()):
            raise ConfigError("a state that was loaded outside the DataLoader's workers cannot be shared among them")
        self._resuming_as = None
        self._in_workers.fill_(get_worker_info() is not None)
        return self._loader.items(*_worker())
