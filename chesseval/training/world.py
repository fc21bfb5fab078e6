"""The processes of a torchrun job. A plain run is a world of one, in which all of this does nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from chesseval.errors import ChessevalError, TrainingError

T = TypeVar("T")


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise TrainingError(f"lost contact with another rank; resume from the last checkpoint ({cause})") from None


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @classmethod
    def from_environment(cls) -> "World":
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return cls()
        names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        return cls(*(int(os.environ.get(name, default)) for name, default in names.items()))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def connect(self, device: torch.device, timeout: float) -> None:
        """Once for a process, so that each run of a sweep finds the same group."""
        if self.size > 1 and not dist.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
            with _together():
                dist.init_process_group(backend, timeout=timedelta(seconds=timeout))

    def add_up(self, *tensors: Tensor) -> None:
        """Replace each tensor by its sum over the ranks."""
        if self.size > 1:
            with _together():
                for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
                    work.wait()

    def anyone(self, flag: bool) -> bool:
        if self.size == 1:
            return flag
        votes = torch.tensor(int(flag))
        self.add_up(votes)
        return bool(votes)

    def gather(self, own: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [own] * self.size
        if self.size > 1:
            with _together():
                dist.all_gather_object(values, own)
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
