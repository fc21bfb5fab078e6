"""The JSON file beside an exported net: what the net is, and positions to test an engine with."""

import hashlib
import json
import random
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import chess
import numpy as np

from chesseval.config.checks import build
from chesseval.config.model import ModelConfig
from chesseval.errors import NetError
from chesseval.export.segments import Segment
from chesseval.features.registry import is_custom
from chesseval.features.table import FeatureTable
from chesseval.model.architecture import Architecture
from chesseval.model.checkpoint import check_version, damage_in

FORMAT_VERSION = 1


def sidecar_path(net: Path) -> Path:
    return net.with_name(net.name + ".json")


@cache
def vector_fens() -> list[str]:
    """Every number of pieces from 32 to 3, twice, with kings on all parts of the board and neither side in check."""
    rng, fens = random.Random(0), [chess.STARTING_FEN]
    for pieces in [*range(32, 2, -1)] * 2:
        board = chess.Board(None)
        while not board.is_valid() or board.is_check():
            army = ["K", "k", *rng.sample("QRRBBNNPPPPPPPPqrrbbnnpppppppp", pieces - 2)]
            free = rng.sample(chess.SQUARES, 64)
            board = chess.Board(None)
            for letter in army:
                square = next(square for square in free if letter not in "Pp" or 8 <= square < 56)
                free.remove(square)
                board.set_piece_at(square, chess.Piece.from_symbol(letter))
            board.turn = rng.random() < 0.5
        fens.append(board.fen())
    return fens


def describe_net(architecture: Architecture) -> dict[str, Any]:
    """Enough to open the net again. A custom feature set is written out as its table."""
    described = {"format_version": FORMAT_VERSION, "architecture": asdict(architecture.config)}
    if is_custom(architecture.config):
        features = architecture.features
        described["feature_table"] = {"size": features.size, "index": " ".join(map(str, features.index.ravel()))}
    return described


def describe_layout(architecture: Architecture, segments: list[Segment]) -> list[dict[str, Any]]:
    return [
        segment._asdict()
        | {"dtype": np.dtype(segment.dtype).name, "scale": architecture.layers[segment.layer].scale or 1}
        for segment in segments
        if segment.layer in architecture.layers
    ]


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def architecture_in(path: Path, described: dict[str, Any]) -> Architecture:
    check_version(path, described["format_version"], FORMAT_VERSION)
    config = build(ModelConfig, described["architecture"], "model.")
    if not is_custom(config):
        return Architecture.of(config)
    table = described["feature_table"]
    return Architecture(
        config, FeatureTable(np.array(table["index"].split(), np.int32).reshape(64, 12, 64), table["size"])
    )


def read_sidecar(net: Path, content: bytes) -> tuple[Architecture, dict[str, Any]] | None:
    """The net's architecture and provenance, if it has a sidecar."""
    path = sidecar_path(net)
    if not path.exists():
        return None
    with damage_in(path, "sidecar"):
        described = json.loads(path.read_bytes())
        architecture = architecture_in(path, described)
        if described["sha256"] != checksum(content):
            raise NetError(f"{net} does not have the checksum in {path.name}: it is damaged, or another net")
        return architecture, dict(described["provenance"])
