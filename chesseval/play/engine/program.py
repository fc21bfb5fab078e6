"""A head's quantised form, as `head` runs it.

Its widest part, the first dense layer, has a form in 16-bit integers where the structure and the bounds allow that.
The rest is a list of instructions on vectors of float64, which holds every integer and float32 of a head exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.backends.fusion import LINEAR, UNCLIPPED, Activation, rescalings
from chesseval.errors import NetError
from chesseval.inference.bounds import Bounds, bounds_of
from chesseval.inference.quantised import Quantised
from chesseval.model import operations
from chesseval.model.dense import SUMMATIONS, Dense
from chesseval.model.operations import EXACT_IN_DOUBLE, Operation, Ratio
from chesseval.model.tensors import INT16_MAX, INT32_MAX
from chesseval.runtime.arrays import aligned, round_up
from chesseval.runtime.jit import Array

LANES = 32  # int16 values in a vector
DOUBLES = 8  # float64 values in a vector
FLUSH = 512  # inputs whose products are added in 32-bit lanes before they are widened
TOGETHER = 4  # outputs of the first dense layer that share the loads of its input

# The forms of the first dense layer. PLAIN runs in the program like any other layer. NARROW has 16-bit activations.
# SINGLE_OUTPUT multiplies the weight by one factor of each activation, and that by the other factor.
PLAIN, NARROW, SINGLE_OUTPUT = range(3)
CLIP, PRODUCT, SUM, RESCALE, TO_FLOAT, COPY, MATMUL, FINISH = range(8)

_OPERANDS = ("kind", "is_integer", "out", "width", "a", "b", "inputs", "truncates", "summation", "lanes")
INSTRUCTION = np.dtype(
    [(name, np.int64) for name in _OPERANDS]
    + [(name, np.float64) for name in ("times", "over", "offset", "low", "high", "unit")],
    align=True,
)
# `only_rescales` marks the commonest head: a single integer output, whose two instructions need no vectors.
SIZES = ("form", "only_rescales", "outputs", "half", "shift", "sums_at", "psqt_at", "score_at")


class Program(NamedTuple):
    sizes: dict[str, int]  # those of SIZES
    instructions: Array  # of INSTRUCTION
    numbers: Array  # float64: the instructions' values, weights and biases
    first: Array  # int16 [bucket][output][view][padded]: the first dense layer, unless that is PLAIN


class _Builder:
    def __init__(self, net: Quantised) -> None:
        self._net = net
        self.size = 0
        self.steps: list[dict[str, Any]] = []
        self.constants: list[tuple[int, Array]] = []

    def allocate(self, size: int, values: Array | None = None) -> int:
        start, self.size = self.size, self.size + round_up(size, DOUBLES)
        if values is not None:
            self.constants.append((start, values.ravel()))
        return start

    def _emit(self, kind: int, operation: Operation, **fields: Any) -> int:
        out = self.allocate(operation.width)
        step = {"kind": kind, "is_integer": operation.is_integer, "out": out, "width": operation.width}
        self.steps.append(step | fields)
        return out

    def finish(self, dense: Dense, sums: int) -> int:
        """Emit the step from a layer's integer sums to its outputs."""
        bias = dense.engine_arrays(self._net.arrays)[1]
        bias = np.pad(bias, [(0, 0), (0, -dense.width % DOUBLES)])
        bias_at = self.allocate(bias.size, bias)
        return self._emit(FINISH, dense, a=sums, b=bias_at, unit=dense.unit, **_ratio(dense.how.sum_ratio))

    def _dense(self, dense: Dense, x: int) -> int:
        """Emit a dense layer. Its matrix is [bucket][input, and last the bias][output]."""
        weight, bias = dense.engine_arrays(self._net.arrays)
        matrix = np.zeros((len(weight), weight.shape[2] + 1, round_up(dense.width, DOUBLES)))
        matrix[:, :-1, : dense.width] = weight.swapaxes(1, 2)
        how = {"summation": 0, "lanes": 1}
        if not dense.integer_weights:
            matrix[:, -1, : dense.width] = bias
            how = {"summation": SUMMATIONS.index(dense.how.summation), "lanes": dense.how.lanes}
        operands = {"a": x, "b": self.allocate(matrix.size, matrix), "inputs": weight.shape[2]}
        sums = self._emit(MATMUL, dense, is_integer=dense.integer_weights, **operands, **how)
        self.allocate(how["lanes"])  # scratch, after the sums
        return self.finish(dense, sums) if dense.integer_weights else sums

    def lower(self, operation: Operation, *inputs: int) -> int:
        """Emit an operation's steps, and return where its value is in `numbers`."""
        match operation:
            case operations.Clip(quantised_offset=offset, quantised_low=low, quantised_high=high):
                return self._emit(CLIP, operation, a=inputs[0], offset=offset, low=low, high=high)
            case operations.Product() | operations.Sum():
                kind = PRODUCT if isinstance(operation, operations.Product) else SUM
                return self._emit(kind, operation, a=inputs[0], b=inputs[1])
            case operations.Rescale(is_integer=False):
                return self._emit(TO_FLOAT, operation, a=inputs[0], times=operation.multiplier)
            case operations.Rescale(ratio=ratio):
                fields = _ratio(ratio)
                if not operation.inputs[0].is_integer:
                    fields |= {"times": operation.multiplier, "over": 1}
                return self._emit(RESCALE, operation, a=inputs[0], **fields)
            case operations.Arrange(runs=runs):
                out = self.allocate(operation.width)
                for run in runs:
                    source = inputs[run.input] + run.start
                    self.steps.append({"kind": COPY, "a": source, "out": out + run.to, "width": run.length})
                return out
            case Dense():
                return self._dense(operation, inputs[0])
        raise NotImplementedError(operation.kind)

    def arrays(self) -> tuple[Array, Array]:
        program, numbers = np.zeros(len(self.steps), INSTRUCTION), aligned(self.size, np.float64)
        for instruction, step in zip(program, self.steps, strict=True):
            for name, value in step.items():
                instruction[name] = value
        for start, values in self.constants:
            numbers[start : start + len(values)] = values
        return program, numbers


