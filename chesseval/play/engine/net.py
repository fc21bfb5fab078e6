"""A quantised net, laid out for the engine: `accumulators` follows the moves in it, and `head` scores them.

The head's quantised form becomes a list of instructions on float64 numbers, which hold every integer and every float32
of a head exactly. Its widest part has a form in 16 bits, where the structure and the bounds allow that.
"""

from typing import Any, NamedTuple

import numpy as np

from chesseval.backends.fusion import LINEAR, UNCLIPPED, Activation, first_activation, rescalings
from chesseval.errors import NetError
from chesseval.features.listing import SCRATCH_SIZE, SLACK
from chesseval.inference.bounds import Bounds, bounds_of
from chesseval.inference.quantised import Quantised
from chesseval.model import operations
from chesseval.model.dense import SUMMATIONS, Dense
from chesseval.model.operations import EXACT_IN_DOUBLE, ROUNDINGS, Operation, Ratio
from chesseval.model.tensors import BIAS, INT16_MAX, INT32_MAX
from chesseval.runtime.arrays import aligned, round_up
from chesseval.runtime.jit import Array

LANES = 32  # int16 values in a vector
DOUBLES = 8  # float64 values in a vector
FLUSH = 512  # inputs whose products are added in 32-bit lanes before they are widened

# The forms of the first dense layer. PLAIN runs in the program like any other layer. NARROW has 16-bit activations.
# SINGLE_OUTPUT multiplies the weight by one factor of each activation, and that by the other factor.
PLAIN, NARROW, SINGLE_OUTPUT = range(3)
CLIP, PRODUCT, SUM, RESCALE, TO_FLOAT, COPY, MATMUL, FINISH = range(8)

_SIZES = "views activation top padded first outputs half shift sums_at score_at psqt_at psqt_table buckets room marks"
SETTINGS = np.dtype(
    [(name, np.int64) for name in _SIZES.split()]
    + [("bucket_by_pieces", np.int64, 65), ("frames", np.int64, 64), ("listing", np.int64, SCRATCH_SIZE)]
    + [("table", np.int32, 64 * 768)],
    align=True,
)
_OPERANDS = ("kind", "is_integer", "out", "width", "a", "b", "inputs", "rounding", "summation", "lanes")
INSTRUCTION = np.dtype(
    [(name, np.int64) for name in _OPERANDS]
    + [(name, np.float64) for name in ("times", "over", "offset", "low", "high", "unit")],
    align=True,
)


class EngineNet(NamedTuple):
    """The net holds its own scratch space, so each searching thread needs one."""

    settings: Any
    program: Array  # of INSTRUCTION
    numbers: Array  # float64: the program's values, weights and biases, and the PSQT
    rows: Array  # int16 [all blocks' rows, and the bias][unit]
    first: Array  # int16 [bucket][output][view][padded], flat, and then room for the activations
    blocks: Array  # of `features.listing.BLOCK`
    lists: Array  # int32 [ply][view][room]: a count and the blocks' rows. Then two lists of changes, and a mark a row


class _Program:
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
    return {"times": ratio.times, "over": ratio.over, "rounding": ROUNDINGS.index(ratio.rounding)}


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


def _lower_head(net: Quantised, activation: Activation, settings: Any) -> tuple[Array, Array, Array]:
    """Return the program, its numbers, and the first dense layer's weights if they have a form in 16 bits."""
    head, config = net.architecture.head, net.architecture.config
    bounds = bounds_of(net)
    program = _Program(net)
    for risk in bounds.risks:
        if risk.at_most > EXACT_IN_DOUBLE:
            raise NetError(f"the built-in engine cannot play this net: the {risk.of} of {risk.layer} can overflow")
    settings["first"], ratio = _first_form(net, activation, bounds)
    settings["half"] = ratio.over // 2 if ratio.rounding == "nearest" else 0
    settings["shift"] = ratio.over.bit_length() - 1
    settings["psqt_at"] = -1
    dense = head.dense[0]
    given: dict[Operation, int] = {}
    settings["outputs"] = config.hidden if settings["first"] == PLAIN else dense.width
    first = np.zeros((0, 0, config.views, settings["padded"]), np.int16)
    if settings["first"] == PLAIN:
        settings["sums_at"] = given[head.accumulators] = program.allocate(head.accumulators.width)
    else:
        settings["sums_at"] = program.allocate(dense.width)
        given[dense] = program.finish(dense, settings["sums_at"])
        first = np.zeros((config.output_buckets, dense.width, *first.shape[2:]), np.int16)
        first[..., : activation.outputs] = net.arrays[dense.weight].reshape(*first.shape[:3], -1)
    if head.psqt:
        settings["psqt_at"] = given[head.psqt] = program.allocate(1)
        settings["psqt_table"] = program.allocate(net.psqt.size, net.psqt)
    settings["score_at"] = head.walk(given, program.lower)[head.output]
    return *program.arrays(), first


def prepare(net: Quantised, plies: int) -> EngineNet:
    config, inputs = net.architecture.config, net.architecture.inputs
    activation = first_activation(net.architecture.head)
    settings = np.zeros(1, SETTINGS)[0]
    settings["padded"] = padded = round_up(activation.outputs, LANES)
    columns = (padded * np.arange(config.hidden // activation.outputs)[:, None] + np.arange(activation.outputs)).ravel()
    settings["views"] = config.views
    settings["activation"], settings["top"] = activation.kind, activation.top
    settings["buckets"], settings["bucket_by_pieces"][:33] = config.output_buckets, config.bucket_by_pieces
    settings["frames"], settings["table"] = inputs.features.king_frames(), inputs.features.index.ravel()
    settings["room"] = 1 + inputs.most + SLACK
    settings["marks"] = (plies * config.views + 2) * settings["room"]

    program, numbers, weights = _lower_head(net, activation, settings)
    first = aligned(weights.size + config.views * int(settings["padded"]), np.int16)
    first[: weights.size] = weights.ravel()
    rows = aligned((inputs.size + 1, round_up(int(columns[-1]) + 1, LANES)), np.int16)
    rows[-1, columns] = net.arrays[BIAS]
    for table in net.architecture.tables:
        rows[table.rows, columns] = net.arrays[table.weight]
    lists = aligned(int(settings["marks"]) + inputs.size, np.int32)
    return EngineNet(settings, program, numbers, rows, first, inputs.lookup.blocks, lists)
