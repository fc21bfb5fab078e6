"""Training in plain PyTorch, on any device."""

import torch
from torch import Tensor

from chesseval.data.batch import Batch
from chesseval.model.loss import Totals, loss_totals
from chesseval.model.network import Network, Weights
from chesseval.training.backends.base import Setup, State


class ReferenceBackend:
    name = "reference"

    def __init__(self, setup: Setup, state: State, network: type[Network] = Network) -> None:
        self._setup, optim, device = setup, setup.optim, setup.world.device
        self.network = network(setup.architecture, state.weights).to(device)
        on_gpu = device.type == "cuda"
        self._optimiser = torch.optim.AdamW(
            self.network.parameters(),
            lr=torch.zeros((), device=device) if on_gpu else 0.0,
            betas=(optim.beta1, optim.beta2),
            eps=optim.eps,
            weight_decay=optim.weight_decay,
            fused=True,
            capturable=on_gpu,
        )
        for name, layer in self.network.layers.items():
            self._optimiser.state[layer] = {
                "step": torch.tensor(float(state.steps), device=device),
                "exp_avg": torch.empty_like(layer).copy_(state.mean[name]),
                "exp_avg_sq": torch.empty_like(layer).copy_(state.square[name]),
            }
        self.seconds: dict[str, float] = {}
        self._totals = torch.zeros(len(Totals._fields), device=device)

    def _backward(self, batch: Batch, result_weight: float | Tensor) -> Tensor:
        """Leave the mean gradient over all ranks in the layers, and return the totals."""
        self.network.zero_grad()
        own = loss_totals(self.network(batch.x), batch.cp, batch.result, self._setup.loss, result_weight)
        totals = own.detach().clone()
        self._setup.world.add_up(totals)
        (own[0] / totals[Totals._fields.index("rows")].clamp(min=1)).backward()
        self._setup.world.add_up(*(layer.grad for layer in self.network.layers.values()))
        return totals

    def _set_lr(self, lr: float) -> None:
        group = self._optimiser.param_groups[0]
        group["lr"] = group["lr"].fill_(lr) if isinstance(group["lr"], Tensor) else lr

    def _update(self, batch: Batch, result_weight: float | Tensor) -> None:
        self._totals += self._backward(batch, result_weight)
        self._optimiser.step()
        self.network.clip()

    def step(self, batch: Batch, lr: float, result_weight: float) -> None:
        self._set_lr(lr)
        self._update(batch.to(self._setup.world.device), result_weight)

    def gradients(self, batch: Batch, result_weight: float) -> Weights:
        self._backward(batch.to(self._setup.world.device), result_weight)
        return {name: layer.grad.to("cpu", copy=True) for name, layer in self.network.layers.items()}

    def take_totals(self) -> Totals:
        totals = Totals.of(self._totals.tolist())
        self._totals.zero_()
        return totals

    def weights(self) -> Weights:
        return self.network.weights()

    def state(self) -> State:
        states = {name: self._optimiser.state[layer] for name, layer in self.network.layers.items()}
        mean, square = (
            {name: own[key].to("cpu", copy=True) for name, own in states.items()} for key in ("exp_avg", "exp_avg_sq")
        )
        return State(self.weights(), mean, square, int(states["feature_bias"]["step"]))