def _ratio(ratio: Ratio) -> dict[str, Any]:
    half = ratio.over // 2 if ratio.rounding == "nearest" else 0
    return {"times": ratio.times, "over": ratio.over, "offset": half, "truncates": ratio.rounding == "trunc"}


def _first_form(net: Quantised, activation: Activation, bounds: Bounds) -> tuple[int, Ratio]:
    """Return the form of the first dense layer, and the rescaling on the way to it."""
    head, dense = net.architecture.head, net.architecture.head.dense[0]
    chain = rescalings(head, activation.result)
    x, ratio = (chain[-1], chain[-1].ratio) if chain else (activation.result, Ratio())
    shifts = len(chain) < 2 and x.is_integer and ratio.times == 1 and ratio.over.bit_count() == 1 and ratio.over < 2**30
    if activation.kind == UNCLIPPED or not shifts or head.users(x) != [dense] or x.width != dense.inputs[0].width:
        return PLAIN, ratio
    weight = int(np.abs(net.arrays[dense.weight].astype(np.int64)).max())
    if weight > INT16_MAX or bounds.values[x].reach * weight * (2 * FLUSH // LANES) > INT32_MAX:
        return PLAIN, ratio
    if dense.width == 1 and ratio.over == 1 and (activation.kind == LINEAR or activation.top * weight <= INT16_MAX):
        return SINGLE_OUTPUT, ratio
    return NARROW if bounds.values[x].reach <= INT16_MAX else PLAIN, ratio


def lower_head(net: Quantised, activation: Activation) -> Program:
    head, config = net.architecture.head, net.architecture.config
    bounds = bounds_of(net)
    for risk in bounds.risks:
        if risk.at_most > EXACT_IN_DOUBLE:
            raise NetError(f"the built-in engine cannot play this net: the {risk.of} of {risk.layer} can overflow")
    form, ratio = _first_form(net, activation, bounds)
    builder, dense = _Builder(net), head.dense[0]
    sizes = {"form": form, "half": _ratio(ratio)["offset"], "shift": ratio.over.bit_length() - 1, "psqt_at": -1}
    given: dict[Operation, int] = {}
    if form == PLAIN:
        sizes["outputs"] = config.hidden
        sizes["sums_at"] = given[head.accumulators] = builder.allocate(head.accumulators.width)
        first = aligned(0, np.int16)
    else:
        sizes["outputs"] = round_up(dense.width, TOGETHER) if form == NARROW else 1
        sizes["sums_at"] = builder.allocate(dense.width)
        given[dense] = builder.finish(dense, sizes["sums_at"])
        padded = round_up(activation.outputs, LANES)
        first = aligned((config.output_buckets, sizes["outputs"], config.views, padded), np.int16)
        weights = net.arrays[dense.weight].reshape(config.output_buckets, dense.width, config.views, -1)
        first[:, : dense.width, :, : activation.outputs] = weights
    if head.psqt:
        sizes["psqt_at"] = given[head.psqt] = builder.allocate(1)
    sizes["score_at"] = head.walk(given, builder.lower)[head.output]
    sizes["only_rescales"] = form == SINGLE_OUTPUT and dense.is_integer and len(builder.steps) == 2
    return Program(sizes, *builder.arrays(), first)
