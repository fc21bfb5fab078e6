"""Nets in which a user's class is the head, or the entire net."""

from typing import Any

import torch
from torch import Tensor, nn

from chesseval.config.targets import Replaceable
from chesseval.data.batch import Batch
from chesseval.errors import ConfigError, NetError
from chesseval.model.architecture import Architecture
from chesseval.model.first_layer import x_of
from chesseval.model.network import Net, Network, Outputs, Stacked
from chesseval.model.settings import with_model_settings
from chesseval.model.tensors import Layer, Weights


def module_of(config: Replaceable, **fixed: Any) -> nn.Module:
    module = config.instantiate(**fixed)
    if not isinstance(module, nn.Module):
        raise ConfigError(f"{config._target_} must be a torch.nn.Module")
    return module


def _as_batch(batch: Batch | Tensor) -> Batch:
    if isinstance(batch, Batch):
        return batch
    x = x_of(batch)
    unlabelled = torch.full((len(x), 1), torch.nan, device=x.device)
    return Batch(x, unlabelled, unlabelled)


def _checked(returned: Any, rows: int, config: Replaceable) -> Outputs:
    """Refuse a score of another shape, which would be broadcast against the labels and silently train on nonsense."""
    score, others = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, {})
    if not isinstance(score, Tensor) or score.shape != (rows, 1) or not isinstance(others, dict):
        found = list(score.shape) if isinstance(score, Tensor) else type(score).__name__
        wanted = f"a tensor [B, 1], or that and a dict of other outputs, not {found} for B = {rows}"
        raise ConfigError(f"{config._target_} must return {wanted}")
    return score, others


class CustomHead(Stacked):
    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        """`weights` need only hold the first layer."""
        super().__init__(architecture, weights)
        self.head = module_of(self.config.head, hidden=self.config.hidden)

    def specs_by_name(self) -> dict[str, Layer]:
        specs = super().specs_by_name()
        own = {name: layer for name, layer in specs.items() if name.startswith("head.") and not layer.first}
        return specs | with_model_settings(own, self.config, self.architecture.tables)

    def from_accumulators(self, accumulators: Tensor, batch: Batch | Tensor, features: Tensor | None = None) -> Outputs:
        return _checked(self.head(accumulators, _as_batch(batch)), len(batch), self.config.head)


class CustomModel(Net):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, self.config = architecture, architecture.config
        self.model = module_of(self.config)

    def outputs(self, batch: Batch | Tensor) -> Outputs:
        batch = _as_batch(batch)
        return _checked(self.model(batch), len(batch), self.config)


def fresh_net(architecture: Architecture, weights: Weights) -> Net:
    """Make a net with `weights` in its built-in parts. A user's class initialises itself, from torch's generator."""
    if architecture.config._target_:
        return CustomModel(architecture)
    return (CustomHead if architecture.config.head._target_ else Network)(architecture, weights)


def net_of(architecture: Architecture, weights: Weights) -> Net:
    """Return the module for any architecture, with a copy of `weights`."""
    with torch.random.fork_rng(devices=[]):
        net = fresh_net(architecture, weights)
    if isinstance(net, Network):  # A built-in net takes all its tensors when it is made.
        return net
    built_in = architecture.trained_layers
    try:
        net.load_state_dict({f"layers.{name}" if name in built_in else name: x for name, x in weights.items()})
    except RuntimeError as error:
        problem = f"the stored weights do not fit {architecture.config.custom_class} as it is now"
        raise NetError(f"{problem}: {' '.join(str(error).split())}") from None
    return net
