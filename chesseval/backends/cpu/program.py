"""A head's float form as a list of instructions, which `interpreter` runs on a group of positions.

Each value is a matrix [GROUP][stride] of floats in the thread's scratch, and its gradient lies at the same place in the
scratch's second half. The first activation has been done on the way in, and rescalings that only round cost nothing.
"""

import numpy as np

from chesseval.backends.cpu.layout import GROUP, TILE
from chesseval.backends.cpu.placement import Placement, stride_of
from chesseval.backends.fusion import rescalings
from chesseval.config.run import LossConfig
from chesseval.model.dense import Dense
from chesseval.model.head import Head
from chesseval.model.operations import Arrange, Clip, Operation, Product, Psqt, Rescale, Sum

INPUT, CLIP, PRODUCT, SUM, COPY, DENSE, PSQT, OUTPUT, PENALTY, OUTCOMES = range(10)
INSTRUCTION = np.dtype(
    [
        ("kind", np.int64),
        *((name, np.int64) for name in ("out", "stride", "width")),  # the result's place and shape
        *((name, np.int64) for name in ("a", "b", "a_stride", "a_width")),  # the inputs' places and shape
        *((name, np.int64) for name in ("weight", "transposed", "bias")),  # places in the flat head
        ("sole_reader", np.int64),  # on both INPUT and a DENSE that alone reads it, and so sets its gradient
        *((name, np.float32) for name in ("factor", "offset", "low", "high")),
    ],
    align=True,
)


class HeadProgram:
    """A program opens with INPUT, the activations, and closes with OUTPUT, the score. A user's head has none."""

    def __init__(self, placement: Placement, loss: LossConfig | None = None) -> None:
        """With a `loss`, the program also has the terms of `side_losses`."""
        self._placement, self._loss = placement, loss
        self.input_factor = 1.0
        self._ops: list[dict[str, float]] = []
        self.size = 0  # floats that the values take
        self.values: list[tuple[int, int]] = []  # the start and the stride of each
        self.head_size = placement.head_size  # with each dense layer's transposed copy
        if head := placement.architecture.built_in_head:
            self._lower_head(head)
        self.instructions = np.zeros(len(self._ops), INSTRUCTION)
        for instruction, op in zip(self.instructions, self._ops, strict=True):
            for name, value in op.items():
                instruction[name] = value

    def _lower_head(self, head: Head) -> None:
        chain = rescalings(head, self._placement.activation.result)
        self.input_factor = float(np.prod([rescale.factor for rescale in chain]))
        start = chain[-1] if chain else self._placement.activation.result
        given = {start: self._emit(INPUT, start)}
        self.size += TILE  # activations are written in full vectors, and each row overruns into the next
        places = head.walk(given, self._lower)
        if self._loss and self._loss.activation_penalty:
            x, factor = head.named["activations"], self._loss.activation_penalty
            if x not in places:  # its rescalings were done on the way in
                for rescale in rescalings(head, x):
                    x, factor = rescale, factor / rescale.factor
            self._read(PENALTY, x, places[x], factor / x.width)
        if self._loss and (outcomes := self._placement.architecture.outcomes):
            logits = self._lower_dense(outcomes, places[outcomes.inputs[0]])
            self._read(OUTCOMES, outcomes, logits, self._loss.outcome_weight)
        self._read(OUTPUT, head.output, places[head.output], 1)
        end = GROUP * self._ops[0]["stride"]
        readers = [op for op in self._ops if min(op.get("a", end), op.get("b", end)) < end]
        if [op["kind"] for op in readers] == [DENSE]:
            self._ops[0]["sole_reader"] = readers[0]["sole_reader"] = 1

    def _add(self, **fields: float) -> None:
        self._ops.append(fields)

    def _read(self, kind: int, x: Operation, place: int, factor: float) -> None:
        self._add(kind=kind, a=place, a_stride=stride_of(x.width), a_width=x.width, factor=factor)

    def _new_value(self, operation: Operation) -> int:
        start, stride = self.size, stride_of(operation.width)
        self.values.append((start, stride))
        self.size += GROUP * stride
        return start

    def _emit(self, kind: int, operation: Operation, **fields: float) -> int:
        out = self._new_value(operation)
        self._add(kind=kind, out=out, stride=stride_of(operation.width), width=operation.width, **fields)
        return out

    def _lower(self, operation: Operation, *inputs: int) -> int:
        """Add an operation's instructions, and return where its value is."""
        match operation:
            case Rescale(factor=1):
                return inputs[0]
            case Rescale(factor=factor):
                return self._emit(CLIP, operation, a=inputs[0], factor=factor, low=-np.inf, high=np.inf)
            case Clip(low=low, high=high, offset=offset):
                return self._emit(CLIP, operation, a=inputs[0], factor=1, offset=offset, low=low, high=high)
            case Product() | Sum():
                kind = PRODUCT if isinstance(operation, Product) else SUM
                return self._emit(kind, operation, a=inputs[0], b=inputs[1])
            case Arrange():
                return self._lower_arrange(operation, inputs)
            case Dense():
                return self._lower_dense(operation, inputs[0])
            case Psqt():
                rows = self._placement.architecture.inputs.size  # of each bucket's table
                return self._emit(PSQT, operation, weight=self._placement.starts["psqt"], a_width=rows)
        raise NotImplementedError(operation.kind)

    def _lower_arrange(self, arrange: Arrange, inputs: tuple[int, ...]) -> int:
        out = self._new_value(arrange)
        for run in arrange.runs:
            source = {"a": inputs[run.input] + run.start, "a_stride": stride_of(arrange.inputs[run.input].width)}
            target = {"out": out + run.to, "stride": stride_of(arrange.width), "width": run.length}
            self._add(kind=COPY, **source, **target)
        return out

    def _lower_dense(self, dense: Dense, x: int) -> int:
        starts, inputs = self._placement.starts, dense.inputs[0].width
        places = {"weight": starts[dense.weight], "bias": starts[dense.bias], "transposed": self.head_size}
        self.head_size += self._placement.architecture.config.output_buckets * inputs * stride_of(dense.width)
        return self._emit(DENSE, dense, a=x, a_stride=stride_of(inputs), a_width=inputs, **places)
