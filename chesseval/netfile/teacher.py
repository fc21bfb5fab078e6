"""A stored net as a teacher."""

import hashlib
import threading
from pathlib import Path

import torch

from chesseval.backends.devices import triton_problem
from chesseval.inference.scorer import Scorer
from chesseval.netfile.reading import open_net
from chesseval.runtime.jit import Array


class Teacher:
    """Maps boards to the float net's centipawns for White. A row's score does not depend on those that come with it."""

    def __init__(
        self, path: str, trust_code: bool, threads: int | None = None, device: torch.device | None = None
    ) -> None:
        net = open_net(Path(path), trust_code)
        tuned = bool(device and device.type == "cuda" and not triton_problem())
        self._scorer = Scorer(net.architecture, net.weights, threads, device, tuned)
        self._lock = threading.Lock()
        digest = hashlib.sha256()
        for values in net.weights.values():
            digest.update(values.contiguous().flatten().view(torch.uint8).numpy().data)
        self.fingerprint = digest.hexdigest()[:16]

    def __call__(self, boards: Array) -> Array:
        with self._lock:
            return self._scorer.score_many(boards)
