"""A run's curves, for its pictures and its diagnosis. They are thinned as they grow."""

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from chesseval.storage.writing import write_bytes

MAX_POINTS = 1000

Curve = list[tuple[int, float]]  # by step


def _thinned(curve: Curve) -> Curve:
    """Keep the first point, and the last in each stretch of steps. A longer curve has stretches twice as long."""
    span = 1 << ((curve[-1][0] - curve[0][0]) * 3 // (2 * MAX_POINTS)).bit_length()
    return [curve[0], *{step // span: (step, value) for step, value in curve[1:]}.values()]


class History:
    """The file is only a cache: without it, the curves of a resumed run start where the run goes on."""

    def __init__(self, path: Path | None, up_to: int) -> None:
        self._curves: dict[str, Curve] = {}
        self._lock = threading.Lock()
        with suppress(OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            stored = json.loads(path.read_bytes()) if path else {}
            self._curves = {tag: [(int(x), float(y)) for x, y in curve if x <= up_to] for tag, curve in stored.items()}

    def add(self, step: int, values: Mapping[str, float]) -> None:
        with self._lock:
            for tag, value in values.items():
                curve = self._curves.setdefault(tag, [])
                if curve and curve[-1][0] == step:
                    curve.pop()
                curve.append((step, value))
                if len(curve) > MAX_POINTS:
                    curve[:] = _thinned(curve)

    def curves(self) -> dict[str, Curve]:
        with self._lock:
            return {tag: list(curve) for tag, curve in self._curves.items() if curve}

    def save(self, path: Path) -> None:
        write_bytes(path, json.dumps(self.curves()).encode())
