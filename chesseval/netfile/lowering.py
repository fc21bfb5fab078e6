"""How generated source forms a head: which values it stores, in what type, and which sums run in 16-bit vectors.

What leads from the accumulators to a dense layer becomes one vector expression, where 16 bits can hold every step.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from chesseval.model.dense import Dense
from chesseval.model.head import Head
from chesseval.model.operations import EXACT_IN_DOUBLE, Arrange, Clip, Interval, Operation, Product, Rescale
from chesseval.model.tensors import INT16_MAX, INT32_MAX
from chesseval.runtime.jit import Array

SPARSE_INPUTS = 32  # a layer with fewer gains nothing from skipping zeros
_SIGNED, _UNSIGNED = Interval(-(2**15), INT16_MAX), Interval(0, 2**16 - 1)


class Stretch(NamedTuple):
    """Some units of a value, as an expression for the vector at `i`. It reads the same in C and in Rust."""

    expression: str
    length: int
    reads: frozenset[Operation] = frozenset()  # stored values


class Dot(NamedTuple):
    """A dense layer's input in 16 bits. Of two factors, the first is multiplied by the weight."""

    factors: list[dict[int, Stretch]]  # by where they start
    batch: int  # this many inputs cannot overflow 32 bits in a vector's lane, which sums one input in eight
    scalar_batch: int  # this many inputs cannot overflow 32 bits in a single sum
    is_fused: bool  # with few outputs, the inputs go from the accumulators into the sums without being stored
    is_sparse: bool  # each pair of inputs that is not zero is multiplied by all outputs' weights at once


class Value(NamedTuple):
    """An operation's result, as a local array."""

    operation: Operation
    name: str
    inputs: list[str]
    dtype: str
    dot: Dot | None


def widest_lanes(hidden: int) -> int:
    """Return the most 16-bit lanes that a vector of the source may have. A pairwise head works on half the width."""
    return 32 if hidden % 64 == 0 else 16


def _inside(inner: Interval, outer: Interval) -> bool:
    return outer.low <= inner.low and inner.high <= outer.high


def _bounds(head: Head) -> dict[Operation, Interval]:
    """Return ranges that hold whatever the weights are, so that the source serves a retrained net too."""
    anything = Interval(-EXACT_IN_DOUBLE, EXACT_IN_DOUBLE)

    def bound(x: Operation, *inputs: Interval) -> Interval:
        if isinstance(x, Dense) or not x.is_integer or not inputs:
            return anything
        return Interval(*np.clip(np.array(x.bounds({}, *inputs), "f8"), *anything).tolist())

    return head.walk({head.accumulators: _SIGNED}, bound)


