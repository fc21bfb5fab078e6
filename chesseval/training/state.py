"""All that a run has to remember from step to step, and its form in a checkpoint."""

import itertools
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from chesseval.backends.base import BackendState
from chesseval.config.checks import LARGEST, build, integer
from chesseval.data.stream import StreamPosition
from chesseval.model.tensors import Weights
from chesseval.netfile.checkpoint import Checkpoint, check_weights, damage_in
from chesseval.optim import adamw
from chesseval.optim.schedule import ValidationRecord


@dataclass
class TrainState:
    step: int = 0
    positions: int = 0
    seconds: float = 0.0
    stage_starts: list[int] = field(default_factory=lambda: [0])  # the step at which each stage so far began
    forgone_steps: int | None = 0  # that finished stages gave up by stopping early; None if it was not recorded
    warm: bool = False  # whether the stage's warm-up is over
    stream_positions: list[StreamPosition] = field(default_factory=list)  # one for each rank
    record: ValidationRecord = field(default_factory=ValidationRecord)
    average: Weights | None = None
    mover_bonus: float | None = None  # of the weights after this step; it is taken off all that the run gives out
    settled: Weights | None = None  # after an early stop: the best weights, once they have settled
    settling_steps: int = 0  # that the best weights took to settle
    # A resumed run compares these three with its own, to learn what it can no longer rely on.
    stream: dict[str, Any] = field(default_factory=dict)  # what `stream_positions` depend on
    validation: dict[str, Any] = field(default_factory=dict)  # what `record` depends on
    conditions: dict[str, Any] = field(default_factory=dict)  # what else decides the result, down to the last bit
    # The weights and the optimiser's state, while no backend holds them.
    tensors: BackendState | None = None

    @property
    def stage(self) -> int:
        return len(self.stage_starts) - 1

    @property
    def stage_step(self) -> int:
        return self.step - self.stage_starts[-1]

    def take_tensors(self) -> BackendState:
        """Hand the tensors over to a backend, so that their memory is not held twice."""
        tensors, self.tensors = self.tensors, None
        assert tensors
        return tensors

    def end_stage(self, planned_steps: int, tensors: BackendState) -> None:
        if self.forgone_steps is not None:
            self.forgone_steps += max(planned_steps - self.stage_step, 0)
        self.stage_starts = [*self.stage_starts, self.step]
        self.warm = False
        self.conditions = {}
        self.record = ValidationRecord(self.record.best)
        self.tensors = tensors

    def packed(self, tensors: BackendState) -> dict[str, Any]:
        """Return the plain values of `Checkpoint.training`."""
        values = {key: value for key, value in vars(self).items() if key != "tensors"}
        values |= {"stream_positions": list(map(list, self.stream_positions)), "record": asdict(self.record)}
        return {"progress": values, "state": tensors._asdict()}

    @classmethod
    def unpacked(cls, path: Path, checkpoint: Checkpoint) -> "TrainState":
        with damage_in(path, "checkpoint to resume from"):
            saved = checkpoint.training or {}
            state = build(cls, saved["progress"])
            state.tensors = BackendState(**saved["state"])
            state.stream_positions = [StreamPosition(*position) for position in state.stream_positions]
            for count in (state.step, state.positions, *state.stage_starts, *itertools.chain(*state.stream_positions)):
                integer("a count", count, 0, LARGEST)
            optimiser = state.tensors.optimiser or {"kind": None}
            moments = [optimiser["mean"], optimiser["square"]] if optimiser["kind"] == adamw.KIND else []
            for weights in (state.tensors.weights, *moments):
                check_weights(checkpoint.architecture, weights)
            return state
