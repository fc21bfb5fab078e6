"""A dense layer, with weights of its own for each output bucket, in the three forms of `model.operations`."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from chesseval.model.operations import EXACT_IN_DOUBLE, FloatTensors, Interval, Operation, QuantisedArrays, Ratio, Risk
from chesseval.model.tensors import INT16_MAX, Layer
from chesseval.runtime.jit import Array

SUMMATIONS = ("double", "fused", "single")
SHORTCUTS = ("product", "fours")
_FOURS = "16-bit sum of four products"


class Arithmetic(NamedTuple):
    """How an engine forms the layer. docs/architectures.md explains each option."""

    # With integer weights
    sum_ratio: Ratio = Ratio()  # applied to the sum, before the bias is added
    bias_ratio: Ratio = Ratio()  # brings an integer bias to the scale of the result
    bits: int = 32  # the sum must fit into this many bits
    in_16_bits: str | None = None
    # With float weights
    summation: str = "double"
    lanes: int = 1


class Dense(Operation):
    """A layer with `NAME_weight`, [bucket][output][input], and `NAME_bias`. A single output may lack its axis."""

    def __init__(self, x: Operation, name: str, weight: Layer, bias: Layer, scale: Fraction, how: Arithmetic) -> None:
        """`scale` is the scale of the sum, after `how.sum_ratio`."""
        super().__init__(x)
        self.name, self.how = name, how
        self.weight, self.bias = f"{name}_weight", f"{name}_bias"
        self.layers = {self.weight: weight, self.bias: bias}
        self.width, self.views = bias.size // bias.shape[0], 1
        self.is_integer = bool(bias.scale)
        self.scale = scale if self.is_integer else Fraction(1)
        self.unit = float(np.float32(1 / scale))  # the float value of 1 in an integer sum

    @property
    def integer_weights(self) -> bool:
        return self.inputs[0].is_integer

    def engine_arrays(self, arrays: Mapping[str, Array]) -> tuple[Array, Array]:
        """Return the weights [bucket][output][input], and the biases [bucket][output] as they are added."""
        bias = arrays[self.bias].reshape(-1, self.width)
        weight = arrays[self.weight].reshape(len(bias), self.width, -1)
        return weight, self.how.bias_ratio.apply(bias.astype(np.int64)) if self.is_integer else bias

    def as_float(self, net: FloatTensors, *inputs: Tensor) -> Tensor:
        """Compute the outputs of every bucket, and then pick those of each row's own bucket."""
        (x,) = inputs
        weight, bias = net.tensors[self.weight], net.tensors[self.bias]
        every = functional.linear(x, weight.reshape(-1, x.shape[1]), bias.flatten()).unflatten(1, (len(bias), -1))
        return every.gather(1, net.bucket[:, None, None].expand(-1, 1, self.width))[:, 0]

    def as_quantised(self, net: QuantisedArrays, *inputs: Array) -> Array:
        weight, bias = self.engine_arrays(net.arrays)
        out = np.empty((len(inputs[0]), self.width), np.int64 if self.is_integer else np.float32)
        for bucket in np.unique(net.bucket):
            rows = net.bucket == bucket
            form = self._from_integers if self.integer_weights else self._from_floats
            out[rows] = form(inputs[0][rows].astype("f8"), weight[bucket].astype("f8"), bias[bucket])
        return out

    def _from_integers(self, x: Array, weight: Array, bias: Array) -> Array:
        sums = (torch.from_numpy(x) @ torch.from_numpy(weight).T).numpy()  # exact, within the layer's `risks`
        sums = self.how.sum_ratio.apply(sums.astype(np.int64))
        return sums + bias if self.is_integer else sums.astype("f4").astype("f8") * self.unit + bias

    def _from_floats(self, x: Array, weight: Array, bias: Array) -> Array:
        """A product of two float32 is exact in float64, so rounding only the sum is a fused multiply-add."""

        def single(values: Array) -> Array:
            return values.astype("f4").astype("f8")

        summation, lanes = self.how.summation, self.how.lanes
        sums = np.zeros((lanes, len(x), self.width)) + (bias if lanes == 1 else 0)
        for i in range(x.shape[1]):
            products = x[:, i, None] * weight[:, i]
            total = sums[i % lanes] + (single(products) if summation == "single" else products)
            sums[i % lanes] = total if summation == "double" else single(total)
        while len(sums) > 1:
            sums = single(np.add(*np.split(sums, 2)))
        return sums[0] if lanes == 1 else sums[0] + bias

    def bounds(self, arrays: Mapping[str, Array], *inputs: Interval) -> Interval:
        weight, bias = self.engine_arrays(arrays)
        sums = _sum_bounds(weight, inputs[0])
        if self.integer_weights:
            sums = self.how.sum_ratio.bounds(sums)
        unit = self.unit if self.integer_weights and not self.is_integer else 1
        return Interval(sums.low * unit + bias.min().item(), sums.high * unit + bias.max().item())

    def risks(self, arrays: Mapping[str, Array], *inputs: Interval) -> Iterator[Risk]:
        if not self.integer_weights:
            return
        (x,) = inputs
        weight, _ = self.engine_arrays(arrays)
        if self.how.in_16_bits == "product":  # one factor of the activation times the weight
            reach = math.ceil(math.sqrt(x.reach)) * int(np.abs(weight.astype(np.int64)).max())
            yield Risk(self.weight, "16-bit product", reach, INT16_MAX)
        if self.how.in_16_bits == "fours":
            yield Risk(self.weight, _FOURS, int(_sum_bounds(_fours(weight), x).reach), INT16_MAX)
        limit = min(2 ** (self.how.bits - 1) - 1, EXACT_IN_DOUBLE // self.how.sum_ratio.times)
        yield Risk(self.weight, "sum", int(_sum_bounds(weight, x).reach), limit)

    def measured(self, net: QuantisedArrays, x: Array) -> dict[str, int]:
        """Return the largest sum, and the largest sum of four products, that these inputs give."""
        found = {_FOURS: 0, "sum": 0}
        weight = _fours(self.engine_arrays(net.arrays)[0]).astype("f8")
        for bucket in np.unique(net.bucket):
            inputs = _fours(x[net.bucket == bucket]).astype("f8")
            groups = inputs.swapaxes(0, 1) @ weight[bucket].transpose(1, 2, 0)
            for name, sums in ((_FOURS, groups), ("sum", groups.sum(axis=0))):
                found[name] = max(found[name], int(np.abs(sums).max()))
        return found


def _fours(values: Array) -> Array:
    """Group the last axis in fours, [..., group][4]: inputs 0, 1, 4 and 5 of every 8, and then 2, 3, 6 and 7."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % 8)])
    return padded.reshape(*values.shape[:-1], -1, 2, 2, 2).swapaxes(-2, -3).reshape(*values.shape[:-1], -1, 4)


def _sum_bounds(weight: Array, x: Interval) -> Interval:
    """Return the range of the weighted sums along the last axis, for inputs within `x`."""
    ups, downs = (part.sum(axis=-1, dtype="f8") for part in (weight.clip(min=0), weight.clip(max=0)))
    low, high = float(x.low), float(x.high)
    return Interval(float((ups * low + downs * high).min()), float((ups * high + downs * low).max()))