class Lowering:
    def __init__(self, head: Head, arrays: Mapping[str, Array], load: str) -> None:
        """`load` is a format that turns an array's name and a unit into the expression for a vector."""
        self._head, self._arrays, self._load = head, arrays, load
        self._bounds, self._lanes = _bounds(head), widest_lanes(head.accumulators.width // head.accumulators.views)
        self._names = {operation: f"v{number}" for number, operation in enumerate(head.operations)}

    def _fits(self, x: Operation, limits: Interval = _SIGNED) -> bool:
        return x.is_integer and _inside(self._bounds[x], limits)

    def _applied(self, form: str, x: Operation, at: int, depth: int) -> Stretch | None:
        found = [stretch for each in x.inputs if (stretch := self._stretch(each, at, depth - 1))]
        if len(found) < len(x.inputs):
            return None
        expressions, lengths, reads = zip(*found, strict=True)
        return Stretch(form.format(*expressions), min(lengths), frozenset().union(*reads))

    def _fused(self, x: Operation, at: int, depth: int) -> Stretch | None:
        match x:
            case Arrange():
                run = next(run for run in x.runs if at < run.to + run.length)
                found = self._stretch(x.inputs[run.input], run.start + at - run.to, depth - 1)
                return found and found._replace(length=min(found.length, run.to + run.length - at))
            case Clip() if not x.offset and self._fits(x.inputs[0]) and self._fits(x):
                return self._applied("v_clip({{}}, {:.0f}, {:.0f})".format(*self._bounds[x]), x, at, depth)
            case Product():
                return self._applied("v_times({}, {})", x, at, depth)
            case Rescale() if x.ratio.times == 1 and x.ratio.over in (1 << shift for shift in range(16)):
                half = x.ratio.over // 2 if x.ratio.rounding == "nearest" else 0
                if self._fits(x.inputs[0], Interval(0, _UNSIGNED.high - half)):
                    return self._applied(f"v_shift({{}}, {half}, {x.ratio.over.bit_length() - 1})", x, at, depth)
        return None

    def _stretch(self, x: Operation, at: int, depth: int = 6) -> Stretch | None:
        """Cover the units from `at` for as long as one expression holds. `depth` keeps squares of squares short."""
        if not (self._fits(x) or self._fits(x, _UNSIGNED)):
            return None
        if x is self._head.accumulators:
            hidden = x.width // x.views
            view, unit = divmod(at, hidden)
            return Stretch(self._load.format(f"view{view}", unit), hidden - unit)
        if depth > 0 and (fused := self._fused(x, at, depth)) and fused.length % self._lanes == 0:
            return fused
        return Stretch(self._load.format(self._names[x], at), x.width - at, frozenset([x])) if self._fits(x) else None

    def _factor(self, x: Operation) -> dict[int, Stretch] | None:
        found, at = {}, 0
        while at < x.width:
            if not self._fits(x) or not (stretch := self._stretch(x, at)) or stretch.length % self._lanes:
                return None
            found[at] = stretch
            at += stretch.length
        return found

    def _dot(self, dense: Dense, dtype: str) -> Dot | None:
        """Plan a dense layer's sums in 16-bit vectors, if possible. `dtype` is the weights' type in the source."""
        x, weights = dense.inputs[0], self._arrays[dense.weight]
        if dtype not in ("int8", "int16"):
            return None
        factors, heaviest = [x], -int(np.iinfo(weights.dtype).min)
        if isinstance(x, Product) and not self._fits(x) and dense.how.in_16_bits == "product":
            if self._bounds[x.inputs[0]].reach * np.abs(weights.astype("i4")).max() > INT16_MAX:
                return None
            factors, heaviest = list(x.inputs), INT16_MAX
        stretches = [found for factor in factors if (found := self._factor(factor))]
        safe = int(INT32_MAX // (heaviest * max(self._bounds[factors[-1]].reach, 1)))
        if len(stretches) < len(factors) or safe < 2:
            return None
        divisors = [size for size in range(1, x.width + 1) if x.width % size == 0]
        batch = max(size for size in divisors if size % self._lanes == 0 and size <= 8 * safe)
        is_fused = dense.width <= 4 and all(factor.keys() == stretches[0].keys() for factor in stretches)
        is_sparse = len(factors) == 1 and 2 * dense.width % self._lanes == 0 and SPARSE_INPUTS <= x.width <= safe
        return Dot(stretches, batch, max(size for size in divisors if size <= safe), is_fused, is_sparse)

    def _dtype(self, x: Operation) -> str:
        if not x.is_integer:
            return "float32"
        if self._fits(x):
            return "int16"
        return "int32" if self._bounds[x].reach <= INT32_MAX else "int64"

    def values(self, dtypes: Mapping[str, str]) -> list[Value]:
        """Return the values that the source stores, in order. `dtypes` are the types in which it holds the weights."""
        needed, found = {self._head.output}, []
        for x in reversed(self._head.operations):
            if x not in needed:
                continue
            dot = self._dot(x, dtypes[x.weight]) if isinstance(x, Dense) else None
            reads = [stretch.reads for factor in dot.factors for stretch in factor.values()] if dot else [x.inputs]
            needed.update(*reads)
            found.append(Value(x, self._names[x], [self._names[each] for each in x.inputs], self._dtype(x), dot))
        return found[::-1]
