"""Work that goes on beside the training steps."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext

import torch

from chesseval.data.cards import on_card


class Background:
    """This runs one job at a time on a thread, and on a GPU on its own stream. A job sees all earlier steps."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._pool = device, ThreadPoolExecutor(1)
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._job: Future[None] | None = None

    def start(self, job: Callable[[], None]) -> None:
        def on_stream() -> None:
            with on_card(self._device), torch.cuda.stream(self._stream) if self._stream else nullcontext():
                job()

        self.wait()
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream())
        self._job = self._pool.submit(on_stream)

    @property
    def busy(self) -> bool:
        return bool(self._job and not self._job.done())

    def wait(self) -> None:
        """Wait until the job is done, and raise its error if it had one."""
        job, self._job = self._job, None
        if job:
            job.result()

    def close(self) -> None:
        self._pool.shutdown()
