"""The processes of a torchrun job, and what each runs on. A plain run is a world of one."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from chesseval.backends.devices import card_problem
from chesseval.config.run import Config
from chesseval.errors import ChessevalError, ConfigError, TrainingError
from chesseval.runtime.machine import usable_cores

log = logging.getLogger(__name__)

T = TypeVar("T")


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise TrainingError(f"lost contact with another rank; resume from the last checkpoint ({cause})") from None


def choose_device(name: str, local_rank: int, size: int) -> torch.device:
    if (name == "cuda" and not torch.cuda.is_available()) or (name == "mps" and not torch.backends.mps.is_available()):
        raise ConfigError(f"device={name}, but this PyTorch finds no such device")
    if name in ("cpu", "mps") or not torch.cuda.is_available():
        return torch.device("cpu" if name == "auto" else name)
    card = torch.device("cuda", local_rank % torch.cuda.device_count())
    if problem := card_problem(card):
        if name == "cuda" or size > 1:
            raise ConfigError(f"{problem}, or use device=cpu")
        log.warning("the CPU is used, since %s", problem)
        return torch.device("cpu")
    torch.cuda.set_device(card)
    return card


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))  # this rank's
    threads: int = 1  # this rank's

    @classmethod
    def join(cls, config: Config) -> "World":
        """The ranks connect once for a process, so that each run of a sweep finds the same group."""
        given = os.environ if {"RANK", "WORLD_SIZE"} <= os.environ.keys() else {}
        rank, local_rank = (int(given.get(name, 0)) for name in ("RANK", "LOCAL_RANK"))
        size, local_size = (int(given.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        device = choose_device(config.device, local_rank, size)
        if size > 1 and not dist.is_initialized():
            # NCCL refuses two ranks on one card.
            nccl = device.type == "cuda" and dist.is_nccl_available() and local_size <= torch.cuda.device_count()
            backend = "cpu:gloo,cuda:nccl" if nccl else "gloo"
            with _together():
                dist.init_process_group(backend, timeout=timedelta(seconds=config.train.timeout))
        threads = config.threads or max(usable_cores() // local_size, 1)
        torch.set_num_threads(threads)
        return cls(rank, size, device, threads)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def alone(self) -> "World":
        """Return this rank as a world of one."""
        return replace(self, rank=0, size=1)

    def start_adding_up(self, tensor: Tensor) -> Callable[[], None]:
        """Return a function that waits until the tensor holds its sum over the ranks."""
        with _together():
            work = dist.all_reduce(tensor, async_op=True)

        def wait() -> None:
            with _together():
                work.wait()

        return wait

    def add_up(self, *tensors: Tensor) -> None:
        """Replace each tensor by its sum over the ranks."""
        for wait in list(map(self.start_adding_up, tensors)) if self.size > 1 else []:
            wait()

    def anyone(self, flag: bool) -> bool:
        if self.size == 1:
            return flag
        votes = torch.tensor(int(flag))
        self.add_up(votes)
        return bool(votes)

    def gather(self, value: T) -> list[T]:
        """Give every rank the values of all ranks."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with _together():
                dist.all_gather_object(values, value)
        return values

    def from_leader(self, make: Callable[[], T]) -> T:
        """Call `make` on rank 0. Every rank gets its value, or its error."""
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [make()]
            except (ChessevalError, OSError) as error:
                outcome = [error]
        if self.size > 1:
            with _together():
                dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


def disconnect() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
