"""What the dashboard measures beyond the losses, by tag."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from chesseval.backends.base import BackendState
from chesseval.board.fen_writer import to_fens
from chesseval.board.positions import Positions
from chesseval.config.run import LossConfig
from chesseval.errors import NetError
from chesseval.inference.scorer import Scorer
from chesseval.model.scorecard import ERROR_CAP, Scorecard, cp_errors, expected_result
from chesseval.model.tensors import Layer, Weights
from chesseval.optim import adamw
from chesseval.runtime.jit import Array
from chesseval.training.centring import BALANCED_CP

NEURON_ROWS = 1024
SAMPLED_WEIGHTS = 10_000  # for a histogram of more, OpenBLAS wakes threads that then spin on the steps' cores
WORST = 8
PHASES = {"opening": (25, 32), "middlegame": (13, 24), "endgame": (2, 12)}  # by pieces on the board
PIECES = ("pawn", "knight", "bishop", "rook", "queen", "king")
POSITIONS = {
    "start": "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq -",
    "a_pawn_up": "rnbqkbnr/ppppp1pp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq -",
    "a_knight_down": "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/R1BQKBNR w KQkq -",
    "rook_against_king": "8/8/8/4k3/8/8/8/R3K3 w - -",
    "bishop_against_king": "8/8/8/4k3/8/8/8/2B1K3 w - -",
}


def _fit(columns: Array, wanted: Array, ridge: float) -> Array:
    x, y = torch.from_numpy(columns).float(), torch.from_numpy(wanted).float()
    return torch.linalg.solve(x.T @ x + ridge * torch.eye(x.shape[1]), x.T @ y).numpy()


def _surplus(rows: Positions, by_square: bool) -> Array:
    """Count White's pieces less Black's, as [row][kind] or [row][kind and square]. Black's squares are flipped."""
    listed = rows.piece_squares().astype(np.int64)
    black, width = listed >= 384, 384 if by_square else 6
    columns = (listed % 384 ^ 56 * black) // (1 if by_square else 64)
    places, signs = columns + width * np.arange(len(rows))[:, None], (1.0 - 2 * black) * (listed >= 0)
    return np.bincount(places.ravel(), signs.ravel(), len(rows) * width).reshape(-1, width)


def from_scores(rows: Positions, predicted: Array, fixed: Array) -> dict[str, float]:
    """`fixed` are the scores of `POSITIONS`."""
    found = {f"positions/{name}": cp for name, cp in zip(POSITIONS, fixed.tolist(), strict=True)}
    errors, scored, pieces = cp_errors(predicted, rows.cp), ~np.isnan(rows.cp), rows.pieces
    for name, (low, high) in PHASES.items():
        if (in_phase := scored & (low <= pieces) & (pieces <= high)).any():
            found[f"cp_error/{name}"] = float(errors[in_phase].mean())
    gains = ((predicted - rows.cp) * np.where(rows.black_to_move, -1, 1))[np.abs(rows.cp) <= BALANCED_CP]
    if len(gains) > 1:
        found |= {"mover/bias": float(gains.mean()), "mover/noise": float(gains.std() / math.sqrt(len(gains)))}
    values = _fit(_surplus(rows, by_square=False)[:, :5], predicted.clip(-ERROR_CAP, ERROR_CAP), 1)
    return found | {f"piece_values/{name}": float(value) for name, value in zip(PIECES, values, strict=False)}


def _accumulators(net: Scorer, boards: Array) -> Array | None:
    """Return the accumulators as [view of a row][unit], scaled so that 1 is the top of the activation."""
    with suppress(NetError):
        return np.concatenate(net.integer_net.first_layer(boards)[0]) / net.architecture.config.qa
    with torch.no_grad():
        for layer in net.plain.first_layers().values():
            return layer.accumulate(torch.from_numpy(boards))[0].flatten(0, 1).numpy()
    return None


