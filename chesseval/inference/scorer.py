"""Scoring positions with fixed weights, in whichever form suits their number and the device."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from chesseval.backends.cpu.network import TiledNetwork
from chesseval.backends.tuned import device_kernels
from chesseval.board.positions import Positions
from chesseval.config.run import LossConfig
from chesseval.data.batch import Batch
from chesseval.inference.quantised import BATCH, Quantised
from chesseval.model.architecture import Architecture
from chesseval.model.custom import net_of
from chesseval.model.loss import CustomLoss, outcome_losses
from chesseval.model.network import Net
from chesseval.model.scorecard import Scorecard
from chesseval.model.tensors import Weights
from chesseval.runtime.jit import Array
from chesseval.runtime.machine import usable_cores

KERNEL_ROWS = 8192  # fewer rows than this are not worth loading, or compiling, the CPU kernels


@torch.no_grad()
def _in_parts(network: Net, x: torch.Tensor, size: int) -> Array:
    parts = [network(part)[:, 0].float() for part in x.split(size) if len(part)]
    return torch.cat(parts).cpu().numpy() if parts else np.zeros(0, np.float32)


def joined(blocks: Iterable[Positions]) -> Iterator[Positions]:
    """Join the blocks into ones that are large enough for the kernels."""
    waiting, count = [], 0
    for rows in blocks:
        waiting.append(rows)
        if (count := count + len(rows)) >= 4 * KERNEL_ROWS:
            yield Positions.concat(waiting)
            waiting, count = [], 0
    if count:
        yield Positions.concat(waiting)


class Scorer:
    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        threads: int | None = None,
        device: torch.device | None = None,
        tuned: bool = False,
    ) -> None:
        """Large blocks are scored on `device`. An accelerator's kernels are used if `tuned` vouches for them."""
        self.architecture, self.weights = architecture, weights
        self._threads = threads or usable_cores()
        self.device = device or torch.device("cpu")
        self._tuned = tuned or self.device.type == "cpu"

    @cached_property
    def integer_net(self) -> Quantised:
        return Quantised.of(self.architecture, self.weights)

    @cached_property
    def plain(self) -> Net:
        return net_of(self.architecture, self.weights).eval()

    @cached_property
    def accelerated(self) -> Net:
        """Return a copy of the net on `device`."""
        net = net_of(self.architecture, self.weights).eval().to(self.device)
        net.use_kernels(device_kernels if self._tuned else None)
        return net

    @cached_property
    def _tiled(self) -> TiledNetwork:
        tiled = TiledNetwork(self.architecture, self._threads, 4 * KERNEL_ROWS)
        tiled.load(self.weights)
        return tiled

    def for_another_thread(self) -> "Scorer":
        """Return a scorer that shares this one's weights, and runs a built-in architecture on the calling thread."""
        other = Scorer(self.architecture, self.weights, 1)
        other._tiled = TiledNetwork(self.architecture, 1, 4 * KERNEL_ROWS)
        other._tiled.net = self._tiled.net
        return other

    @property
    def uses_cpu_kernels(self) -> bool:
        return self.device.type == "cpu" and bool(self.architecture.built_in_head)

    def score_boards(self, boards: Array, quantised: bool = False) -> Array:
        """Return centipawns for White. `quantised` gives what the exported net gives in an engine."""
        if quantised:
            return self.integer_net.cp(boards)
        if len(boards) >= KERNEL_ROWS:
            return self.score_many(boards)
        return _in_parts(self.plain, torch.from_numpy(boards), BATCH)

    def score_many(self, boards: Array) -> Array:
        """Score the boards in the way that suits large blocks, however few they are."""
        if self.uses_cpu_kernels:
            return self._tiled.predict(boards)
        on_cpu = self.device.type == "cpu"
        device_rows = 4 * KERNEL_ROWS if self._tuned else KERNEL_ROWS
        return _in_parts(self.accelerated, torch.from_numpy(boards).to(self.device), BATCH if on_cpu else device_rows)

    @torch.no_grad()
    def mean_loss(self, loss: CustomLoss, rows: Positions, batch_size: int) -> float:
        """Return the mean of a user's loss, which is put back into training mode afterwards."""
        on_device = Batch.of(rows).to(self.device)
        total = 0.0
        loss.eval()
        for batch in (on_device[start : start + batch_size] for start in range(0, len(rows), batch_size)):
            predicted, outputs = self.accelerated.outputs(batch)
            total += float(loss(predicted, batch, outputs)) * len(batch)
        loss.train()
        return total / len(rows)

    @torch.no_grad()
    def outcome_logits(self, boards: Array) -> torch.Tensor:
        """Return the logits of the first view's win, draw and loss, for a net with `model.outcomes`."""
        parts = torch.from_numpy(boards).to(self.device).split(KERNEL_ROWS)
        net = self.plain if len(boards) < BATCH and self.device.type == "cpu" else self.accelerated
        return torch.cat([net.outputs(part)[1]["outcomes"] for part in parts]).cpu()

    def outcome_loss(self, rows: Positions) -> float | None:
        rows = rows[~np.isnan(rows.result)]
        if not len(rows):
            return None
        logits = self.outcome_logits(rows.boards)
        return float(outcome_losses(logits, Batch.of(rows), self.architecture.config.views).mean())

    def score_blocks(self, blocks: Iterable[Positions], loss: LossConfig, quantised: bool = False) -> dict[str, Any]:
        """Report how well the net fits these rows' labels."""
        card = Scorecard(loss)
        for rows in joined(blocks):
            card.add(self.score_boards(rows.boards, quantised), rows)
        return card.report()
