"""A head: operations in order, from the accumulators to the score. Every consumer of a net walks one of these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from chesseval.model.dense import Dense
from chesseval.model.operations import Accumulators, Operation, Psqt
from chesseval.model.tensors import Layer

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Head:
    accumulators: Accumulators
    output: Operation  # as a float, the side to move's score over `eval_scale`; quantised, the engine's score
    named: Mapping[str, Operation]
    activation: str  # the name of the first step

    @cached_property
    def operations(self) -> list[Operation]:
        """List the operations that the output depends on, each after its inputs."""
        found: dict[Operation, None] = {}
        waiting = [self.output]
        while waiting:
            if missing := [x for x in waiting[-1].inputs if x not in found]:
                waiting.append(missing[0])
            else:
                found[waiting.pop()] = None
        return list(found)

    @cached_property
    def dense(self) -> list[Dense]:
        return [operation for operation in self.operations if isinstance(operation, Dense)]

    @cached_property
    def psqt(self) -> Psqt | None:
        return next((operation for operation in self.operations if isinstance(operation, Psqt)), None)

    @cached_property
    def layers(self) -> dict[str, Layer]:
        return {name: layer for operation in self.dense for name, layer in operation.layers.items()}

    def users(self, value: Operation) -> list[Operation]:
        return [operation for operation in self.operations if value in operation.inputs]

    def walk(self, given: Mapping[Operation, T], form: Callable[..., T]) -> dict[Operation, T]:
        """Compute `form(operation, *its inputs' values)` for all that the output needs beyond what is `given`."""
        values, needed = dict(given), {self.output}
        for operation in reversed(self.operations):
            if operation in needed and operation not in given:
                needed.update(operation.inputs)
        for operation in self.operations:
            if operation in needed and operation not in given:
                values[operation] = form(operation, *(values[x] for x in operation.inputs))
        return values
