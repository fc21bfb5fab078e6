"""Trains NNUE chess evaluation networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chesseval.api import build, loss, save, train
    from chesseval.backends.tuned import FeatureTransformer
    from chesseval.board.fen import fen_to_vec
    from chesseval.data.batch import Batch
    from chesseval.data.dataset import PositionVectorIterableDataset
    from chesseval.errors import ChessevalError
    from chesseval.model.functional import crelu, screlu
    from chesseval.netfile.evaluator import load

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "ChessevalError",
    "FeatureTransformer",
    "PositionVectorIterableDataset",
    "build",
    "crelu",
    "fen_to_vec",
    "load",
    "loss",
    "save",
    "screlu",
    "train",
]

# Imported on first use: torch and Numba take seconds, and `chesseval --help` needs neither.
_HOMES = {
    "Batch": "data.batch",
    "ChessevalError": "errors",
    "PositionVectorIterableDataset": "data.dataset",
    "fen_to_vec": "board.fen",
    "FeatureTransformer": "backends.tuned",
    "load": "netfile.evaluator",
    **dict.fromkeys(["build", "loss", "save", "train"], "api"),
    **dict.fromkeys(["crelu", "screlu"], "model.functional"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chesseval' has no attribute {name!r}")
    return getattr(import_module(f"chesseval.{_HOMES[name]}"), name)
