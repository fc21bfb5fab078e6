"""Export: prove the bounds, write the file, read it back, and write the sidecar."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from chesseval import __version__
from chesseval.board.fen import from_fens
from chesseval.errors import NetError
from chesseval.export import bullet_file, stockfish_file
from chesseval.export.bounds import prove_bounds
from chesseval.export.quantised import Quantised
from chesseval.export.reading import SAFETENSORS_KEY, open_net
from chesseval.export.segments import Segment
from chesseval.export.sidecar import checksum, describe_layout, describe_net, sidecar_path, vector_fens
from chesseval.model.architecture import Architecture
from chesseval.model.checkpoint import Checkpoint
from chesseval.model.network import Network, folded
from chesseval.storage.writing import write_bytes, write_json


def default_name(architecture: Architecture) -> str:
    return "net.nnue" if architecture.config.stockfish else "net.bin"


def _encode(net: Quantised, source: Checkpoint, path: Path) -> tuple[str, bytes, list[Segment]]:
    """The format's name, the file and its layout."""
    architecture = net.architecture
    if path.suffix == ".safetensors":
        metadata = json.dumps(describe_net(architecture) | {"provenance": source.provenance})
        tensors = {name: values.contiguous() for name, values in folded(source.architecture, source.weights).items()}
        return "safetensors", safetensors.torch.save(tensors, {SAFETENSORS_KEY: metadata}), []
    if architecture.config.stockfish:
        text = str(source.provenance.get("stockfish_description", "Trained with chesseval"))
        description = text.encode("latin-1", "replace")
        return (
            "stockfish15",
            stockfish_file.encode(net, description),
            stockfish_file.segments(architecture, len(description)),
        )
    return "bullet", bullet_file.encode(net), bullet_file.segments(architecture)


def export(source: Checkpoint, path: Path, allow_overflow: bool = False, **scales: int) -> dict[str, Any]:
    """Write the net in the format that its family and the path's ending ask for. Returns the sidecar's content.

    `scales` may set `qa` and `qb`. Nothing is written for a net that could overflow.
    """
    if path.suffix == ".pt":
        raise NetError(f"{path}: .pt is for checkpoints; export to .bin, .nnue or .safetensors")
    architecture = Architecture(replace(source.architecture.config, **scales), source.architecture.features)  # type: ignore[arg-type]
    if path.suffix == ".bin" and architecture.config.stockfish:
        raise NetError(f"{path}: a stockfish15 net has no form in bullet's layout; export it to .nnue")
    if path.suffix == ".nnue" and not architecture.config.stockfish:
        raise NetError(f"{path}: .nnue is Stockfish's format, for model=stockfish15; export to .bin, and rename that")
    net = Quantised.of(architecture, source.weights)
    bounds = prove_bounds(net, allow_overflow or path.suffix == ".safetensors")
    name, content, segments = _encode(net, source, path)

    boards = from_fens(vector_fens()).boards
    with torch.no_grad():
        floats = Network(source.architecture, source.weights)(torch.from_numpy(boards))[:, 0].numpy()
    difference = np.abs(net.cp(boards) - floats)
    config = architecture.config
    sidecar = describe_net(architecture) | {
        "written_by": f"chesseval {__version__}",
        "format": name,
        "summary": str(architecture),
        "scales": {"qa": config.qa, "qb": config.qb, "eval_scale": config.eval_scale},
        "bytes": len(content),
        "sha256": checksum(content),
        "layout": describe_layout(architecture, segments),
        "bounds": bounds,
        "float_difference_cp": {"mean": float(difference.mean()), "max": float(difference.max())},
        "provenance": source.provenance,
        "test_vectors_are_for": "side to move" if config.perspectives else "White",
        "test_vectors": [
            {"fen": fen, "score": int(score)} for fen, score in zip(vector_fens(), net.scores(boards), strict=True)
        ],
    }
    sidecar_path(path).unlink(missing_ok=True)
    write_bytes(path, content)
    write_json(sidecar_path(path), sidecar)

    stored = open_net(path)
    again = Quantised.of(stored.architecture, stored.weights)
    if any(not np.array_equal(again.arrays[layer], values) for layer, values in net.arrays.items()):
        for written in (path, sidecar_path(path)):
            written.unlink()
        raise NetError(f"{path} did not read back as it was written, and has been removed")
    return sidecar
