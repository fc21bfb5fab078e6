"""SOAP (Vyas et al., 2024) for the head's matrices: Adam, in the eigenbases of the gradient's rows and columns.

A matrix has the outputs of all buckets as its rows, and is cut into blocks of columns that each have their own bases.
The bases start as the identity. When they are renewed, the moments are carried over into them.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from chesseval.config.optim import OptimConfig
from chesseval.model.tensors import Layer, Weights

MAX_SIDE = 256  # a longer side that cannot be cut is left unrotated
RENEW_EVERY = 32  # steps between new bases
PRODUCT_DECAY = 0.99  # for the running products of the gradient, from which the bases come
_FLOOR = 1e-16  # keeps the products of dead units from decaying into denormal numbers, which are slow


def takes_soap(config: OptimConfig, layer: Layer) -> bool:
    return config.kind == "soap" and layer.matrix and layer.lr > 0


class _Matrix:
    """One matrix's state. Moments are [block][row][column]; bases and products are [block][side][side]."""

    def __init__(self, shape: tuple[int, ...], device: torch.device, stored: Weights) -> None:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        width = max(size for size in range(1, MAX_SIDE + 1) if columns % size == 0)
        width = width if 8 * width > min(columns, MAX_SIDE) else columns
        self._shape = columns // width, rows, width
        self.tensors = {name: torch.zeros(self._shape, device=device) for name in ("mean", "square")}
        self._sides = [side for side, size in (("left", rows), ("right", width)) if 1 < size <= MAX_SIDE]
        for side in self._sides:
            basis = torch.eye(rows if side == "left" else width, device=device).repeat(self._shape[0], 1, 1)
            self.tensors |= {side: basis, f"{side}_products": torch.zeros_like(basis)}
        for name, values in stored.items():
            self.tensors[name].copy_(values)

    def _rotated(self, x: Tensor, bases: Mapping[str, Tensor]) -> Tensor:
        x = bases["left"].mT @ x if "left" in self._sides else x
        return x @ bases["right"] if "right" in self._sides else x

    def renew(self) -> None:
        tensors = self.tensors
        new = {side: torch.linalg.eigh(tensors[f"{side}_products"].nan_to_num())[1] for side in self._sides}
        change = {side: tensors[side].mT @ basis for side, basis in new.items()}
        new["mean"] = self._rotated(tensors["mean"], change)
        new["square"] = self._rotated(tensors["square"], {side: matrix.square() for side, matrix in change.items()})
        for name, values in new.items():
            tensors[name].copy_(values)

    def direction(self, grad: Tensor, config: OptimConfig, eps: Tensor) -> Tensor:
        tensors = self.tensors
        blocks, rows, width = self._shape
        x = (grad + _FLOOR).reshape(rows, blocks, width).transpose(0, 1)
        for side in self._sides:
            pair = (x, x.mT) if side == "left" else (x.mT, x)
            tensors[f"{side}_products"].baddbmm_(*pair, beta=PRODUCT_DECAY)
        x = self._rotated(x, tensors)
        mean, square = tensors["mean"].lerp_(x, 1 - config.beta1), tensors["square"].lerp_(x * x, 1 - config.beta2)
        back = self._rotated(mean / square.sqrt().add_(eps), {side: tensors[side].mT for side in self._sides})
        return back.transpose(0, 1).reshape(grad.shape)


class Soap:
    """SOAP gives each matrix its step. AdamW still applies the weight decay and the limits."""

    def __init__(self, layers: Mapping[str, Layer], config: OptimConfig, device: torch.device, stored: dict) -> None:
        self._config = config
        self._layers = {name: x for name, x in layers.items() if takes_soap(config, x)}
        self._steps = {name: stored.get(name, {}).get("steps", 0) for name in self._layers}
        self._matrices = {
            name: _Matrix(layer.shape, device, stored.get(name, {}).get("tensors", {}))
            for name, layer in self._layers.items()
        }
        self._factors = {name: torch.zeros(2, device=device) for name in self._layers}  # where a CUDA graph reads them
        self.names = list(self._layers)

    def prepare(self, name: str, lr: float) -> None:
        config = self._config
        steps = self._steps[name] = self._steps[name] + 1
        if steps > 1 and (steps % RENEW_EVERY == 1 or steps in (9, 17)):
            self._matrices[name].renew()
        root = math.sqrt(1 - config.beta2**steps)
        rate = lr * self._layers[name].lr * root / (1 - config.beta1**steps)
        self._factors[name].copy_(torch.tensor([rate, config.eps * root]), non_blocking=True)

    def step(self, name: str, grad: Tensor) -> Tensor:
        """Return what to subtract from the weights."""
        rate, eps = self._factors[name]
        return self._matrices[name].direction(grad, self._config, eps).mul_(rate)

    def state(self) -> dict:
        return {
            name: {"steps": self._steps[name], "tensors": {key: x.clone() for key, x in matrix.tensors.items()}}
            for name, matrix in self._matrices.items()
        }
