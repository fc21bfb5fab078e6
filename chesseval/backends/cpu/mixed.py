"""Training on the CPU with a user's head, loss or optimiser: the kernels do all that those classes leave to them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from chesseval.backends.autograd import AutogradBackend
from chesseval.backends.base import BackendState, Setup, Step
from chesseval.backends.cpu.arrangement import labels_of
from chesseval.backends.cpu.backend import CpuBackend, torch_on_one_thread
from chesseval.backends.cpu.layout import SQUARES
from chesseval.backends.cpu.network import LearningNetwork
from chesseval.backends.cpu.pieces import PiecewiseNetwork, is_row_wise
from chesseval.backends.cpu.sums import cpu_kernels
from chesseval.backends.torch_parts import LOSS, ROWS, TorchParts
from chesseval.data.batch import Batch
from chesseval.model.custom import CustomHead
from chesseval.model.network import Network
from chesseval.model.tensors import Weights
from chesseval.optim import adamw
from chesseval.runtime.jit import Array


class NumbaAutogradBackend(AutogradBackend):
    """The fallback on a CPU: the whole batch goes through autograd, with each first layer on the kernels."""

    name = "numba"
    kernels = staticmethod(cpu_kernels)

    def can_mix(self, sample: Batch) -> bool:
        """Return whether `MixedBackend` would take the same steps."""
        if self.custom_loss and self.custom_loss.takes_outputs:
            return False
        if isinstance(self.network, CustomHead):
            return len(sample) > 0 and is_row_wise(self.network, sample)
        return isinstance(self.network, Network)


class MixedBackend:
    name = "numba"
    score: Callable[[Array], Array] | None = None

    def __init__(self, setup: Setup, state: BackendState) -> None:
        self._setup, self._custom_optimiser = setup, bool(setup.optim._target_)
        in_kernels = () if self._custom_optimiser else setup.architecture.trained_layers
        self._parts = parts = TorchParts(setup, state, held_elsewhere=in_kernels)
        self.network, self.custom_loss, self.take_totals = parts.network, parts.custom_loss, parts.take_totals
        threads = setup.world.threads
        if isinstance(self.network, CustomHead):
            self._net: LearningNetwork = PiecewiseNetwork(self.network, threads, setup.batch_size, setup.loss)
        else:
            self._net = LearningNetwork(setup.architecture, threads, setup.batch_size, setup.loss)
        self._fused = CpuBackend(setup, BackendState(state.weights) if self._custom_optimiser else state, self._net)

    def _custom_loss_pass(self, batch: Batch, boards: Array, result_weight: float | Tensor) -> tuple[Array, Array]:
        """Return a user's loss's gradients as labels, and the `Totals`. It needs all scores, so takes an extra pass."""
        predicted = torch.from_numpy(self._net.predict(boards))[:, None].requires_grad_()
        totals = self._parts.totals_of(predicted.clone(), batch, {}, result_weight)
        totals[LOSS].backward()
        grads = torch.zeros_like(predicted) if predicted.grad is None else predicted.grad * self._setup.loss.scale
        return labels_of(replace(batch, cp=grads), 0), totals.detach().double().numpy()

    def _learn(self, batch: Batch, result_weight: float | Tensor) -> Array:
        """Run phases 1 and 2. The parameters of a user's classes get the gradient of this rank's summed loss."""
        net = self._net
        boards = np.ascontiguousarray(batch.x.numpy())
        self._parts.clear_gradients()
        if isinstance(net, PiecewiseNetwork):
            net.batch = batch
        if self.custom_loss:
            labels, totals = self._custom_loss_pass(batch, boards, result_weight)
            net.learn(net.kernel_batch(boards, labels))
        else:
            totals = net.learn(net.kernel_batch(boards, labels_of(batch, result_weight)))[:SQUARES]
        if isinstance(net, PiecewiseNetwork):
            net.leave_gradients()
        return totals

    def _finish_gradients(self, totals: Array, from_kernels: Weights) -> None:
        """Give each parameter its mean gradient. `totals` and `from_kernels` cover all ranks already."""
        others = [values for name, values in self._parts.parameters.items() if name not in from_kernels]
        self._parts.add_up_gradients(others)
        for values in others:
            values.grad = None if values.grad is None else values.grad / max(totals[ROWS], 1)
        for name, values in self._parts.parameters.items():
            if name in from_kernels:
                values.grad = from_kernels[name] if values.requires_grad else None

    @torch_on_one_thread()
    def step(self, batch: Batch, step: Step) -> None:
        self._parts.prepare(step)
        totals = self._learn(batch, step.result_weight)
        if self._custom_optimiser:
            self._finish_gradients(totals, self._fused.mean_gradients(totals))
            self._parts.optimiser.step()
            self._net.load({name: values.detach() for name, values in self.network.tensors().items()})
        else:
            self._fused.update(totals, step)
            self._finish_gradients(totals, {})
            self._parts.optimiser.step()
            self._parts.optimiser.finish()
        self._parts.totals += torch.from_numpy(totals)

    @torch_on_one_thread()
    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        self._parts.seed(0)
        totals = self._learn(batch, result_weight)
        from_kernels = self._fused.mean_gradients(totals)
        self._finish_gradients(totals, from_kernels)
        return self._parts.copied_gradients() | from_kernels

    def weights(self) -> Weights:
        return self._parts.weights() | ({} if self._custom_optimiser else self._fused.weights())

    def state(self) -> BackendState:
        state = self._parts.state()._replace(weights=self.weights())
        if self._custom_optimiser:
            return state
        ours, theirs = state.optimiser or {}, self._fused.state().optimiser or {}
        parts = {key: ours.get(key, {}) | theirs.get(key, {}) for key in ("mean", "square", "slow", "soap")}
        return state._replace(optimiser=adamw.packed(steps=theirs["steps"], **parts))
