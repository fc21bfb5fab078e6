"""The dashboard's look inside the net: all that goes beyond the losses."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from chesseval.board.fen import from_fens
from chesseval.board.positions import Positions
from chesseval.config.run import LossConfig
from chesseval.errors import NetError
from chesseval.inference.scorer import Scorer
from chesseval.model.first_layer import folded
from chesseval.model.scorecard import ERROR_CAP, Scorecard, cp_errors
from chesseval.model.tensors import Weights
from chesseval.runtime.jit import Array
from chesseval.training import plots

ROWS = 8192  # of the validation set, which is shuffled
NEURON_ROWS = 1024
HISTOGRAM_WEIGHTS = 20_000
PHASES = {"opening": (25, 32), "middlegame": (13, 24), "endgame": (2, 12)}  # by pieces on the board
PIECES = ("pawn", "knight", "bishop", "rook", "queen", "king")
POSITIONS = {
    "start": "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq -",
    "a_pawn_up": "rnbqkbnr/ppppp1pp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq -",
    "a_knight_down": "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/R1BQKBNR w KQkq -",
    "rook_against_king": "8/8/8/4k3/8/8/8/R3K3 w - -",
    "bishop_against_king": "8/8/8/4k3/8/8/8/2B1K3 w - -",
}


def _piece_square_fit(rows: Positions, predicted: Array) -> tuple[Array, Array]:
    """The piece values [5] and square bonuses [6, 64] that best add up to the net's scores; NaN for rare squares."""
    dense = torch.from_numpy(rows.dense()).view(-1, 2, 6, 8, 8)
    signed = (dense[:, 0] - dense[:, 1].flip(2)).flatten(2)
    target = torch.from_numpy(predicted.clip(-ERROR_CAP, ERROR_CAP)).float()

    def fit(columns: torch.Tensor, wanted: torch.Tensor, ridge: float) -> torch.Tensor:
        return torch.linalg.solve(columns.T @ columns + ridge * torch.eye(columns.shape[1]), columns.T @ wanted)

    material = signed[:, :5].sum(dim=2)
    values = fit(material, target, 1)
    bonuses = fit(signed.flatten(1), target - material @ values, 20).view(6, 64)
    return values.numpy(), bonuses.masked_fill(signed.abs().sum(dim=0) < 3, np.nan).numpy()


def _neurons(net: Scorer, rows: Positions) -> dict[str, float]:
    layer = next(iter(net.plain.first_layers().values()), None)
    if layer is None:
        return {}
    with torch.no_grad():
        sums = layer.accumulate(torch.from_numpy(rows.boards[:NEURON_ROWS]))[0].flatten(0, 1)
    shares = {"dead": (sums <= 0).all(dim=0), "active": sums > 0, "clipped": sums >= 1}
    return {f"neurons/{name}": float(share.float().mean()) for name, share in shares.items()}


def _calibration(rows: Positions, predicted: Array, scale: float) -> Image.Image:
    known = ~np.isnan(rows.result)
    expected = 0.5 + np.tanh(predicted[known] / (2 * scale)) / 2
    bins = (expected * 15).astype(int).clip(max=14)
    counts = np.bincount(bins)
    x, y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (expected, rows.result[known]))
    return plots.curve("Calibration", "predicted result", "mean result", x, y)


def look_inside(
    net: Scorer, rows: Positions, predicted: Array, loss: LossConfig
) -> tuple[dict[str, Any], dict[str, Image.Image]]:
    """Scalars and pictures by tag, from the first validation rows and the net's scores for them."""
    rows, predicted = rows[:ROWS], predicted[:ROWS]
    fixed = net.score_boards(from_fens(list(POSITIONS.values())).boards).tolist()
    scalars = {f"positions/{name}": cp for name, cp in zip(POSITIONS, fixed, strict=True)}
    scalars |= _neurons(net, rows)
    few = rows[:NEURON_ROWS]
    try:
        for name, cp in (("float_loss", predicted[: len(few)]), ("loss", net.score_boards(few.boards, quantised=True))):
            scalars[f"quantised/{name}"] = Scorecard(loss).add(cp, few).report()["loss"]
    except NetError:
        pass  # the export at the end says why

    errors, scored = cp_errors(predicted, rows.cp), ~np.isnan(rows.cp)
    for name, (low, high) in PHASES.items():
        if (in_phase := scored & (low <= rows.pieces) & (rows.pieces <= high)).any():
            scalars[f"cp_error/{name}"] = float(errors[in_phase].mean())
    values, bonuses = _piece_square_fit(rows, predicted)
    scalars |= {f"piece_values/{name}": float(value) for name, value in zip(PIECES, values, strict=False)}

    maps = [
        plots.board_map(f"White {name}: centipawns by square", squares)
        for name, squares in zip(PIECES, bonuses, strict=True)
    ]
    pictures = {"piece_squares": plots.grid(maps, 3)}
    if scored.any():
        pictures["fit/predicted_against_label"] = plots.density(
            "Scores", "label, cp", "net, cp", rows.cp[scored], predicted[scored], 1000
        )
    if not np.isnan(rows.result).all():
        pictures["fit/calibration"] = _calibration(rows, predicted, loss.scale)
    return scalars, pictures


def weight_samples(net: Scorer) -> Weights:
    tensors = net.weights if net.architecture.config.custom_class else folded(net.architecture, net.weights)
    layers = {name: x.float() for name, x in tensors.items() if x.is_floating_point() and x.numel()}
    return {name: x.flatten()[:: x.numel() // HISTOGRAM_WEIGHTS | 1].nan_to_num(0, 0, 0) for name, x in layers.items()}
