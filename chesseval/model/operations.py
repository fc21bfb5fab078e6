"""The few operations that every head is composed of. `model.dense` has the one with weights.

Each stands for a value, [position][unit], and keeps three forms side by side:

    as_float      in PyTorch, on the numbers that training sees
    as_quantised  in NumPy, on the numbers that an engine holds: int64 if the value `is_integer`, else float32
    bounds        the least and the most that the engine's numbers can be

The engine's number is the float one times `scale`, but for rounding. A value that has not passed a dense layer yet
still has its `views`, side by side, and is split and joined view by view.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from chesseval.errors import ConfigError
from chesseval.model.tensors import Layer
from chesseval.runtime.jit import Array

ROUNDINGS = ("floor", "trunc", "nearest")
MAX_WIDTH = 1 << 17
MAX_FACTOR = 1 << 40
EXACT_IN_DOUBLE = 1 << 52  # all of a head's integers stay within this, so that float64 can hold and divide them


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)


class Risk(NamedTuple):
    """A number that an engine forms on the way, and that might not fit."""

    layer: str
    of: str
    at_most: int
    limit: int
    proven: bool = True  # If false, `at_most` is only the most that some positions gave.


class FloatTensors(NamedTuple):
    tensors: Mapping[str, Tensor]  # as the float net uses them
    bucket: Tensor  # [position]


class QuantisedArrays(NamedTuple):
    arrays: Mapping[str, Array]
    bucket: Array  # [position]


class Ratio(NamedTuple):
    """Multiplies an integer by `times`, divides by `over`, and rounds. `trunc` rounds towards zero, as in C."""

    times: int = 1
    over: int = 1
    rounding: str = "floor"

    @classmethod
    def of(cls, fraction: Fraction, rounding: str) -> "Ratio":
        if max(abs(fraction.numerator), fraction.denominator) > MAX_FACTOR:
            raise ConfigError(f"the factor {fraction} is too large or too fine for an engine's integers")
        return cls(fraction.numerator, fraction.denominator, rounding)

    def apply(self, x: Array) -> Array:
        x = x * self.times
        if self.rounding == "trunc":
            return np.sign(x) * (np.abs(x) // self.over)
        return (x + self.over // 2 if self.rounding == "nearest" else x) // self.over

    def bounds(self, x: Interval) -> Interval:
        return Interval(*sorted(self.apply(np.array([int(x.low), int(x.high)], object))))


class Operation:
    """The base of an operation that keeps its first input's width, views, scale and kind of number."""

    width: int
    views: int
    scale: Fraction
    is_integer: bool

    def __init__(self, *inputs: "Operation") -> None:
        self.inputs = inputs
        self.layers: dict[str, Layer] = {}  # the operation's own tensors
        if inputs:
            self.width, self.views = inputs[0].width, inputs[0].views
            self.scale, self.is_integer = inputs[0].scale, inputs[0].is_integer
        if len({x.is_integer for x in inputs}) > 1:
            raise ConfigError("integers and floats do not mix; first use {op: rescale, rounding: float}")

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def as_float(self, net: FloatTensors, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def as_quantised(self, net: QuantisedArrays, *inputs: Array) -> Array:
        raise NotImplementedError

    def bounds(self, arrays: Mapping[str, Array], *inputs: Interval) -> Interval:
        raise NotImplementedError

    def risks(self, arrays: Mapping[str, Array], *inputs: Interval) -> Iterator[Risk]:
        """Yield the numbers that an engine forms in 16 or 32 bits for this operation."""
        return iter(())


class Accumulators(Operation):
    """The first layer's sums. Whoever runs a head supplies them."""

    def __init__(self, views: int, hidden: int, scale: int) -> None:
        super().__init__()
        self.width, self.views = views * hidden, views
        self.scale, self.is_integer = Fraction(scale), True


class Psqt(Operation):
    """A weight for each active row and output bucket. The value is half the difference of the two views' sums.

    With a single view it is that view's sum. Whoever runs a head supplies the value, from the sums [position][view].
    """

    def __init__(self, scale: Fraction) -> None:
        super().__init__()
        self.width, self.views = 1, 1
        self.scale, self.is_integer = scale, True

    @staticmethod
    def float_from(sums: Tensor) -> Tensor:
        return (sums[:, :1] - sums[:, 1:]) / 2 if sums.shape[1] == 2 else sums

    @staticmethod
    def quantised_from(sums: Array) -> Array:
        return Ratio(1, 2, "trunc").apply(sums[:, :1] - sums[:, 1:]) if sums.shape[1] == 2 else sums


class Clip(Operation):
    """`x + offset`, held between `low` and `high`. All three are in the float net's units."""

    def __init__(self, x: Operation, low: float = -math.inf, high: float = math.inf, offset: float = 0.0) -> None:
        super().__init__(x)
        if not low < high or not math.isfinite(offset):
            raise ConfigError(f"low must be below high, not {low} and {high}, and the offset must be finite")
        self.low, self.high, self.offset = float(low), float(high), float(offset)
        self.quantised_low, self.quantised_high, self.quantised_offset = map(self._quantised, (low, high, offset))

    def _quantised(self, number: float) -> float:
        """Return the number as the engine holds it. An infinite limit becomes a number that no value reaches."""
        if not self.is_integer:
            return float(np.float32(min(max(number * self.scale, -3e38), 3e38)))
        return round(min(max(number * self.scale, -(1 << 62)), 1 << 62))

    def as_float(self, net: FloatTensors, *inputs: Tensor) -> Tensor:
        """Unlike `clamp`, this has no gradient at the limits themselves, which integer sums often hit."""
        return functional.hardtanh(inputs[0] + self.offset if self.offset else inputs[0], self.low, self.high)

    def as_quantised(self, net: QuantisedArrays, *inputs: Array) -> Array:
        x = inputs[0] + self.quantised_offset if self.offset else inputs[0]
        return x.clip(self.quantised_low, self.quantised_high)

    def bounds(self, arrays: Mapping[str, Array], *inputs: Interval) -> Interval:
        ends = (end + self.quantised_offset for end in inputs[0])
        return Interval(*(min(max(end, self.quantised_low), self.quantised_high) for end in ends))


class Product(Operation):
    def __init__(self, a: Operation, b: Operation) -> None:
        super().__init__(a, b)
        _require_alike(self.inputs, "width")
        self.scale = a.scale * b.scale
        if not 1 / Fraction(1 << 62) < self.scale < 1 << 62:
            raise ConfigError("the product's scale does not fit 64 bits; rescale its factors first")

    def as_float(self, net: FloatTensors, *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]

    def as_quantised(self, net: QuantisedArrays, *inputs: Array) -> Array:
        return inputs[0] * inputs[1]

    def bounds(self, arrays: Mapping[str, Array], *inputs: Interval) -> Interval:
        corners = [a * b for a in inputs[0] for b in inputs[1]]
        return Interval(max(min(corners), 0) if self.inputs[0] is self.inputs[1] else min(corners), max(corners))


class Sum(Operation):
    def __init__(self, a: Operation, b: Operation) -> None:
        super().__init__(a, b)
        _require_alike(self.inputs, "width", "scale")

    def as_float(self, net: FloatTensors, *inputs: Tensor) -> Tensor:
        return inputs[0] + inputs[1]

    def as_quantised(self, net: QuantisedArrays, *inputs: Array) -> Array:
        return inputs[0] + inputs[1]

    def bounds(self, arrays: Mapping[str, Array], *inputs: Interval) -> Interval:
        return Interval(inputs[0].low + inputs[1].low, inputs[0].high + inputs[1].high)


class Rescale(Operation):
    """The engine's number times `fraction`, from then on taken to be at `scale`.

    Where that is not the old scale times the fraction, the float value changes too, by `factor`: an engine that
    divides by 128 where 127 would be exact has shrunk its activations. The rounding `float` gives a float32.
    """

    def __init__(self, x: Operation, fraction: Fraction, scale: Fraction, rounding: str) -> None:
        super().__init__(x)
        self.ratio = Ratio.of(fraction, rounding)
        self.scale, self.is_integer = scale, rounding != "float"
        self.factor = float(x.scale * fraction / scale)
        self.multiplier = float(fraction) if self.is_integer else float(np.float32(fraction))
        if not x.is_integer and rounding not in ("float", "trunc"):
            raise ConfigError("a float becomes an integer only with `rounding: trunc`")

    def as_float(self, net: FloatTensors, *inputs: Tensor) -> Tensor:
        return inputs[0] if self.factor == 1 else inputs[0] * self.factor

    def as_quantised(self, net: QuantisedArrays, *inputs: Array) -> Array:
        if not self.is_integer:
            return inputs[0].astype("f4") * np.float32(self.multiplier)
        if self.inputs[0].is_integer:
            return self.ratio.apply(inputs[0])
        return (inputs[0].astype("f8") * self.multiplier).astype(np.int64)

    def bounds(self, arrays: Mapping[str, Array], *inputs: Interval) -> Interval:
        if self.is_integer and self.inputs[0].is_integer:
            return self.ratio.bounds(inputs[0])
        return Interval(*sorted(end * self.multiplier for end in inputs[0]))


class UnitRun(NamedTuple):
    """Units `start` to `start + length` of an input, which become the result's units from `to` on."""

    input: int
    start: int
    length: int
    to: int


class Arrange(Operation):
    """Runs of the inputs' units, end to end: a part of a split, or a concatenation."""

    def __init__(self, inputs: Sequence[Operation], runs: Sequence[tuple[int, int, int]], views: int) -> None:
        super().__init__(*inputs)
        _require_alike(inputs, "scale")
        *places, self.width = np.cumsum([0, *(length for _, _, length in runs)]).tolist()
        self.runs = [UnitRun(*run, to) for run, to in zip(runs, places, strict=True)]
        self.views = views
        if self.width > MAX_WIDTH:
            raise ConfigError(f"a value may have up to {MAX_WIDTH:,} units, not {self.width:,}")

    def as_float(self, net: FloatTensors, *inputs: Tensor) -> Tensor:
        return torch.cat([inputs[run.input].narrow(1, run.start, run.length) for run in self.runs], dim=1)

    def as_quantised(self, net: QuantisedArrays, *inputs: Array) -> Array:
        return np.hstack([inputs[run.input][:, run.start : run.start + run.length] for run in self.runs])

    def bounds(self, arrays: Mapping[str, Array], *inputs: Interval) -> Interval:
        return Interval(min(x.low for x in inputs), max(x.high for x in inputs))


def _require_alike(inputs: Sequence[Operation], *attributes: str) -> None:
    for attribute in attributes:
        if len({getattr(x, attribute) for x in inputs}) > 1:
            found = " and ".join(str(getattr(x, attribute)) for x in inputs)
            raise ConfigError(f"its inputs must have one {attribute}, not {found}")


def _aligned(values: Sequence[Operation]) -> list[Operation]:
    """Bring the values to the finest of their scales, where that needs no rounding."""
    finest = max(x.scale for x in values)
    return [
        Rescale(x, finest / x.scale, finest, "floor" if x.is_integer else "float")
        if x.scale != finest and (finest % x.scale == 0 or not x.is_integer)
        else x
        for x in values
    ]


def add(*values: Operation) -> Operation:
    return reduce(Sum, _aligned(values))


def times(x: Operation, factor: Fraction) -> Operation:
    """Multiply by a constant. An integer is never divided for it: its scale grows instead."""
    if x.is_integer:
        return Rescale(x, Fraction(factor.numerator), x.scale * factor.denominator, "floor")
    return Rescale(x, factor, x.scale, "float")


def split(x: Operation, widths: Sequence[int]) -> list[Operation]:
    """Split each view into parts. `widths` are those of one view."""
    width = x.width // x.views
    if sum(widths) != width:
        raise ConfigError(f"the widths {list(widths)} do not add up to {width}")
    starts = np.cumsum([0, *widths]).tolist()
    return [
        Arrange([x], [(0, view * width + start, length) for view in range(x.views)], x.views)
        for start, length in zip(starts, widths, strict=False)
    ]


def concat(*values: Operation) -> Operation:
    views = min(x.views for x in values)
    runs = [(i, view * x.width // views, x.width // views) for view in range(views) for i, x in enumerate(values)]
    return Arrange(_aligned(values), runs, views)
