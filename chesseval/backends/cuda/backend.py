"""Training on the Triton kernels."""

import logging
import math
from collections.abc import Callable

import torch

from chesseval.backends.autograd import AutogradBackend
from chesseval.backends.base import BackendState, Setup, Step
from chesseval.backends.cuda.adamw import TritonAdamW
from chesseval.backends.cuda.exchange import add_up_rows
from chesseval.backends.cuda.fused import Fused
from chesseval.backends.cuda.listing import lists_on_device
from chesseval.backends.cuda.modules import triton_kernels
from chesseval.backends.torch_parts import ROWS, TorchParts
from chesseval.data.batch import Batch
from chesseval.model.loss import Totals
from chesseval.model.network import Network
from chesseval.model.tensors import Weights
from chesseval.runtime.jit import Array

log = logging.getLogger(__name__)

WARM_STEPS = 2  # ordinary steps before the capture, so that all is compiled


class TritonBackend(AutogradBackend):
    """The backend for a run with a user's class: autograd, with each first layer and AdamW on the kernels."""

    name = "triton"
    kernels = staticmethod(triton_kernels)
    adamw = TritonAdamW


class GraphBackend:
    """The backend for a run with no user's class. A step is recorded as a CUDA graph, and costs the host one call.

    Several ranks have two graphs, and add up their gradients between them. Gradients are sums until AdamW divides them.
    """

    name = "triton"
    score: Callable[[Array], Array] | None = None

    def __init__(self, setup: Setup, state: BackendState) -> None:
        self._world = setup.world
        self._parts = parts = TorchParts(setup, state, triton_kernels, TritonAdamW)
        self.network, self.custom_loss = parts.network, parts.custom_loss
        self.take_totals, self.weights, self.state = parts.take_totals, parts.weights, parts.state
        assert isinstance(self.network, Network) and isinstance(parts.optimiser, TritonAdamW)
        self._optimiser, self._before_capture = parts.optimiser, setup.before_capture
        self.capture_problem: str | None = None
        self._fused = Fused.of(self.network, setup.loss)
        device = setup.world.device
        self._result_weight, self._weight_given = torch.zeros(0, device=device), math.nan
        self._step_totals = torch.zeros(len(Totals._fields), device=device)
        self._optimiser.divisor = self._step_totals[ROWS]
        capturable = setup.graphs and device.type == "cuda" and lists_on_device(setup.architecture.inputs)
        self._stream = torch.cuda.Stream(device) if capturable else None
        self._drop_graphs()

    def _drop_graphs(self) -> None:
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._batch: Batch | None = None  # the one place where the graphs read their rows
        self._taken = 0

    def _copy_in(self, batch: Batch, result_weight: float | torch.Tensor) -> None:
        if self._batch is None or len(self._batch) != len(batch):
            self._drop_graphs()
            tensors = (x.new_empty(x.shape, device=self._world.device) for x in (batch.x, batch.cp, batch.result))
            self._batch = Batch(*tensors)
            self._result_weight, self._weight_given = torch.empty_like(self._batch.cp), math.nan
        for name in ("x", "cp", "result"):
            getattr(self._batch, name).copy_(getattr(batch, name), non_blocking=True)
        if isinstance(result_weight, torch.Tensor):
            self._result_weight.copy_(result_weight)
            self._weight_given = math.nan
        elif result_weight != self._weight_given:
            self._result_weight.fill_(result_weight)
            self._weight_given = result_weight

    def _sum_gradients(self) -> None:
        assert self._batch is not None
        self._parts.clear_gradients()
        if self._fused:
            totals, grads, uses = self._fused.gradients(self._batch, self._result_weight)
            trained = {name: values for name, values in self._parts.parameters.items() if values.requires_grad}
            for name, values in trained.items():
                values.grad = grads[name]
            self._optimiser.uses = {name: counts for name, counts in uses.items() if name in trained}
        else:
            predicted, outputs = self.network.outputs(self._batch)
            totals = self._parts.totals_of(predicted, self._batch, outputs, self._result_weight)
            self._parts.trained_loss(totals, self._batch, outputs).backward()
        self._step_totals.copy_(totals.detach())

    def _add_up(self) -> None:
        if self._world.size == 1:
            return
        parameters, uses = self._parts.parameters, self._optimiser.uses
        self._world.add_up(self._step_totals)
        self._parts.add_up_gradients(values for name, values in parameters.items() if name not in uses)
        if uses:
            add_up_rows(self._world, {name: x.grad for name, x in parameters.items() if x.grad is not None}, uses)

    def _apply(self) -> None:
        self._parts.totals += self._step_totals
        self._optimiser.step()

    def _whole_step(self) -> None:
        self._sum_gradients()
        self._add_up()
        self._apply()

    def _captured(self, part: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """If a capture fails, PyTorch leaves its stream current, and the outer block puts that right."""
        graph = torch.cuda.CUDAGraph()
        capture = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")  # The loader goes on.
        with torch.cuda.stream(torch.cuda.current_stream()), capture:
            part()
        return graph

    def step(self, batch: Batch, step: Step) -> None:
        if step.settling and not self._parts.settled:  # fewer tensors are trained from here on
            self._drop_graphs()
        self._parts.prepare(step)
        self._copy_in(batch, step.result_weight)
        self._launch()
        self._optimiser.finish()

    def _launch(self) -> None:
        self._taken += 1
        if not self._stream:
            return self._whole_step()
        if self._taken <= WARM_STEPS:  # autograd remembers the stream
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._whole_step()
            return torch.cuda.current_stream().wait_stream(self._stream)
        if not self._graphs:
            self._before_capture()
            self._parts.clear_gradients()
            parts = [self._sum_gradients, self._apply] if self._world.size > 1 else [self._whole_step]
            try:
                self._graphs = [self._captured(part) for part in parts]
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.capture_problem = f"the step could not be captured: {error}"
                log.warning("%s; it runs without a CUDA graph", self.capture_problem)
                self._stream = None
                return self._whole_step()
        self._graphs[0].replay()
        for graph in self._graphs[1:]:
            self._add_up()
            graph.replay()

    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        self._drop_graphs()
        self._copy_in(batch, result_weight)
        self._sum_gradients()
        self._add_up()
        rows = max(float(self._step_totals[ROWS]), 1)
        grads = self._parts.copied_gradients()
        for name, uses in self._optimiser.uses.items():
            grads[name][uses.cpu() == 0] = 0
        return {name: grad / rows for name, grad in grads.items()}
