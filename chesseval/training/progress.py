"""All that a run has to remember besides its weights, and picking it up again."""

import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from chesseval.backends.base import State
from chesseval.data.stream import Place
from chesseval.model.tensors import Weights
from chesseval.netfile.checkpoint import Checkpoint, check_weights, damage_in
from chesseval.optim import adamw
from chesseval.optim.schedule import Record

log = logging.getLogger(__name__)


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
    mover_bonus: float | None = None  # found at the last step, and taken off all weights that the run gives out

    def pack(self, state: State) -> dict[str, Any]:
        """For `Checkpoint.training`."""
        plain = {"places": [list(place) for place in self.places], "record": asdict(self.record)}
        return {"progress": vars(self) | plain, "state": state._asdict()}

    @classmethod
    def unpack(cls, path: Path, checkpoint: Checkpoint) -> tuple["Progress", State]:
        with damage_in(path, "checkpoint to resume from"):
            saved = checkpoint.training or {}
            progress, state = cls(**saved["progress"]), State(**saved["state"])
            progress.places = [Place(*place) for place in progress.places]
            progress.record = Record(**saved["progress"]["record"])
            optimiser = state.optimiser or {"kind": None}
            moments = [optimiser["mean"], optimiser["square"]] if optimiser["kind"] == adamw.KIND else []
            for weights in (state.weights, *moments):
                check_weights(checkpoint.architecture, weights)
            return progress, state

    def carry_over(self, stream: dict[str, Any], machine: dict[str, Any], ranks: int) -> None:
        """Go on under these conditions, and say where they differ from those of the checkpoint."""
        stream = stream | {"the number of ranks": ranks}
        if not self.places:
            self.places = [Place()] * ranks
        elif changed := [name for name in stream if stream[name] != self.stream.get(name)]:
            log.warning("changed since the checkpoint: %s; the data goes on with a new epoch", ", ".join(changed))
            self.places = [Place(max(place.epoch for place in self.places) + 1)] * ranks
        for name, before in self.machine.items():
            if machine.get(name) != before:
                change = f"{name} changed from {before} to {machine.get(name)}"
                log.warning("%s, so the result will differ from an unbroken run's", change)
        self.stream, self.machine = stream, machine

    def measure_by(self, validation: dict[str, Any]) -> None:
        """A best loss from other rows, or of another kind, could keep best.pt stale and stop the run early."""
        if self.validation and self.validation != validation:
            log.warning("the validation rows or the loss changed, so the best loss so far is forgotten")
            self.record = Record(drops=self.record.drops)
        self.validation = validation
