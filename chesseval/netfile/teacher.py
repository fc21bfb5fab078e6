"""A stored net as a teacher."""

import hashlib
import logging
import threading
from pathlib import Path

import numpy as np
import torch

from chesseval.data.cards import on_card
from chesseval.inference.scorer import Scorer
from chesseval.netfile.reading import open_net
from chesseval.runtime.jit import Array

log = logging.getLogger(__name__)

TOLERANCE_CP = 1


class Teacher:
    """Maps boards to the float net's centipawns for White. A row's score does not depend on those that come with it."""

    def __init__(
        self, path: str, trust_code: bool, threads: int | None = None, device: torch.device | None = None
    ) -> None:
        net = open_net(Path(path), trust_code)
        self._scorer = Scorer(net.architecture, net.weights, threads, device)
        self._lock = threading.Lock()
        self._idle: list[Scorer] = []  # On a CPU, each of the loader's threads scores its own rows with one of these.
        digest = hashlib.sha256()
        for values in net.weights.values():
            digest.update(values.contiguous().flatten().view(torch.uint8).numpy().data)
        self.fingerprint = digest.hexdigest()[:16]

    def use_kernels(self, sample: Array) -> None:
        """Leave plain PyTorch for a GPU's kernels, if they score the sample alike. This net may need other ones."""
        plain = self._scorer
        tuned = Scorer(plain.architecture, plain.weights, device=plain.device, tuned=True)
        try:
            np.testing.assert_allclose(tuned.score_many(sample), plain.score_many(sample), 0.01, TOLERANCE_CP)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # A compiler can fail in many ways, and there is another path to take.
            log.warning("the teacher runs in plain PyTorch, since its kernels fail: %s", str(error).strip()[:200])
        else:
            self._scorer = tuned

    def __call__(self, boards: Array) -> Array:
        with self._lock, on_card(self._scorer.device):
            if not self._scorer.uses_cpu_kernels:
                return self._scorer.score_many(boards)
            scorer = self._idle.pop() if self._idle else self._scorer.for_another_thread()
        scores = scorer.score_many(boards)
        self._idle.append(scorer)
        return scores
