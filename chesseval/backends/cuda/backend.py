"""Training on the Triton kernels, with overlapped copies and a CUDA graph. It has not been run on a GPU."""

import logging
from typing import Any

import torch
import triton
from torch import Tensor

from chesseval.backends.autograd import ReferenceBackend
from chesseval.backends.base import Setup, State, Step
from chesseval.backends.cuda import kernels
from chesseval.backends.cuda.modules import FusedNetwork, lists_on_device, triton_kernels
from chesseval.backends.fusion import lone_output
from chesseval.data.batch import Batch
from chesseval.model.network import Net
from chesseval.model.tensors import Layer, Weights
from chesseval.optim.adamw import AdamW

log = logging.getLogger(__name__)

WARM_STEPS = 3  # ordinary steps before the capture, so that all is compiled and allocated
_FLAT_ROW = 1024


class TritonAdamW(AdamW):
    """One pass over each tensor. The factors stay at one place on the device, where a captured step reads them."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._on_device = self.factors.to(next(iter(self.parameters.values())).device, copy=True)

    def prepare(self, lr: float) -> None:
        super().prepare(lr)
        self._on_device.copy_(self.factors, non_blocking=True)

    def update(self, number: int, layer: Layer, weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> None:
        if weight.dtype != torch.float32 or not weight.is_contiguous():
            return super().update(number, layer, weight, grad, mean, square)
        width, size = weight.shape[1] if layer.sparse else _FLAT_ROW, weight.numel()
        tensors = weight.detach(), grad.contiguous(), mean, square, self._on_device[number]
        numbers = size, self.config.beta1, self.config.beta2, min(layer.limit, 3e38)
        kernels.adamw[(triton.cdiv(size, width),)](
            *tensors, *numbers, width, triton.next_power_of_2(width), layer.sparse
        )


class TritonBackend(ReferenceBackend):
    name = "triton"
    kernels = staticmethod(triton_kernels)
    adamw = TritonAdamW

    def __init__(self, setup: Setup, state: State) -> None:
        super().__init__(setup, state)
        self._result_weight = torch.zeros((), device=setup.world.device)
        self._capturable = (
            setup.world.size == 1 and not setup.has_custom_class and lists_on_device(setup.architecture.inputs)
        )
        self._graph: torch.cuda.CUDAGraph | None = None
        self._taken = 0
        if setup.world.device.type == "cuda":
            self._copies, self._warming = torch.cuda.Stream(), torch.cuda.Stream()

    def _new_network(self, weights: Weights) -> Net:
        architecture = self._setup.architecture
        fused = not (architecture.config.custom_class or self._setup.loss._target_) and lone_output(architecture.head)
        return FusedNetwork(architecture, weights) if fused else super()._new_network(weights)

    def _upload(self, batch: Batch) -> Batch:
        """On a stream of its own, so that the copy runs beside the step before."""
        with torch.cuda.stream(self._copies):
            batch = batch.pin_memory().to(self._setup.world.device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        for tensor in vars(batch).values():
            if tensor is not None:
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

    def step(self, batch: Batch, step: Step) -> None:
        if self._setup.world.device.type != "cuda":  # Triton's interpreter
            return super().step(batch, step)
        if step.settling and not self._settled:  # fewer tensors are trained from here on
            self._graph, self._taken = None, 0
        self._prepare(step)
        self._result_weight.fill_(step.result_weight)
        batch, self._taken = self._upload(batch), self._taken + 1
        if self._taken <= WARM_STEPS:
            self._warming.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._warming):
                self._update(batch, self._result_weight)
            torch.cuda.current_stream().wait_stream(self._warming)
            return
        if self._taken == WARM_STEPS + 1 and self._capturable:
            self._capture(batch)
        if self._graph is None:
            return self._update(batch, self._result_weight)
        for name in ("x", "cp", "result"):
            getattr(self._fixed, name).copy_(getattr(batch, name))
        self._graph.replay()