def weight_samples(weights: Weights) -> Weights:
    layers = {name: x for name, x in weights.items() if x.is_floating_point() and x.numel()}
    return {
        name: x.flatten()[:: -(-x.numel() // SAMPLED_WEIGHTS) | 1].float().nan_to_num(0, 0, 0)
        for name, x in layers.items()
    }


def from_weights(
    net: Scorer, layers: Mapping[str, Layer], rows: Positions, predicted: Array, loss: LossConfig
) -> dict[str, float]:
    rows, predicted, found = rows[:NEURON_ROWS], predicted[:NEURON_ROWS], dict[str, float]()
    if (sums := _accumulators(net, rows.boards)) is not None:
        shares = {"dead": (sums <= 0).all(axis=0), "active": sums > 0, "clipped": sums >= 1}
        shares["saturated"] = (sums >= 1).mean(axis=0) > 0.99
        found |= {f"neurons/{name}": float(share.mean()) for name, share in shares.items()}
    with suppress(NetError):  # The export at the end says why there is no integer net.
        for name, cp in (("loss", net.score_boards(rows.boards, quantised=True)), ("float_loss", predicted)):
            found[f"quantised/{name}"] = Scorecard(loss).add(cp, rows).means()["loss"]
    for name, values in weight_samples(net.weights).items():
        if name in layers and layers[name].limit < math.inf and not layers[name].frozen:
            found[f"at_limit/{name}"] = float((values.abs() >= 0.995 * layers[name].limit).float().mean())
    return found


def norms(before: Weights, after: BackendState, beta2: float) -> dict[str, float]:
    """Measure one step's change, and the recent gradients as the optimiser's second moments remember them."""
    changed = (name for name, values in after.weights.items() if values.is_floating_point() and name in before)
    found = {f"update_norm/{name}": float(torch.dist(after.weights[name], before[name])) for name in changed}
    if (optimiser := after.optimiser) and optimiser["kind"] == adamw.KIND and optimiser["steps"]:
        filled = 1 - beta2 ** optimiser["steps"]
        found |= {f"gradient_norm/{name}": math.sqrt(x.sum() / filled) for name, x in optimiser["square"].items()}
    return found


def worst(rows: Positions, predicted: Array, scale: float) -> list[tuple[str, str, str]]:
    """List the FEN, the label and the net's score of the rows with the largest losses."""
    labels = np.where(np.isnan(rows.cp), rows.result, expected_result(rows.cp, scale))
    chosen = np.argsort(-np.abs(expected_result(predicted, scale) - labels))[:WORST]
    columns = to_fens(rows[chosen]), rows.cp[chosen], rows.result[chosen], predicted[chosen]
    return [
        (fen, f"result {result:g}" if np.isnan(cp) else f"label {cp:+.0f}", f"net {score:+.0f}")
        for fen, cp, result, score in zip(*columns, strict=True)
    ]


def pictures(rows: Positions, predicted: Array, scale: float) -> dict[str, tuple[Any, ...]]:
    """Return, by each picture's tag, the name of its function in `figures` and the arguments."""
    target, material, squares = predicted.clip(-ERROR_CAP, ERROR_CAP), _surplus(rows, False), _surplus(rows, True)
    bonuses = _fit(squares, target - material @ _fit(material, target, 1), 20)
    bonuses[np.abs(squares).sum(axis=0) < 3] = np.nan
    found: dict[str, tuple[Any, ...]] = {
        "piece_squares": ("square_maps", dict(zip(PIECES, bonuses.reshape(6, 8, 8), strict=True))),
        "fit/worst_positions": ("boards", worst(rows, predicted, scale)),
    }
    if (scored := ~np.isnan(rows.cp)).any():
        found["fit/predicted_against_label"] = "scores", rows.cp[scored], predicted[scored]
    if (played := ~np.isnan(rows.result)).any():
        guesses = {"net": predicted, "labels' scores": rows.cp} if scored[played].any() else {"net": predicted}
        chances = {name: expected_result(cp[played], scale) for name, cp in guesses.items()}
        found["fit/calibration"] = "calibration", chances, rows.result[played]
    return found
