"""A head's real form as a list of instructions, which `interpreter` runs on a group of positions.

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
        *((name, np.int64) for name in ("out", "stride", "width")),  # of the result
        *((name, np.int64) for name in ("a", "b", "a_stride", "a_width")),  # of the inputs
        *((name, np.int64) for name in ("weight", "transposed", "bias")),  # in the flat head
        ("alone", np.int64),  # INPUT has no reader but one DENSE, which sets its gradient; both steps have this
        *((name, np.float32) for name in ("factor", "offset", "low", "high")),
    ],
    align=True,
)


class HeadProgram:
    """It opens with INPUT, the activations, and closes with OUTPUT, the score. For a user's head it is empty."""

    def __init__(self, placement: Placement, loss: LossConfig | None = None) -> None:
        """With a `loss`, it also has the terms of `side_losses`."""
        self._placement, self._loss, self.input_factor = placement, loss, 1.0
        self._steps: list[dict[str, float]] = []
        self.size = 0  # of the values
        self.head_size = placement.head_size  # with each dense layer's transposed copy
        if head := placement.architecture.described_head:
            self._lower_head(head)
        self.instructions = np.zeros(len(self._steps), INSTRUCTION)
        for instruction, step in zip(self.instructions, self._steps, strict=True):
            for name, value in step.items():
                instruction[name] = value

    def _lower_head(self, head: Head) -> None:
        chain = rescalings(head, self._placement.activation.result)
        self.input_factor = float(np.prod([step.factor for step in chain]))
        start = chain[-1] if chain else self._placement.activation.result
        given = {start: self._emit(INPUT, start)}
        self.size += TILE  # activations are written in whole vectors, and each row overruns into the next
        places = head.walk(given, self._lower)
        if self._loss and self._loss.activation_penalty:
            x, factor = head.named["activations"], self._loss.activation_penalty
            for step in rescalings(head, x) if x not in places else ():  # they were done on the way in
                x, factor = step, factor / step.factor
            self._read(PENALTY, x, places[x], factor / x.width)
        if self._loss and (outcomes := self._placement.architecture.outcomes):
            logits = self._lower_dense(outcomes, places[outcomes.inputs[0]])
            self._read(OUTCOMES, outcomes, logits, self._loss.outcome_weight)
        self._read(OUTPUT, head.output, places[head.output], 1)
        end = GROUP * self._steps[0]["stride"]
        readers = [step for step in self._steps if min(step.get("a", end), step.get("b", end)) < end]
        if [step["kind"] for step in readers] == [DENSE]:
            self._steps[0]["alone"] = readers[0]["alone"] = 1

    def _add(self, **fields: float) -> None:
        self._steps.append(fields)

    def _read(self, kind: int, x: Operation, place: int, factor: float) -> None:
        self._add(kind=kind, a=place, a_stride=stride_of(x.width), a_width=x.width, factor=factor)

    def _new_value(self, operation: Operation) -> int:
        self.size += GROUP * stride_of(operation.width)
        return self.size - GROUP * stride_of(operation.width)

    def _emit(self, kind: int, operation: Operation, **fields: float) -> int:
        out = self._new_value(operation)
        self._add(kind=kind, out=out, stride=stride_of(operation.width), width=operation.width, **fields)
        return out

    def _lower(self, operation: Operation, *inputs: int) -> int:
        """Returns where the operation's value is."""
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
                return self._emit(PSQT, operation, weight=self._placement.starts["psqt"])
        raise NotImplementedError(operation.kind)

    def _lower_arrange(self, arrange: Arrange, inputs: tuple[int, ...]) -> int:
        out = self._new_value(arrange)
        for run in arrange.runs:
            source = {"a": inputs[run.input] + run.start, "a_stride": stride_of(arrange.inputs[run.input].width)}
            target = {"out": out + run.to, "stride": stride_of(arrange.width), "width": run.length}
            self._add(kind=COPY, **source, **target)
        return out

    def _lower_dense(self, dense: Dense, x: int) -> int:
        starts, inputs, transposed = self._placement.starts, dense.inputs[0].width, self.head_size
        self.head_size += self._placement.architecture.config.output_buckets * inputs * stride_of(dense.width)
        places = {"weight": starts[dense.weight], "bias": starts[dense.bias], "transposed": transposed}
        return self._emit(DENSE, dense, a=x, a_stride=stride_of(inputs), a_width=inputs, **places)
