"""Training on the Triton kernels, with overlapped copies and a CUDA graph. It has not been run on a GPU."""

import logging

import torch

from chesseval.data.batch import Batch
from chesseval.model.triton_network import TritonNetwork
from chesseval.training.backends.base import Setup, State
from chesseval.training.backends.reference import ReferenceBackend

log = logging.getLogger(__name__)

WARM_STEPS = 3  # ordinary steps before the capture, so that all is compiled and allocated


class TritonBackend(ReferenceBackend):
    name = "triton"

    def __init__(self, setup: Setup, state: State) -> None:
        super().__init__(setup, state, TritonNetwork)
        self._result_weight = torch.zeros((), device=setup.world.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._taken = 0
        if setup.world.device.type == "cuda":
            self._copies, self._warming = torch.cuda.Stream(), torch.cuda.Stream()

    def _upload(self, batch: Batch) -> Batch:
        """On a stream of its own, so that the copy runs beside the step before."""
        with torch.cuda.stream(self._copies):
            batch = Batch(batch.x, batch.cp, batch.result).pin_memory().to(self._setup.world.device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        for tensor in (batch.x, batch.cp, batch.result):
            tensor.record_stream(torch.cuda.current_stream())
        return batch

    def _capture(self, batch: Batch) -> None:
        self._fixed, graph = batch, torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph):
                self._update(batch, self._result_weight)
            self._graph = graph
        except RuntimeError as error:
            log.warning("the step could not be captured in a CUDA graph, and runs without one: %s", error)

    def step(self, batch: Batch, lr: float, result_weight: float) -> None:
        if self._setup.world.device.type != "cuda":  # Triton's interpreter
            return super().step(batch, lr, result_weight)
        self._set_lr(lr)
        self._result_weight.fill_(result_weight)
        batch, self._taken = self._upload(batch), self._taken + 1
        if self._taken <= WARM_STEPS:
            self._warming.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._warming):
                self._update(batch, self._result_weight)
            torch.cuda.current_stream().wait_stream(self._warming)
            return
        if self._taken == WARM_STEPS + 1 and self._setup.world.size == 1:
            self._capture(batch)
        if self._graph is None:
            return self._update(batch, self._result_weight)
        for name in ("x", "cp", "result"):
            getattr(self._fixed, name).copy_(getattr(batch, name))
        self._graph.replay()
