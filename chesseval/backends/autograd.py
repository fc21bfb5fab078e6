"""Training through PyTorch's autograd, on any device: any net, loss and optimiser.

With the first layer in plain PyTorch, this is the reference. With the first layer on a device's kernels, it is the path
for every run that has no faster one.
"""

from collections.abc import Callable

from torch import Tensor

from chesseval.backends.base import BackendState, Setup, Step
from chesseval.backends.torch_parts import ROWS, TorchParts
from chesseval.data.batch import Batch
from chesseval.model.first_layer import Kernels
from chesseval.model.tensors import Weights
from chesseval.optim.adamw import AdamW
from chesseval.runtime.jit import Array


class AutogradBackend:
    name: str
    kernels: Kernels | None = None
    adamw: type[AdamW] = AdamW
    score: Callable[[Array], Array] | None = None

    def __init__(self, setup: Setup, state: BackendState) -> None:
        self._world = setup.world
        self._parts = parts = TorchParts(setup, state, type(self).kernels, self.adamw)
        self.network, self.custom_loss = parts.network, parts.custom_loss
        self.take_totals, self.weights, self.state = parts.take_totals, parts.weights, parts.state

    def _backward(self, batch: Batch, result_weight: float | Tensor) -> Tensor:
        """Leave the mean gradient over all ranks in the parameters, and return the totals."""
        parts = self._parts
        batch = batch.to(self._world.device)
        parts.clear_gradients()
        predicted, outputs = parts.network.outputs(batch)
        own_totals = parts.totals_of(predicted, batch, outputs, result_weight)
        totals = own_totals.detach().clone()
        self._world.add_up(totals)
        (parts.trained_loss(own_totals, batch, outputs) / totals[ROWS].clamp(min=1)).backward()
        parts.add_up_gradients(parts.parameters.values())
        return totals

    def step(self, batch: Batch, step: Step) -> None:
        self._parts.prepare(step)
        self._parts.totals += self._backward(batch, step.result_weight)
        self._parts.optimiser.step()
        self._parts.optimiser.finish()

    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        self._parts.seed(0)
        self._backward(batch, result_weight)
        return self._parts.copied_gradients()


class ReferenceBackend(AutogradBackend):
    name = "reference"
