"""What `load` returns: a stored net that scores positions, and that may be changed and saved again."""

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
from chesseval.inference.quantised import Quantised
from chesseval.inference.scorer import Scorer
from chesseval.model.custom import net_of
from chesseval.model.network import Net
from chesseval.model.tensors import Weights
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.netfile.reading import open_net
from chesseval.runtime.jit import Array


class Evaluator:
    def __init__(self, checkpoint: Checkpoint, threads: int | None = None, device: torch.device | None = None) -> None:
        self._checkpoint, self._options = checkpoint, (threads, device)
        self._scorer = Scorer(checkpoint.architecture, checkpoint.weights, *self._options)
        self._seen: Weights = {}  # the weights of `network` when they were last compared

    @cached_property
    def network(self) -> Net:
        """Return the float net as a PyTorch module. Changes to it count for all scores, and for `checkpoint`."""
        network = net_of(self._checkpoint.architecture, self._checkpoint.weights).eval()
        self._follow(network)
        return network

    def _follow(self, network: Net) -> None:
        """Take over any edits to `network`. Tensors are compared, since `.data` and NumPy leave no other trace."""
        for name, tensor in network.tensors().items():
            stored = self._checkpoint.weights[name]
            current = tensor.detach().to("cpu", stored.dtype)  # where it can, this shares the network's memory
            if name not in self._seen or not torch.equal(current, self._seen[name]):
                self._checkpoint.weights[name], self._seen[name] = current, current.clone()
                self._scorer = Scorer(self._checkpoint.architecture, self._checkpoint.weights, *self._options)

    def _current(self) -> Scorer:
        if "network" in vars(self):
            self._follow(self.network)
        return self._scorer

    @property
    def checkpoint(self) -> Checkpoint:
        self._current()
        return self._checkpoint

    @property
    def integer_net(self) -> Quantised:
        return self._current().integer_net

    def evaluate(
        self, positions: Iterable[str | chess.Board] | str | chess.Board, quantised: bool = False
    ) -> list[float]:
        """Score each FEN or board in centipawns for White. `quantised` gives the exported net's score in an engine."""
        items = [positions] if isinstance(positions, str | chess.Board) else positions
        fens = [item if isinstance(item, str) else item.fen() for item in items]
        return self.score_boards(from_fens(fens).boards, quantised).tolist()

    def score_boards(self, boards: Array, quantised: bool = False) -> Array:
        """Score packed boards in centipawns for White."""
        return self._current().score_boards(boards, quantised)

    def outcomes(self, boards: Array) -> Array | None:
        """Return [board][White wins, draw, Black wins] if the net has `model.outcomes`, which an export loses."""
        scorer = self._current()
        if not (layer := scorer.architecture.outcomes) or not scorer.weights[layer.weight].any() or not len(boards):
            return None
        chances = scorer.outcome_logits(boards).double().softmax(dim=1).numpy()
        for_black = Positions.of(boards).black_to_move & scorer.architecture.config.perspectives
        return np.where(for_black[:, None], chances[:, ::-1], chances)

    def score_blocks(self, blocks: Iterable[Positions], loss: LossConfig, quantised: bool = False) -> dict[str, Any]:
        """Report how well the net fits these rows' labels."""
        return self._current().score_blocks(blocks, loss, quantised)


def load(path: str | os.PathLike[str], trust_code: bool = False) -> Evaluator:
    """Open a run folder, a checkpoint or an exported net. `trust_code` allows importing the classes that it names."""
    return Evaluator(open_net(Path(path), trust_code))
