"""Scoring positions with a saved net."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import chess
import numpy as np
import torch

from chesseval.board.fen import from_fens
from chesseval.board.positions import Positions
from chesseval.config.run import LossConfig
from chesseval.export.quantised import BATCH, Quantised
from chesseval.export.reading import open_net
from chesseval.model.checkpoint import Checkpoint
from chesseval.model.network import Network
from chesseval.model.scorecard import Scorecard
from chesseval.model.tiled import TiledNetwork
from chesseval.runtime.jit import Array
from chesseval.runtime.machine import usable_cores
from chesseval.runtime.threads import ThreadPool

KERNEL_ROWS = 8192  # fewer rows than this are not worth loading, or compiling, the CPU kernel


class Evaluator:
    def __init__(self, checkpoint: Checkpoint, threads: int | None = None, device: torch.device | None = None) -> None:
        """Large blocks are scored on `device`, if that is an accelerator."""
        self.checkpoint, self._threads, self._device = checkpoint, threads or usable_cores(), device

    @cached_property
    def network(self) -> Network:
        """The float net, as a PyTorch module."""
        return Network(self.checkpoint.architecture, self.checkpoint.weights)

    @cached_property
    def integer_net(self) -> Quantised:
        return Quantised.of(self.checkpoint.architecture, self.checkpoint.weights)

    @cached_property
    def _accelerated(self) -> Network:
        return Network(self.checkpoint.architecture, self.checkpoint.weights).to(self._device)

    @cached_property
    def _tiled(self) -> TiledNetwork:
        tiled = TiledNetwork(self.checkpoint.architecture, ThreadPool(self._threads), 4 * KERNEL_ROWS)
        tiled.load(self.checkpoint.weights)
        return tiled

    def evaluate(
        self, positions: Iterable[str | chess.Board] | str | chess.Board, quantised: bool = False
    ) -> list[float]:
        """Centipawns for White, for each FEN or board. `quantised` gives what the exported net gives in an engine."""
        items = [positions] if isinstance(positions, str | chess.Board) else positions
        fens = [item if isinstance(item, str) else item.fen() for item in items]
        return self.score_boards(from_fens(fens).boards, quantised).tolist()

    def score_boards(self, boards: Array, quantised: bool = False) -> Array:
        """The same for packed boards."""
        if quantised:
            return self.integer_net.cp(boards)
        if len(boards) < KERNEL_ROWS:
            network, rows = self.network, BATCH
        elif self._device is None or self._device.type == "cpu":
            return self._tiled.predict(boards)
        else:
            network, rows = self._accelerated, KERNEL_ROWS
        with torch.no_grad():
            split = torch.from_numpy(boards).to(network.table.device).split(rows)
            parts = [network(part)[:, 0].cpu().numpy() for part in split if len(part)]
        return np.concatenate(parts) if parts else np.zeros(0, np.float32)

    def score_blocks(self, blocks: Iterable[Positions], loss: LossConfig, quantised: bool = False) -> dict[str, Any]:
        """How well the net fits these rows' labels."""
        card = Scorecard(loss)
        for rows in blocks:
            card.add(self.score_boards(rows.boards, quantised), rows)
        return card.report()


def load(path: str | os.PathLike[str]) -> Evaluator:
    """Open a run folder, a checkpoint or an exported net."""
    return Evaluator(open_net(Path(path)))
