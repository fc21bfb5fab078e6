"""Learning about an engine's evaluation through UCI alone, from searches of one ply."""

import itertools
import random
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import chess
import numpy as np
import torch

from chesseval.board.fen import from_fens
from chesseval.errors import EngineError
from chesseval.inference.quantised import Quantised
from chesseval.model.architecture import Architecture
from chesseval.model.initial import initial_weights
from chesseval.netfile.checkpoint import Checkpoint
from chesseval.netfile.writing import default_name, export
from chesseval.play.player import Limit
from chesseval.play.uci_player import UciPlayer
from chesseval.runtime.jit import Array

CALM_POSITIONS = 40
AGREEMENT = 0.9  # the least correlation; a net that is misread in part, as without its mirror, still has some
LOADING_SECONDS = 10


def shallow_scores(command: str, options: Mapping[str, str], fens: Sequence[str], timeout: float) -> Array:
    """Return the engine's centipawns at depth 1, for the side to move, and NaN where it gives none."""
    limit, scores = Limit(depth=1, timeout=timeout), []
    with closing(UciPlayer(command, options, timeout)) as player:
        for fen in fens:
            player.new_game(limit)
            scores.append(player.choose(chess.Board(fen), limit, {}).cp)
    return np.array(scores, float)


def _is_calm(board: chess.Board) -> bool:
    moves = list(board.legal_moves)
    return bool(moves) and not (board.is_check() or any(move.promotion or board.is_capture(move) for move in moves))


def _replies(board: chess.Board) -> list[chess.Board]:
    replies = [board.copy() for _ in board.legal_moves]
    for reply, move in zip(replies, board.legal_moves, strict=True):
        reply.push(move)
    return replies


@cache
def calm_positions() -> list[tuple[str, list[str]]]:
    """Return FENs, each with those after its moves. Nothing can be taken in any, so every search agrees on them."""
    rng = random.Random(0)

    def random_board() -> chess.Board:
        board = chess.Board(None)
        for letter, square in zip("KkPpNnPp"[: rng.randint(4, 8)], rng.sample(chess.SQUARES, 8), strict=False):
            board.set_piece_at(square, chess.Piece.from_symbol(letter))
        board.turn = rng.random() < 0.5
        return board

    boards = (board for board in iter(random_board, None) if board.is_valid() and _is_calm(board))
    calm = (board for board in boards if all(map(_is_calm, _replies(board))))
    chosen = itertools.islice(calm, CALM_POSITIONS)
    return [(board.fen(), [reply.fen() for reply in _replies(board)]) for board in chosen]


def _random_net(architecture: Architecture) -> Checkpoint:
    """Every weight counts in this net, and its scores are like those of no trained one."""
    generator, weights = torch.Generator().manual_seed(0), initial_weights(architecture, 0)
    for name, layer in architecture.trained_layers.items():
        spread = 0.15 if layer.first else 4 / layer.shape[-1] ** 0.5 * layer.matrix
        weights[name].add_(spread * torch.randn(layer.shape, generator=generator)).clamp_(-layer.limit, layer.limit)
    return Checkpoint(architecture, weights)


def can_load(command: str, options: Mapping[str, str], net_option: str, architecture: Architecture) -> bool:
    """Say whether the engine plays by a net of this shape. Many keep their own, silently, if a file does not fit."""
    net, positions = _random_net(architecture), calm_positions()
    with TemporaryDirectory() as folder:
        export(net, path := Path(folder, default_name(architecture)), allow_overflow=True)
        try:
            fens = [fen for fen, _ in positions]
            found = shallow_scores(command, {**options, net_option: str(path)}, fens, LOADING_SECONDS)
        except EngineError:
            return False
    quantised = Quantised.of(architecture, net.weights)
    signs = [1 if " w " in fen else -1 for fen in fens]
    best = [
        (sign * quantised.cp(from_fens(replies).boards)).max()
        for sign, (_, replies) in zip(signs, positions, strict=True)
    ]
    return bool(found.std() > 0 and np.corrcoef(found, best)[0, 1] >= AGREEMENT)
