"""What a backend needs from an optimiser."""

from typing import Any, Protocol

# An optimiser's state as a checkpoint stores it. `kind` names the optimiser, which alone reads the other keys.
OptimiserState = dict[str, Any]


class Optimiser(Protocol):
    def prepare(self, lr: float) -> None:
        """Do the part of a step that needs the host, so that `step` can be captured in a CUDA graph."""

    def step(self) -> None:
        """Update each parameter that has a gradient, and hold it within its limit."""

    def finish(self) -> None:
        """Do the work that follows only some steps, such as Lookahead, and so stays out of a CUDA graph."""

    def state(self) -> OptimiserState: ...
