"""A user's optimiser: any class that is built and stepped like PyTorch's."""

import io
import math
import pickle
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from chesseval.config.optim import OptimConfig
from chesseval.errors import ConfigError
from chesseval.model.tensors import Layer, Weights
from chesseval.optim.base import OptimiserState


class CustomOptimiser:
    """The schedule sets each group's `lr`, in proportion to the one that the group started with."""

    def __init__(
        self, parameters: Weights, layers: Mapping[str, Layer], config: OptimConfig, state: OptimiserState | None
    ) -> None:
        self._name, self._arguments = config._target_, config.arguments
        self._limited = [(x, layers[name].limit) for name, x in parameters.items() if layers[name].limit < math.inf]
        groups = defaultdict(list)
        for name, values in parameters.items():
            groups[layers[name].lr, layers[name].weight_decay].append(values)
        given: list[Any] = [{"params": members} for members in groups.values()]
        self._optimiser = config.instantiate(given if len(given) > 1 else list(parameters.values()), lr=config.lr)
        if not isinstance(self._optimiser, torch.optim.Optimizer):
            raise ConfigError(f"{self._name} must be a torch.optim.Optimizer")

        settings = {id(values): key for key, members in groups.items() for values in members}
        self._multiples = []
        for group in self._optimiser.param_groups:
            multiple, decay = settings[id(group["params"][0])] if group["params"] else (1, None)
            self._multiples.append(multiple * float(group["lr"]) / (config.lr or 1))
            if decay is not None and group.get("decoupled_weight_decay"):  # coupled decay is another quantity
                group["weight_decay"] = decay
        if state:
            self._load(state)

    def _load(self, state: OptimiserState) -> None:
        """Load a stored state, but keep the groups' new options if the user has changed `optim.arguments`."""
        fresh = [dict(group) for group in self._optimiser.param_groups]
        try:
            self._optimiser.load_state_dict(state["state"])
        except (ValueError, KeyError) as error:
            raise ConfigError(f"the stored state does not fit {self._name} as it is now: {error}") from None
        if state["arguments"] != self._arguments:
            for group, options in zip(self._optimiser.param_groups, fresh, strict=True):
                group.update({key: options[key] for key in options.keys() & self._optimiser.defaults.keys()})

    def prepare(self, lr: float) -> None:
        for group, multiple in zip(self._optimiser.param_groups, self._multiples, strict=True):
            group["lr"] = lr * multiple

    def step(self) -> None:
        self._optimiser.step()
        for values, limit in self._limited:
            values.detach().clamp_(-limit, limit)

    def finish(self) -> None:
        pass

    def state(self) -> OptimiserState:
        """Return the state after saving and loading it, so that one which could not be resumed is refused now."""
        buffer = io.BytesIO()
        torch.save(self._optimiser.state_dict(), buffer)
        try:
            state = torch.load(io.BytesIO(buffer.getvalue()), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise ConfigError(f"the state_dict of {self._name} may hold only tensors and plain values") from None
        return {"kind": self._name, "arguments": self._arguments, "state": state}
