"""A net as an engine stores it, and the exact score that the engine gets from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from chesseval.board.positions import Positions
from chesseval.errors import NetError
from chesseval.kernels.reference import sum_rows
from chesseval.model.architecture import Architecture
from chesseval.model.network import Weights, folded, read_inputs
from chesseval.runtime.jit import Array

BATCH = 2048
PRODUCT_SHIFT = 8  # a dense layer takes products of two activations shifted down by this, rounded


@dataclass(frozen=True, eq=False)
class Quantised:
    architecture: Architecture
    arrays: dict[str, Array]  # as in `architecture.layers`

    @classmethod
    def of(cls, architecture: Architecture, weights: Weights) -> "Quantised":
        arrays = {}
        for name, values in folded(architecture, weights).items():
            layer = architecture.layers[name]
            stored = np.rint(values.numpy() * np.float32(layer.scale)) if layer.scale else values.numpy()
            if not np.isfinite(stored).all():
                raise NetError(f"layer {name} holds weights that are not finite")
            if (
                layer.scale
                and not np.iinfo(layer.dtype).min <= stored.min() <= stored.max() <= np.iinfo(layer.dtype).max
            ):
                worst, kind = np.abs(stored).max(), np.dtype(layer.dtype).name
                raise NetError(f"layer {name} overflows: a weight of {worst:.0f} at scale {layer.scale:g} is no {kind}")
            arrays[name] = stored.astype(layer.dtype)
        return cls(architecture, arrays)

    def weights(self) -> Weights:
        """Floats that quantise to these arrays again."""
        weights = {name: torch.zeros(layer.shape) for name, layer in self.architecture.trained_layers.items()}
        for name, layer in self.architecture.layers.items():
            weights[name] = torch.from_numpy(self.arrays[name].astype("f4") / np.float32(layer.scale or 1))
        return weights

    @property
    def cp_per_unit(self) -> float:
        return self.architecture.config.cp_per_output / self.architecture.config.eval_scale

    @property
    def l1_unit(self) -> float:
        """The float value of 1 in the first dense layer's integer sum, in bullet's family."""
        config = self.architecture.config
        return 1 / (config.qb * (config.qa**2 / 2**PRODUCT_SHIFT if config.multiplies else config.qa))

    def scores(self, boards: Array) -> Array:
        """int64: the engine's own number, for the side to move (for White, in a net with one view)."""
        parts = [self._scores(boards[start : start + BATCH]) for start in range(0, len(boards), BATCH)]
        return np.concatenate(parts) if parts else np.zeros(0, np.int64)

    def cp(self, boards: Array) -> Array:
        """Centipawns for White."""
        turned = Positions.of(boards).black_to_move & self.architecture.config.perspectives
        return self.scores(boards) * np.where(turned, -1, 1) * self.cp_per_unit

    @cached_property
    def _feature_weight(self) -> torch.Tensor:
        return torch.from_numpy(self.arrays["feature_weight"].astype("f4"))  # sums of 33 are exact in float32

    def _scores(self, boards: Array) -> Array:
        config, table = self.architecture.config, torch.from_numpy(self.architecture.features.index)
        features, bucket, _ = read_inputs(torch.from_numpy(boards), table, config)
        sums = sum_rows(self._feature_weight, features).int().numpy() + self.arrays["feature_bias"]
        x = sums.astype(np.int16).clip(0, self.architecture.top).astype(np.int32)
        if config.multiplies:
            x = x * x if config.activation == "screlu" else np.multiply(*np.split(x, 2, axis=-1))
        x = x.reshape(len(x), -1)
        if config.stockfish:
            return self._stockfish_head(x >> 7, bucket.numpy(), features.numpy())
        if config.dense:
            x = x + (1 << PRODUCT_SHIFT - 1) >> PRODUCT_SHIFT if config.multiplies else x
            return self._float_head(x, bucket.numpy())
        total = self._products("out_weight", x, bucket.numpy())[:, 0]
        total = (_truncated(total, config.qa) if config.multiplies else total) + self.arrays["out_bias"][bucket.numpy()]
        return _truncated(total * config.eval_scale, config.qa * config.qb)

    def _products(self, name: str, x: Array, bucket: Array) -> Array:
        """int64 [rows, outputs]: `x` times each row's own bucket of an integer layer. float64 holds these exactly."""
        weight = self.arrays[name].reshape(len(self.arrays[name]), -1, x.shape[1])
        out = np.empty((len(x), weight.shape[1]), np.int64)
        for own in np.unique(bucket):
            left, right = (torch.from_numpy(part.astype("f8")) for part in (x[bucket == own], weight[own].T))
            out[bucket == own] = (left @ right).numpy()
        return out

    def _float_head(self, x: Array, bucket: Array) -> Array:
        """Each unit is summed in float64, in order, and then rounded to float32.

        The products are then exact, so a compiler that fuses them with the additions changes nothing.
        """
        sums = self._products("l1_weight", x, bucket).astype("f4").astype("f8") * np.float32(self.l1_unit)
        values = (sums + self.arrays["l1_bias"][bucket]).astype("f4")
        for layer in ("l2", "out"):
            active = np.square(values.clip(0, 1)).astype("f8")
            weight = self.arrays[f"{layer}_weight"][bucket].reshape(len(x), -1, active.shape[1])
            sums = self.arrays[f"{layer}_bias"][bucket].reshape(len(x), -1).astype("f8")
            for i in range(active.shape[1]):
                sums += active[:, i, None] * weight[:, :, i]
            values = sums.astype("f4")
        return (values[:, 0].astype("f8") * self.architecture.config.eval_scale).astype(np.int64)

    def _stockfish_head(self, x: Array, bucket: Array, features: Array) -> Array:
        def dense(layer: str, inputs: Array) -> Array:
            bias = self.arrays[f"{layer}_bias"][bucket].reshape(len(x), -1)
            return self._products(f"{layer}_weight", inputs, bucket) + bias

        y = dense("l1", x)
        hidden = np.hstack([y[:, :15] ** 2 >> 19, y[:, :15] >> 6]).clip(0, 127)
        positional = dense("out", (dense("l2", hidden) >> 6).clip(0, 127))[:, 0] + _truncated(y[:, 15] * 9600, 127 * 64)
        psqt = (self.arrays["psqt"][features, bucket[:, None, None]] * (features >= 0)).sum(axis=2, dtype=np.int64)
        return _truncated(_truncated(psqt[:, 0] - psqt[:, 1], 2) + positional, 16)


def _truncated(value: Array, divisor: int) -> Array:
    """Division as in C: towards zero."""
    return np.sign(value) * (np.abs(value) // divisor)
