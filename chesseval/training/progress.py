"""All that a run has to remember besides its weights, and picking it up again."""

import itertools
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from chesseval.backends.base import State
from chesseval.config.checks import LARGEST, build, whole
from chesseval.config.data import Filter
from chesseval.config.run import LossConfig
from chesseval.data.stream import Place
from chesseval.model.tensors import Weights
from chesseval.netfile.checkpoint import Checkpoint, check_weights, damage_in
from chesseval.optim import adamw
from chesseval.optim.schedule import Record

log = logging.getLogger(__name__)

LENGTH = "the number of steps"


@dataclass
class Progress:
    step: int = 0
    positions: int = 0
    seconds: float = 0.0
    places: list[Place] = field(default_factory=list)  # one for each rank
    record: Record = field(default_factory=Record)
    stream: dict[str, Any] = field(default_factory=dict)  # what the places depend on
    machine: dict[str, Any] = field(default_factory=dict)  # what the last bits depend on
    validation: dict[str, Any] = field(default_factory=dict)  # what the record depends on
    counted: bool = False  # whether the stream is planned from exact block sizes
    average: Weights | None = None
    mover_bonus: float | None = None  # of the weights after this step; it is taken off all that the run gives out
    settled: Weights | None = None  # after an early stop: the best weights, once they have settled
    settling_steps: int = 0  # that those took
    forgone: int | None = 0  # steps that finished stages gave up by stopping early; None if that was not recorded
    is_saved: bool = False  # whether the run has a checkpoint to go on from
    starts: list[int] = field(default_factory=lambda: [0])  # of the stages so far
    warm: bool = False  # whether the stage's warm-up is over

    @property
    def stage(self) -> int:
        return len(self.starts) - 1

    @property
    def stage_step(self) -> int:
        return self.step - self.starts[-1]

    def next_stage(self, planned_steps: int) -> None:
        """`planned_steps` are those of the stage that ends."""
        self.forgone = None if self.forgone is None else self.forgone + max(planned_steps - self.stage_step, 0)
        self.starts, self.machine, self.warm = [*self.starts, self.step], {}, False
        self.record = Record(self.record.best)

    def _notice(self, *message: Any) -> None:
        """A change is no surprise where a stage begins."""
        log.log(logging.WARNING if self.machine else logging.INFO, *message)

    def pack(self, state: State) -> dict[str, Any]:
        """For `Checkpoint.training`."""
        plain = {"places": [list(place) for place in self.places], "record": asdict(self.record)}
        return {"progress": vars(self) | plain, "state": state._asdict()}

    @classmethod
    def unpack(cls, path: Path, checkpoint: Checkpoint) -> tuple["Progress", State]:
        with damage_in(path, "checkpoint to resume from"):
            saved = checkpoint.training or {}
            progress, state = build(cls, saved["progress"]), State(**saved["state"])
            progress.places = [Place(*place) for place in progress.places]
            for number in (progress.step, progress.positions, *progress.starts, *itertools.chain(*progress.places)):
                whole("a count", number, 0, LARGEST)
            _add_new_keys(progress)
            optimiser = state.optimiser or {"kind": None}
            moments = [optimiser["mean"], optimiser["square"]] if optimiser["kind"] == adamw.KIND else []
            for weights in (state.weights, *moments):
                check_weights(checkpoint.architecture, weights)
            return progress, state

    def carry_over(self, stream: dict[str, Any], machine: dict[str, Any], ranks: int) -> None:
        """Go on under these conditions, and say where they differ from those of the checkpoint."""
        stream = stream | {"the number of ranks": ranks}
        if not self.places:
            self.places = [Place(int(self.step > 0))] * ranks
        elif changed := [name for name in stream if stream[name] != self.stream.get(name, stream[name])]:
            since = "the checkpoint" if self.machine else "the last stage"
            self._notice("changed since %s: %s; the data goes on with a new epoch", since, ", ".join(changed))
            self.places = [Place(max(place.epoch for place in self.places) + 1)] * ranks
        for name, before in self.machine.items():
            if machine.get(name) != before:
                change = f"{name} changed from {before} to {machine.get(name)}"
                log.warning("%s, so the result will differ from an unbroken run's", change)
        self.stream, self.machine = stream, machine

    def measure_by(self, validation: dict[str, Any]) -> None:
        """A best loss from other rows, or of another kind, could keep best.pt stale and stop the run early."""
        if any(value != validation.get(name) for name, value in self.validation.items()):
            self._notice("the validation rows or the loss changed, so the best loss so far is forgotten")
            self.record = Record(drops=self.record.drops)
        self.validation = validation


def _add_new_keys(progress: Progress) -> None:
    """A setting that an older run did not know was at its default."""
    progress.stream["the filter"] = asdict(Filter(**progress.stream["the filter"]))
    if progress.validation:
        progress.validation["loss"] = asdict(LossConfig(**progress.validation["loss"]))
        for facts in progress.validation["sets"]:
            facts[1] = asdict(Filter(**facts[1]))
