"""What a backend needs from an optimiser."""

from typing import Any, Protocol

# As a checkpoint stores it. Its `kind` names the optimiser, and the rest is that optimiser's business.
OptimiserState = dict[str, Any]


class Optimiser(Protocol):
    def prepare(self, lr: float) -> None:
        """Do the part of a step that needs the host, so that `step` can be captured in a CUDA graph."""

    def step(self) -> None:
        """Update each parameter that has a gradient, and hold it within its limit."""

    def finish(self) -> None:
        """Do what only some steps end with."""

    def state(self) -> OptimiserState: ...
